#include "optim/optimiser.h"

#include "base/ops.h"
#include "base/text.h"
#include "parallel/comm.h"

#include <fnmatch.h>

/* A pattern matches a name or a start of it that ends at a dot; learned rows also without their domain. */
static bool matches(const char *pattern, const tl_parameter *parameter)
{
    char name[512];
    const char *starts[] = {
        parameter->name, parameter->set < TL_SETS ? strrchr(parameter->name, '.') - strlen("learned") : NULL};
    for (size_t s = 0; s < TL_COUNT(starts) && starts[s]; s++) {
        snprintf(name, sizeof name, "%s", starts[s]);
        for (char *end = name + strlen(name); end; end = strrchr(name, '.')) {
            *end = '\0';
            if (fnmatch(pattern, name, FNM_CASEFOLD) == 0)
                return true;
        }
    }
    return false;
}

/* The first words of the tensors' names, such as "encoder, processor, decoder, learned". */
static const char *name_starts(tl_ctx *ctx, const tl_network *network)
{
    json_t *seen = tl_json_own(ctx, json_object());
    const char *list = "";
    for (size_t p = 0; p < network->n_parameters; p++) {
        const char *name = network->parameters[p].name;
        const char *start = tl_format(ctx, "%.*s", (int)strcspn(name, "."), name);
        if (!json_object_get(seen, start))
            list = tl_format(ctx, "%s%s%s", list, *list ? ", " : "", start);
        json_object_set_new_nocheck(seen, start, json_true());
    }
    return list;
}

/* Gives the factor to what matches, unless a longer pattern has given another. */
static void apply_pattern(tl_ctx *ctx, const tl_optimiser *optimiser, const char *key, const char *pattern,
                          double factor, size_t length, size_t *lengths)
{
    bool any = false;
    for (size_t p = 0; p < optimiser->network->n_parameters; p++) {
        if (!matches(pattern, &optimiser->network->parameters[p]))
            continue;
        any = true;
        if (length >= lengths[p])
            optimiser->treatments[p].factor = factor;
        lengths[p] = TL_MAX(length, lengths[p]);
    }
    if (!any)
        tl_fail_usage(ctx,
                      "%s has '%s', which matches no tensor; names start with %s, and 'tl-inspect RUN "
                      "--tensors' lists them",
                      key, pattern, name_starts(ctx, optimiser->network));
}

static void choose_factors(tl_ctx *ctx, const tl_optimiser *optimiser)
{
    const tl_network *network = optimiser->network;
    const json_t *frozen = optimiser->recipe->train.freeze;
    size_t *lengths = TL_NEW(ctx, size_t, network->n_parameters), trained = 0;
    for (size_t p = 0; p < network->n_parameters; p++)
        optimiser->treatments[p].factor = NAN;
    const char *pattern;
    json_t *factor;
    json_object_foreach ((json_t *)optimiser->recipe->train.lr_factors, pattern, factor)
        apply_pattern(ctx, optimiser, "train.lr_factors", pattern, json_number_value(factor), strlen(pattern),
                      lengths);
    for (size_t i = 0; i < json_array_size(frozen); i++)
        apply_pattern(ctx, optimiser, "train.freeze", json_string_value(json_array_get(frozen, i)), 0,
                      SIZE_MAX, lengths);
    for (size_t p = 0; p < network->n_parameters; p++)
        if (network->parameters[p].fixed)
            optimiser->treatments[p].factor = 0;
    for (size_t d = 0; d < TL_MAX(network->n_models, 1); d++, trained = 0) {
        for (size_t p = 0; p < network->n_parameters; p++)
            trained += optimiser->treatments[p].factor != 0 &&
                       (network->parameters[p].set == TL_SETS || network->parameters[p].domain == d);
        if (trained == 0)
            tl_fail_usage(ctx, "train.freeze leaves nothing to train%s; freeze less",
                          network->n_models > 1 ? " in one of the domains" : "");
    }
}

/* A run that only transfers needs no more memory than its weights. */
static bool is_idle(const tl_recipe *recipe)
{
    return recipe->train.steps == 0 && !recipe->train.keep_moments;
}

static bool is_adapted(const tl_recipe *recipe, const tl_parameter *parameter)
{
    return recipe->train.lora_rank > 0 && parameter->adaptable;
}

static void take_state(tl_ctx *ctx, tl_optimiser *optimiser)
{
    const tl_recipe *recipe = optimiser->recipe;
    size_t count = optimiser->network->n_parameters;
    tl_tensor *moments = TL_NEW(ctx, tl_tensor, TL_MOMENTS * count);
    tl_named_tensor *others = TL_NEW(ctx, tl_named_tensor, (1 + TL_ADAPTER_TENSORS) * count),
                    *next = others;
    const int *owners = optimiser->state.owners;
    for (size_t p = 0; tl_ok(ctx) && !is_idle(recipe) && p < count; p++) {
        const tl_parameter *parameter = &optimiser->network->parameters[p];
        tl_treatment *treatment = &optimiser->treatments[p];
        if (treatment->factor == 0)
            continue;
        tl_shape shape = {parameter->shape, parameter->rank};
        if (is_adapted(recipe, parameter))
            treatment->adapter = tl_lora_new(&optimiser->memory, parameter->shape[0], parameter->shape[1],
                                             recipe->train.lora_rank, recipe->train.lora_scale,
                                             (uint64_t)recipe->train.seed, ~(uint64_t)(count + p));
        for (size_t t = 0; treatment->adapter && t < TL_ADAPTER_TENSORS; t++)
            *next++ = (tl_named_tensor){
                tl_format(ctx, "optimiser.lora_%s.%s", tl_adapter_names[t], parameter->name),
                treatment->adapter->tensors[t]};
        for (size_t m = 0; !treatment->adapter && (!owners || owners[p] == optimiser->rank) && m < TL_MOMENTS;
             m++)
            moments[p * TL_MOMENTS + m] = tl_take_tensor(&optimiser->memory, shape);
        /* It is saved while the two are exchanged. */
        if (recipe->train.average > 0)
            *next++ = (tl_named_tensor){tl_format(ctx, "optimiser.latest.%s", parameter->name),
                                        treatment->average = tl_take_tensor(&optimiser->memory, shape)};
    }
    optimiser->state = (tl_training_state){moments, others, (size_t)(next - others), owners};
}

/* Deals each tensor that has moments to the rank with the least so far. A plan is for the rank with most. */
static void share_out(tl_ctx *ctx, tl_optimiser *optimiser, int ranks)
{
    const tl_network *network = optimiser->network;
    int *owners = TL_NEW(ctx, int, network->n_parameters), most = 0;
    size_t *loads = TL_NEW(ctx, size_t, (size_t)ranks);
    for (size_t p = 0; p < network->n_parameters; p++) {
        owners[p] = -1;
        if (optimiser->treatments[p].factor == 0 || is_adapted(optimiser->recipe, &network->parameters[p]))
            continue;
        for (int rank = owners[p] = 0; rank < ranks; rank++)
            owners[p] = loads[rank] < loads[owners[p]] ? rank : owners[p];
        loads[owners[p]] += tl_parameter_size(&network->parameters[p]);
        most = loads[owners[p]] > loads[most] ? owners[p] : most;
    }
    optimiser->state.owners = owners;
    optimiser->rank = optimiser->rank < 0 ? most : optimiser->rank;
}

tl_optimiser *tl_optimiser_new(tl_ctx *ctx, const tl_job *job)
{
    tl_network *network = job->network;
    tl_optimiser *optimiser = TL_NEW(ctx, tl_optimiser, 1);
    *optimiser = (tl_optimiser){network,
                                job->recipe,
                                TL_NEW(ctx, tl_treatment, network->n_parameters),
                                .group_factors = {1, 1, 1, 1, 1},
                                .rank = job->rank,
                                .memory = {.ctx = ctx, .on = job->work.on}};
    choose_factors(ctx, optimiser);
    for (size_t p = 0; p < network->n_parameters; p++)
        network->parameters[p].trained = job->recipe->train.steps > 0 && optimiser->treatments[p].factor != 0;
    if (job->recipe->parallel.shard_optimiser && job->ranks > 1 && !is_idle(job->recipe))
        share_out(ctx, optimiser, job->ranks);
    take_state(ctx, optimiser);
    return optimiser;
}

void tl_optimiser_place(tl_ctx *ctx, tl_optimiser *optimiser)
{
    tl_workspace_begin(&optimiser->memory);
    take_state(ctx, optimiser);
}

void tl_optimiser_begin(tl_ctx *ctx, const tl_optimiser *optimiser)
{
    tl_scope scope = tl_scope_open(ctx);
    for (size_t p = 0; p < optimiser->network->n_parameters; p++) {
        const tl_treatment *treatment = &optimiser->treatments[p];
        if (treatment->adapter)
            tl_copy(ctx, treatment->adapter->tensors[TL_START],
                    optimiser->network->parameters[p].weights->tensor);
        if (tl_defined(treatment->average))
            tl_copy(ctx, treatment->average, optimiser->network->parameters[p].weights->tensor);
    }
    tl_scope_close(ctx, scope);
}

tl_tensor tl_squared_gradient(const tl_workspace *w, const tl_network *network)
{
    tl_ctx *ctx = w->ctx;
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor *squares = TL_NEW(ctx, tl_tensor, network->n_parameters);
    size_t count = 0;
    for (const tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++) {
        if (!p->trained)
            continue;
        tl_tensor flat = tl_reshape(ctx, tl_view(w, p->weights->gradient), TL_SHAPE(-1));
        squares[count++] = TL_OP("dot", TL_T(flat), TL_T(flat));
    }
    return tl_scope_return(ctx, scope, tl_sum(ctx, tl_stacked(ctx, squares, count), 0));
}

static void update(tl_workspace *w, const tl_optimiser *optimiser, size_t p, double rate, int64_t step)
{
    tl_ctx *ctx = w->ctx;
    const tl_recipe *recipe = optimiser->recipe;
    const tl_treatment *treatment = &optimiser->treatments[p];
    const tl_weights *weights = optimiser->network->parameters[p].weights;
    tl_tensor weight = weights->tensor;
    tl_adamw adamw = {.rate = rate * (isnan(treatment->factor)
                                          ? optimiser->group_factors[optimiser->network->parameters[p].group]
                                          : treatment->factor),
                      .beta1 = recipe->train.beta1,
                      .beta2 = recipe->train.beta2,
                      .epsilon = 1e-8,
                      .weight_decay = recipe->train.weight_decay,
                      .clip = recipe->train.clip,
                      .step = step + (treatment->adapter ? 0 : optimiser->inherited)};
    const tl_tensor *moments = optimiser->state.moments + p * TL_MOMENTS;
    if (treatment->adapter)
        tl_lora_update(w, treatment->adapter, &adamw, weight, tl_view(w, weights->gradient));
    /* Another rank may have the moments; and a frozen tensor has a gradient if it shares a product. */
    if (tl_defined(moments[0]))
        tl_adamw_update(w, &adamw, weights->value, weights->gradient, tl_matrix_of(ctx, moments[0]),
                        tl_matrix_of(ctx, moments[1]));
    else
        tl_clear(w, weights->gradient);
}

static bool takes_part(const tl_parameter *parameter, size_t domain)
{
    return parameter->set == TL_SETS || parameter->domain == domain;
}

static void spread_updates(tl_workspace *w, const tl_optimiser *optimiser, size_t domain)
{
    const tl_network *network = optimiser->network;
    tl_message *messages = TL_NEW(w->ctx, tl_message, network->n_parameters);
    int count = 0;
    for (size_t p = 0; p < network->n_parameters; p++)
        if (optimiser->state.owners[p] >= 0 && takes_part(&network->parameters[p], domain))
            messages[count++] = (tl_message){network->parameters[p].weights->value.data,
                                             4 * (int64_t)tl_parameter_size(&network->parameters[p]),
                                             optimiser->state.owners[p]};
    tl_comm_spread(w, messages, count);
}

void tl_optimiser_step(tl_workspace *w, const tl_optimiser *optimiser, double rate, int64_t step,
                       size_t domain, int64_t turn)
{
    tl_ctx *ctx = w->ctx;
    const tl_parameter *parameters = optimiser->network->parameters;
    tl_scope scope = tl_scope_open(ctx);
    for (size_t p = 0; tl_ok(ctx) && p < optimiser->network->n_parameters; p++, tl_scope_close(ctx, scope))
        if (takes_part(&parameters[p], domain))
            update(w, optimiser, p, rate, parameters[p].set < TL_SETS ? turn : step);
    if (optimiser->state.owners)
        spread_updates(w, optimiser, domain);
    /* A plain mean at first, so that the starting weights do not linger. */
    for (size_t p = 0; p < optimiser->network->n_parameters; p++)
        if (tl_defined(optimiser->treatments[p].average) && takes_part(&parameters[p], domain))
            TL_OP("lerp_.Scalar", TL_T(optimiser->treatments[p].average), TL_T(parameters[p].weights->tensor),
                  TL_R(fmax(1 - optimiser->recipe->train.average,
                            1 / (double)(parameters[p].set < TL_SETS ? turn : step))));
    tl_scope_close(ctx, scope);
}

void tl_optimiser_swap(tl_ctx *ctx, const tl_optimiser *optimiser)
{
    for (size_t p = 0; p < optimiser->network->n_parameters; p++) {
        tl_tensor average = optimiser->treatments[p].average,
                  weight = optimiser->network->parameters[p].weights->tensor;
        if (!tl_defined(average))
            continue;
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor before = TL_OP("clone", TL_T(weight));
        tl_copy(ctx, weight, average);
        tl_copy(ctx, average, before);
        tl_scope_close(ctx, scope);
    }
}
