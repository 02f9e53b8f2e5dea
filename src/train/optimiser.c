#include "train/optimiser.h"

#include "base/ops.h"
#include "kernels/adamw.h"

tl_optimiser *tl_optimiser_new(tl_ctx *ctx, const tl_model *model, const tl_recipe *recipe)
{
    tl_optimiser *optimiser = TL_NEW(ctx, tl_optimiser, 1);
    *optimiser = (tl_optimiser){model, recipe, TL_NEW(ctx, tl_tensor, 2 * model->n_parameters), 0, 1};
    for (size_t i = 0; i < 2 * model->n_parameters; i++) {
        const tl_parameter *parameter = &model->parameters[i / 2];
        optimiser->moments[i] =
            tl_zeros(ctx, model->placement.device, (tl_shape){parameter->shape, parameter->rank});
    }
    return optimiser;
}

double tl_learning_rate(const tl_recipe *recipe, int64_t done)
{
    int warmup = recipe->train.warmup < 0 ? TL_MIN(recipe->train.steps / 10, 1000) : recipe->train.warmup;
    double peak = recipe->train.lr, least = fmin(recipe->train.min_lr, peak);
    if (done < warmup)
        return peak * (double)done / warmup;
    return least + (peak - least) * (1 + cos(M_PI * (double)done / recipe->train.steps)) / 2;
}

double tl_gradient_norm(tl_ctx *ctx, const tl_model *model)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor *squares = TL_NEW(ctx, tl_tensor, model->n_parameters);
    for (size_t i = 0; i < model->n_parameters; i++) {
        tl_tensor flat = tl_reshape(ctx, tl_gradient(ctx, *model->parameters[i].value), TL_SHAPE(-1));
        squares[i] = TL_OP("dot", TL_T(flat), TL_T(flat));
    }
    double norm =
        sqrt(tl_item(ctx, tl_sum(ctx, TL_OP("stack", tl_arg_tensors(ctx, squares, model->n_parameters)), 0)));
    tl_scope_close(ctx, scope);
    return norm;
}

void tl_optimiser_step(tl_ctx *ctx, tl_optimiser *optimiser, double rate)
{
    const tl_recipe *recipe = optimiser->recipe;
    tl_adamw adamw = {.beta1 = recipe->train.beta1,
                      .beta2 = recipe->train.beta2,
                      .epsilon = 1e-8,
                      .weight_decay = recipe->train.weight_decay,
                      .clip = recipe->train.clip,
                      .step = ++optimiser->updates};
    for (size_t i = 0; tl_ok(ctx) && i < optimiser->model->n_parameters; i++) {
        const tl_parameter *parameter = &optimiser->model->parameters[i];
        tl_scope scope = tl_scope_open(ctx);
        adamw.rate = rate * (parameter->set < TL_SETS ? optimiser->learned_factor : 1);
        tl_adamw_update(ctx, &adamw, *parameter->value, tl_gradient(ctx, *parameter->value),
                        optimiser->moments[2 * i], optimiser->moments[2 * i + 1]);
        tl_clear_gradient(ctx, *parameter->value);
        tl_scope_close(ctx, scope);
    }
}
