#include "optim/optimiser.h"

#include "base/ops.h"
#include "base/text.h"
#include "optim/muon.h"
#include "parallel/comm.h"

#include <fnmatch.h>

/* Whether the pattern matches the name, or a start of it that ends before a dot. */
static bool matches_start(const char *pattern, const char *name)
{
    char start[512];
    snprintf(start, sizeof start, "%s", name);
    while (fnmatch(pattern, start, FNM_CASEFOLD) != 0) {
        char *dot = strrchr(start, '.');
        if (!dot)
            return false;
        *dot = '\0';
    }
    return true;
}

static bool is_learned_rows(const tl_parameter *parameter)
{
    return parameter->set < TL_SETS;
}

/* Learned rows, such as domains.alps.learned.mesh, also match without their domain. */
static bool matches(const char *pattern, const tl_parameter *parameter)
{
    if (matches_start(pattern, parameter->name))
        return true;
    return is_learned_rows(parameter) &&
           matches_start(pattern, strrchr(parameter->name, '.') - strlen("learned"));
}

/* Whether a batch of the domain updates the parameter. */
static bool takes_part(const tl_parameter *parameter, size_t domain)
{
    return !is_learned_rows(parameter) || parameter->domain == domain;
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

/* Gives the factor to what matches, unless a longer pattern has given another. `lengths` has, for each
 * parameter, the length of the pattern that it has its factor from. */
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

static bool trains_anything(const tl_optimiser *optimiser, size_t domain)
{
    for (size_t p = 0; p < optimiser->network->n_parameters; p++)
        if (optimiser->treatments[p].factor != 0 && takes_part(&optimiser->network->parameters[p], domain))
            return true;
    return false;
}

static void choose_factors(tl_ctx *ctx, const tl_optimiser *optimiser)
{
    const tl_network *network = optimiser->network;
    for (size_t p = 0; p < network->n_parameters; p++)
        optimiser->treatments[p].factor = NAN;

    size_t *lengths = TL_NEW(ctx, size_t, network->n_parameters);
    const char *pattern;
    json_t *factor;
    json_object_foreach ((json_t *)optimiser->recipe->train.lr_factors, pattern, factor)
        apply_pattern(ctx, optimiser, "train.lr_factors", pattern, json_number_value(factor), strlen(pattern),
                      lengths);

    /* Freezing wins over a factor of any pattern. */
    const json_t *frozen = optimiser->recipe->train.freeze;
    for (size_t i = 0; i < json_array_size(frozen); i++)
        apply_pattern(ctx, optimiser, "train.freeze", json_string_value(json_array_get(frozen, i)), 0,
                      SIZE_MAX, lengths);
    for (size_t p = 0; p < network->n_parameters; p++)
        if (network->parameters[p].fixed)
            optimiser->treatments[p].factor = 0;

    for (size_t d = 0; d < TL_MAX(network->n_models, 1); d++)
        if (!trains_anything(optimiser, d))
            tl_fail_usage(ctx, "train.freeze leaves nothing to train%s; freeze less",
                          network->n_models > 1 ? " in one of the domains" : "");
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

bool tl_optimiser_uses_muon(const tl_recipe *recipe, const tl_parameter *parameter)
{
    return tl_equal(recipe->train.optimiser, "muon") && parameter->adaptable &&
           !is_adapted(recipe, parameter);
}

bool tl_optimiser_has_teacher(const tl_optimiser *optimiser)
{
    return optimiser->recipe->train.teacher > 0 && optimiser->recipe->train.steps > 0;
}

/* Undefined until the optimiser is placed. */
static tl_tensor in_teacher(tl_ctx *ctx, const tl_optimiser *optimiser, const tl_parameter *parameter)
{
    const tl_workspace *values = &optimiser->network->values;
    tl_matrix matrix = parameter->weights->value;
    if (!optimiser->teacher)
        return (tl_tensor){0};
    if (tl_has(matrix))
        matrix.data = optimiser->teacher + ((const char *)matrix.data - values->block);
    return tl_reshape(ctx, tl_view(values, matrix), (tl_shape){parameter->shape, parameter->rank});
}

/* Takes the state of the parameter with this index. Its adapter, its average and its teacher are appended to
 * `others`, and their number is returned. */
static size_t take_parameter_state(tl_ctx *ctx, tl_optimiser *optimiser, size_t p, tl_tensor *moments,
                                   tl_named_tensor *others)
{
    const tl_recipe *recipe = optimiser->recipe;
    const tl_parameter *parameter = &optimiser->network->parameters[p];
    tl_treatment *treatment = &optimiser->treatments[p];
    tl_shape shape = {parameter->shape, parameter->rank};
    const int *owners = optimiser->state.owners;
    size_t count = 0;

    if (is_adapted(recipe, parameter)) {
        /* The streams of the initial weights come before those of the adapters. */
        uint64_t stream = ~(uint64_t)(optimiser->network->n_parameters + p);
        treatment->adapter =
            tl_lora_new(&optimiser->memory, parameter->shape[0], parameter->shape[1], recipe->train.lora_rank,
                        recipe->train.lora_scale, (uint64_t)recipe->train.seed, stream);
        for (size_t t = 0; t < TL_LORA_TENSORS; t++)
            others[count++] = (tl_named_tensor){
                .name = tl_format(ctx, "optimiser.lora_%s.%s", tl_lora_names[t], parameter->name),
                .tensor = treatment->adapter->tensors[t]};
    } else if (!owners || owners[p] == optimiser->rank) {
        for (size_t m = 0; m < TL_MOMENTS; m++)
            moments[m] = tl_take_tensor(&optimiser->memory, shape);
    }

    /* A checkpoint is saved while the weights and their average have changed places, hence the name. */
    if (recipe->train.average > 0) {
        treatment->average = tl_take_tensor(&optimiser->memory, shape);
        others[count++] = (tl_named_tensor){.name = tl_format(ctx, "optimiser.latest.%s", parameter->name),
                                            .tensor = treatment->average};
    }
    if (tl_optimiser_has_teacher(optimiser))
        others[count++] = (tl_named_tensor){.name = tl_format(ctx, "optimiser.teacher.%s", parameter->name),
                                            .tensor = in_teacher(ctx, optimiser, parameter)};
    if (tl_optimiser_has_teacher(optimiser) && is_learned_rows(parameter))
        treatment->outside = tl_take_tensor(&optimiser->memory, TL_SHAPE(parameter->shape[0], 1));
    return count;
}

/* Until the optimiser's memory is placed, this only counts it. */
static void take_state(tl_ctx *ctx, tl_optimiser *optimiser)
{
    size_t count = optimiser->network->n_parameters, n_others = 0;
    tl_tensor *moments = TL_NEW(ctx, tl_tensor, TL_MOMENTS * count);
    tl_named_tensor *others = TL_NEW(ctx, tl_named_tensor, (2 + TL_LORA_TENSORS) * count);
    for (size_t p = 0; tl_ok(ctx) && !is_idle(optimiser->recipe) && p < count; p++)
        if (optimiser->treatments[p].factor != 0)
            n_others += take_parameter_state(ctx, optimiser, p, moments + p * TL_MOMENTS, others + n_others);

    optimiser->state.moments = moments;
    optimiser->state.others = others;
    optimiser->state.n_others = n_others;
}

static int least_loaded(const size_t *loads, int ranks)
{
    int least = 0;
    for (int rank = 1; rank < ranks; rank++)
        if (loads[rank] < loads[least])
            least = rank;
    return least;
}

/* Deals each tensor that has moments to the rank that has least so far. A job that is only planned has no
 * rank, and stands for the one that gets most. */
static void shard_moments(tl_ctx *ctx, tl_optimiser *optimiser, int ranks)
{
    const tl_network *network = optimiser->network;
    int *owners = TL_NEW(ctx, int, network->n_parameters);
    size_t *loads = TL_NEW(ctx, size_t, (size_t)ranks);
    int most_loaded = 0;
    for (size_t p = 0; p < network->n_parameters; p++) {
        owners[p] = -1;
        if (optimiser->treatments[p].factor == 0 || is_adapted(optimiser->recipe, &network->parameters[p]))
            continue;
        owners[p] = least_loaded(loads, ranks);
        loads[owners[p]] += tl_parameter_size(&network->parameters[p]);
        if (loads[owners[p]] > loads[most_loaded])
            most_loaded = owners[p];
    }

    optimiser->state.owners = owners;
    if (optimiser->rank < 0)
        optimiser->rank = most_loaded;
}

tl_optimiser *tl_optimiser_new(tl_ctx *ctx, const tl_job *job)
{
    tl_network *network = job->network;
    tl_optimiser *optimiser = TL_NEW(ctx, tl_optimiser, 1);
    *optimiser = (tl_optimiser){.network = network,
                                .recipe = job->recipe,
                                .treatments = TL_NEW(ctx, tl_treatment, network->n_parameters),
                                .rank = job->rank,
                                .memory = {.ctx = ctx, .on = job->work.on}};
    for (tl_group group = 0; group < TL_GROUPS; group++)
        optimiser->group_factors[group] = 1;

    choose_factors(ctx, optimiser);
    for (size_t p = 0; p < network->n_parameters; p++)
        network->parameters[p].trained = job->recipe->train.steps > 0 && optimiser->treatments[p].factor != 0;
    for (size_t d = 0; tl_optimiser_has_teacher(optimiser) && d < network->n_models; d++)
        network->models[d]->loss.teacher.share = job->recipe->train.teacher;

    if (job->recipe->parallel.shard_optimiser && job->ranks > 1 && !is_idle(job->recipe))
        shard_moments(ctx, optimiser, job->ranks);
    take_state(ctx, optimiser);
    return optimiser;
}

static void place_teacher(tl_ctx *ctx, tl_optimiser *optimiser)
{
    const tl_network *network = optimiser->network;
    optimiser->teacher = tl_reserve(ctx, network->values.on, network->values.size);
    for (size_t d = 0; d < network->n_models; d++) {
        network->models[d]->loss.teacher.weights = optimiser->teacher;
        network->models[d]->loss.teacher.trained_weights = network->values.block;
    }
}

void tl_optimiser_place(tl_ctx *ctx, tl_optimiser *optimiser)
{
    if (tl_optimiser_has_teacher(optimiser))
        place_teacher(ctx, optimiser);
    tl_workspace_begin(&optimiser->memory);
    take_state(ctx, optimiser);
}

void tl_optimiser_reset(tl_ctx *ctx, tl_optimiser *optimiser)
{
    tl_clear(&optimiser->memory, tl_all_gradients(optimiser->network));
    optimiser->memory.used = (tl_mark){0};
    take_state(ctx, optimiser);
}

/* A mesh node belongs to the region if a regional point reads it, and an edge if its target does. */
static void mark_rows_outside(tl_ctx *ctx, const tl_graph *graph, tl_set set, tl_tensor marks)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_edges *decoder = &graph->edges[TL_DECODER];
    bool *is_read = TL_NEW(ctx, bool, graph->mesh.count);
    for (size_t e = 0; e < decoder->count && (size_t)decoder->target[e] < graph->n_regional; e++)
        is_read[decoder->source[e]] = true;

    size_t rows = tl_set_size(graph, set);
    float *outside = TL_NEW(ctx, float, rows);
    for (size_t row = 0; row < rows; row++) {
        size_t node = set < TL_STAGES ? (size_t)graph->edges[set].target[row] : row;
        bool is_inside = set == TL_POINTS || set == TL_DECODER ? node < graph->n_regional : is_read[node];
        outside[row] = is_inside ? 0 : 1;
    }
    tl_copy(ctx, marks, tl_from_floats(ctx, outside, TS_CPU, TL_SHAPE((int64_t)rows, 1)));
    tl_scope_close(ctx, scope);
}

void tl_optimiser_begin(tl_ctx *ctx, const tl_optimiser *optimiser)
{
    tl_scope scope = tl_scope_open(ctx);
    for (size_t p = 0; p < optimiser->network->n_parameters; p++) {
        const tl_treatment *treatment = &optimiser->treatments[p];
        const tl_parameter *parameter = &optimiser->network->parameters[p];
        if (treatment->adapter)
            tl_copy(ctx, treatment->adapter->tensors[TL_LORA_START], parameter->weights->tensor);
        if (tl_defined(treatment->average))
            tl_copy(ctx, treatment->average, parameter->weights->tensor);
        if (optimiser->teacher)
            tl_copy(ctx, in_teacher(ctx, optimiser, parameter), parameter->weights->tensor);
        if (tl_defined(treatment->outside))
            mark_rows_outside(ctx, &optimiser->network->graphs[parameter->domain], parameter->set,
                              treatment->outside);
    }
    tl_scope_close(ctx, scope);
}

tl_tensor tl_optimiser_squared_gradient(const tl_workspace *w, const tl_network *network)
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
    const tl_parameter *parameter = &optimiser->network->parameters[p];
    const tl_weights *weights = parameter->weights;
    double factor = isnan(treatment->factor) ? optimiser->group_factors[parameter->group] : treatment->factor;
    tl_adamw adamw = {.rate = rate * factor,
                      .beta1 = recipe->train.beta1,
                      .beta2 = recipe->train.beta2,
                      .epsilon = 1e-8,
                      .weight_decay = recipe->train.weight_decay,
                      .clip = recipe->train.clip,
                      .step = step + (treatment->adapter ? 0 : optimiser->inherited)};

    const tl_tensor *moments = optimiser->state.moments + p * TL_MOMENTS;
    if (treatment->adapter)
        tl_lora_update(w, treatment->adapter, &adamw, weights->tensor, tl_view(w, weights->gradient));
    /* An update clears the gradient that it has used. One without moments here must be cleared too: it
     * belongs to an adapter or to another rank, or is that of a frozen tensor which shares a product with a
     * trained one.
     */
    if (tl_defined(moments[0]) && tl_optimiser_uses_muon(recipe, parameter))
        tl_muon_update(w, &adamw, weights->tensor, tl_view(w, weights->gradient), moments[TL_MOMENT_MEAN],
                       moments[TL_MOMENT_SQUARE]);
    else if (tl_defined(moments[0]))
        tl_adamw_update(w, &adamw, weights->value, weights->gradient, tl_matrix_of(ctx, moments[0]),
                        tl_matrix_of(ctx, moments[1]));
    else
        tl_clear(w, weights->gradient);

    /* A row outside the region has nothing new to learn but the few dates of its own place, so it keeps the
     * teacher's values. */
    if (tl_defined(treatment->outside))
        TL_OP("lerp_.Tensor", TL_T(weights->tensor), TL_T(in_teacher(ctx, optimiser, parameter)),
              TL_T(treatment->outside));
}

/* Each rank sends the others the weights that it has updated. */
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
    tl_comm_broadcast(w, messages, count);
}

/* The average is a plain mean at first, so that the starting weights do not linger in it. */
static void update_average(tl_ctx *ctx, const tl_optimiser *optimiser, size_t p, int64_t updates)
{
    double share = fmax(1 - optimiser->recipe->train.average, 1 / (double)updates);
    TL_OP("lerp_.Scalar", TL_T(optimiser->treatments[p].average),
          TL_T(optimiser->network->parameters[p].weights->tensor), TL_R(share));
}

void tl_optimiser_step(tl_workspace *w, const tl_optimiser *optimiser, double rate, int64_t step,
                       size_t domain, int64_t turn)
{
    tl_ctx *ctx = w->ctx;
    const tl_parameter *parameters = optimiser->network->parameters;
    for (size_t p = 0; tl_ok(ctx) && p < optimiser->network->n_parameters; p++) {
        if (!takes_part(&parameters[p], domain))
            continue;
        tl_scope scope = tl_scope_open(ctx);
        update(w, optimiser, p, rate, is_learned_rows(&parameters[p]) ? turn : step);
        tl_scope_close(ctx, scope);
    }

    tl_scope scope = tl_scope_open(ctx);
    if (optimiser->state.owners)
        spread_updates(w, optimiser, domain);
    for (size_t p = 0; p < optimiser->network->n_parameters; p++)
        if (tl_defined(optimiser->treatments[p].average) && takes_part(&parameters[p], domain))
            update_average(ctx, optimiser, p, is_learned_rows(&parameters[p]) ? turn : step);
    tl_scope_close(ctx, scope);
}

void tl_optimiser_swap(tl_ctx *ctx, const tl_optimiser *optimiser)
{
    for (size_t p = 0; p < optimiser->network->n_parameters; p++) {
        tl_tensor average = optimiser->treatments[p].average;
        tl_tensor weight = optimiser->network->parameters[p].weights->tensor;
        if (!tl_defined(average))
            continue;
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor before = TL_OP("clone", TL_T(weight));
        tl_copy(ctx, weight, average);
        tl_copy(ctx, average, before);
        tl_scope_close(ctx, scope);
    }
}
