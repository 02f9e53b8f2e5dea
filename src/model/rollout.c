#include "model/rollout.h"

#include "base/ops.h"

tl_tensor tl_history(tl_ctx *ctx, const tl_model *model, tl_tensor states)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t count = (size_t)model->spec->input_times;
    tl_tensor *times = TL_NEW(ctx, tl_tensor, count);
    for (size_t t = 0; t < count; t++)
        times[t] = tl_narrow(ctx, TL_OP("select.int", TL_T(states), TL_I(0), TL_I((int64_t)t)), 1, 0,
                             model->spec->variables.n_inputs);
    return tl_scope_return(ctx, scope, tl_cat(ctx, 1, times, count));
}

tl_tensor tl_advance(tl_ctx *ctx, const tl_model *model, tl_tensor history, tl_tensor forecast,
                     tl_tensor state)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t n_inputs = model->spec->variables.n_inputs, n_forcings = model->spec->variables.n_forcings;
    tl_tensor kept = tl_narrow(ctx, history, 1, n_inputs, (model->spec->input_times - 1) * n_inputs);
    int64_t n_prognostics = n_inputs - n_forcings;
    tl_tensor next = tl_narrow(ctx, forecast, 1, 0, n_prognostics);
    if (tl_defined(model->held)) {
        int64_t samples = tl_size(ctx, history, 0) / (int64_t)model->graph->points.count;
        next = TL_OP("where.self", TL_T(TL_OP("repeat", TL_T(model->held), TL_INTS(samples, 1))),
                     TL_T(tl_narrow(ctx, history, 1, -n_prognostics, n_prognostics)), TL_T(next));
    }
    return tl_scope_return(ctx, scope, TL_CAT(1, kept, tl_narrow(ctx, state, 1, 0, n_forcings), next));
}

tl_tensor tl_state_at(tl_ctx *ctx, const tl_model *model, tl_tensor states, int lead)
{
    return TL_OP("select.int", TL_T(states), TL_I(0), TL_I(model->spec->input_times - 1 + lead));
}

tl_tensor tl_outputs_of(tl_ctx *ctx, const tl_model *model, tl_tensor state)
{
    return tl_narrow(ctx, state, 1, model->spec->variables.n_forcings, model->spec->variables.n_outputs);
}

tl_tensor tl_squared_error(tl_ctx *ctx, tl_tensor forecast, tl_tensor target)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor error = TL_OP("masked_fill_.Scalar", TL_T(tl_sub(ctx, forecast, target)),
                            TL_T(TL_OP("isnan", TL_T(target))), TL_R(0));
    return tl_scope_return(ctx, scope, TL_OP("square", TL_T(error)));
}

tl_tensor tl_weighted_loss(tl_ctx *ctx, const tl_model *model, tl_tensor squared_error)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor by_point = TL_OP("mv", TL_T(squared_error), TL_T(model->output_weights));
    by_point = tl_mul(ctx, tl_reshape(ctx, by_point, TL_SHAPE(-1, (int64_t)model->graph->points.count)),
                      model->point_weights);
    return tl_scope_return(ctx, scope, TL_OP("mean", TL_T(tl_sum(ctx, by_point, 1))));
}

tl_tensor tl_rollout_loss(tl_ctx *ctx, const tl_model *model, tl_tensor states)
{
    tl_scope scope = tl_scope_open(ctx);
    int steps = (int)tl_size(ctx, states, 0) - model->spec->input_times;
    tl_tensor history = tl_history(ctx, model, states),
              total = tl_zeros(ctx, model->placement.device, (tl_shape){0});
    for (int lead = 1; lead <= steps; lead++) {
        tl_tensor forecast = tl_model_step(ctx, model, history),
                  state = tl_state_at(ctx, model, states, lead);
        tl_scope step = tl_scope_open(ctx);
        tl_tensor loss =
            tl_weighted_loss(ctx, model, tl_squared_error(ctx, forecast, tl_outputs_of(ctx, model, state)));
        total = tl_scope_return(ctx, step, tl_add(ctx, total, loss));
        if (lead < steps)
            history = tl_advance(ctx, model, history, forecast, state);
    }
    return tl_scope_return(ctx, scope, tl_scale(ctx, total, 1.0 / steps));
}
