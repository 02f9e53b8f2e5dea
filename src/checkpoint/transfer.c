#include "checkpoint/transfer.h"

#include "base/ops.h"
#include "base/text.h"
#include "graph/keep.h"

struct tl_transfer_source {
    const tl_checkpoint *base;
    const tl_model_config *config;
    const tl_graph *graph;     /* the one at hand */
    size_t origin;             /* the base's graph that is nearest to it */
    tl_match *matches;         /* [base graph]; those of other domains only where they are needed */
    bool *used;                /* [entry] */
    const tl_parameter *first; /* of those that may be asked for */
    uint64_t seed;
    bool resets_rows;
};

/* A tensor's new values, and what the report says of them. */
typedef struct {
    const float *values;
    const char *status, *detail;
} outcome;

static outcome unchanged(const float *values)
{
    return (outcome){values, "copied", "unchanged"};
}

static bool gains_flag(const tl_transfer_source *source)
{
    return tl_model_is_ensemble(source->config) && !tl_model_is_ensemble(source->base->config);
}

static bool gains_conditional_norms(const tl_transfer_source *source)
{
    return source->config->blocks[TL_PROCESSOR].noise_channels > 0 &&
           source->base->config->noise.channels == 0;
}

static const tl_stored_tensor *stored_part(const tl_checkpoint_tensor *entry, int which)
{
    return which == TL_WEIGHTS ? entry->stored : entry->moments[which];
}

/* NULL after an error, and if the file lacks that moment. */
static const float *read_entry(tl_ctx *ctx, const tl_checkpoint_tensor *entry, int which)
{
    const tl_stored_tensor *stored = stored_part(entry, which);
    const float *values = stored ? tl_stored_floats(ctx, stored) : NULL;

    int finite = 1;
    for (size_t i = 0; values && i < stored->count; i++)
        finite &= isfinite(values[i]) != 0;
    if (!tl_require(ctx, finite, "the tensor %s is not finite; start from an earlier checkpoint",
                    entry->stored->name))
        return NULL;
    return values;
}

/* Does nothing if there are no values. */
static void upload(tl_ctx *ctx, const tl_parameter *parameter, const float *values, tl_tensor to)
{
    if (values)
        tl_copy(ctx, to, tl_from_floats(ctx, values, TS_CPU, (tl_shape){parameter->shape, parameter->rank}));
}

static const tl_checkpoint_tensor *learned_entry(tl_ctx *ctx, const tl_checkpoint *base, size_t graph,
                                                 tl_set set)
{
    const char *prefix = tl_graph_prefix(ctx, &base->graphs[graph]);
    return tl_checkpoint_entry(base, tl_format(ctx, "%slearned.%s", prefix, tl_set_names[set]));
}

/* Anemoi may keep the learned rows of edges in another order than the graph's. */
static const float *in_graph_order(tl_ctx *ctx, const tl_transfer_source *source, tl_set set, size_t width,
                                   const float *values)
{
    const int32_t *rows = source->base->rows[set];
    if (!rows)
        return values;

    size_t count = tl_set_size(&source->base->graphs[source->origin], set);
    float *ordered = TL_NEW(ctx, float, count * width);
    for (size_t r = 0; r < count; r++)
        memcpy(ordered + r * width, values + (size_t)rows[r] * width, width * sizeof *values);
    return ordered;
}

/* The origin gives the rows that it can, and other domains those that only they have. */
static outcome move_rows(tl_ctx *ctx, const tl_transfer_source *source, const tl_parameter *parameter,
                         int which, const float *values)
{
    const tl_checkpoint *base = source->base;
    const tl_match *match = &source->matches[source->origin];
    tl_set set = parameter->set;
    size_t count = (size_t)parameter->shape[0], width = (size_t)parameter->shape[1];
    float *moved = TL_NEW(ctx, float, count * width);
    size_t known = tl_set_size(&base->graphs[source->origin], set);
    if (source->resets_rows && count != known)
        return (outcome){moved, "new",
                         tl_format(ctx, "%s: %zu rows at zero, in place of the base's %zu", parameter->name,
                                   count, known)};

    const tl_graph *origin = &base->graphs[source->origin];
    values = in_graph_order(ctx, source, set, width, values);
    size_t copied = tl_match_remap_rows(ctx, source->graph, origin, match, set, width, values, moved);

    bool *done = TL_NEW(ctx, bool, count);
    for (size_t r = 0; r < count; r++)
        done[r] = match->in_base[set][r] >= 0;
    for (size_t g = 0; copied < count && g < base->n_graphs; g++) {
        const tl_checkpoint_tensor *other = learned_entry(ctx, base, g, set);
        const float *rows = g != source->origin ? read_entry(ctx, other, which) : NULL;
        size_t more =
            rows ? tl_match_copy_rows(source->graph, &source->matches[g], set, width, rows, done, moved) : 0;
        source->used[other - base->entries] |= more > 0;
        copied += more;
    }

    if (copied == count && count == known)
        return unchanged(moved);

    size_t kept = 0;
    if (source->graph->keeps_edges && copied < count)
        kept = tl_keep_rows(ctx, source->graph, origin, match, set, width, values, done, moved);
    if (kept > 0)
        return (outcome){moved, "remapped",
                         tl_format(ctx,
                                   "%s: %zu rows copied of the base's %zu, %zu from the edges that they "
                                   "stand for, %zu new edges at zero",
                                   parameter->name, copied, known, kept, count - copied - kept)};
    bool of_edges = set < TL_STAGES;
    return (outcome){moved, copied == 0 && of_edges ? "new" : "remapped",
                     tl_format(ctx, "%s: %zu rows copied of the base's %zu, %zu %s", parameter->name, copied,
                               known, count - copied, of_edges ? "new edges at zero" : "interpolated")};
}

/* The inputs or the outputs of a model. */
typedef struct {
    const tl_variable *items;
    int count;
    const int64_t *places; /* [time, variable]: the column or row of the weights */
} variable_run;

static variable_run run_of(tl_ctx *ctx, const tl_model_config *config, tl_variable_axis axis)
{
    const tl_variables *all = &config->variables;
    if (axis == TL_INPUT_COLUMNS)
        return (variable_run){all->items, all->n_inputs,
                              tl_weight_order(ctx, all->items, all->n_inputs, config->input_times)};

    const tl_variable *outputs = all->items + all->n_forcings;
    return (variable_run){outputs, all->n_outputs, tl_weight_order(ctx, outputs, all->n_outputs, 1)};
}

/* The variable of the base's run that this one was, or -1. */
static int origin_of(const tl_variable *variable, variable_run known)
{
    const char *names[] = {variable->name, variable->former_name};
    for (size_t n = 0; n < TL_COUNT(names) && names[n]; n++)
        for (int i = 0; i < known.count; i++)
            if (tl_equal(known.items[i].name, names[n]))
                return i;
    return -1;
}

typedef struct {
    variable_run run, known; /* of the model, and of the base */
    int *origins;            /* [variable of the run]: that of the base, or -1 */
    int kept;
    bool changed;
} variable_match;

/* An output whose role changes starts anew, since a prognostic one is a change and a diagnostic one a value.
 */
static variable_match match_variables(tl_ctx *ctx, const tl_transfer_source *source, tl_variable_axis axis)
{
    variable_match match = {.run = run_of(ctx, source->config, axis),
                            .known = run_of(ctx, source->base->config, axis)};
    match.origins = TL_NEW(ctx, int, (size_t)match.run.count);
    for (int i = 0; i < match.run.count; i++) {
        int origin = origin_of(&match.run.items[i], match.known);
        if (origin >= 0 && axis == TL_OUTPUT_ROWS &&
            match.known.items[origin].role != match.run.items[i].role)
            origin = -1;
        match.origins[i] = origin;
        match.kept += origin >= 0;
        match.changed |= origin < 0 || match.run.places[i] != match.known.places[origin];
    }
    match.changed |= match.kept < match.known.count;
    return match;
}

static outcome with_variables_moved(tl_ctx *ctx, const tl_parameter *parameter, const variable_match *match,
                                    const float *moved)
{
    if (!match->changed)
        return unchanged(moved);
    return (outcome){moved, "remapped",
                     tl_format(ctx, "%s: %d variables kept, %d new, %d dropped", parameter->name, match->kept,
                               match->run.count - match->kept, match->known.count - match->kept)};
}

/* Moves one row's weights on the reference field, which follow those on the states and have the order of the
 * prognostic variables. Where the model has no such input, the latest state takes the weight, which changes
 * nothing without truncation. */
static void move_reference(const tl_transfer_source *source, const variable_match *match, const float *from,
                           float *to)
{
    const tl_model_config *config = source->config, *base = source->base->config;
    int times = config->input_times, count = match->run.count;
    for (int i = 0; base->reference_input && i < count; i++) {
        int origin = match->origins[i] - base->variables.n_forcings, own = i - config->variables.n_forcings;
        if (origin < 0)
            continue;

        float weight = from[times * match->known.count + origin];
        if (config->reference_input && own >= 0)
            to[times * count + own] = weight;
        else
            to[match->run.places[(times - 1) * count + i]] += weight;
    }
}

/* The columns of new inputs are zero, so that they have no effect yet. The features come last. */
static outcome move_inputs(tl_ctx *ctx, const tl_transfer_source *source, const tl_parameter *parameter,
                           int which, const float *values)
{
    const tl_model_config *config = source->config, *base = source->base->config;
    variable_match match = match_variables(ctx, source, TL_INPUT_COLUMNS);
    int times = config->input_times, count = match.run.count, n_known = match.known.count;
    int64_t width = parameter->shape[1], fields = (int64_t)times * count + tl_model_reference_inputs(config),
            known_fields = (int64_t)times * n_known + tl_model_reference_inputs(base),
            features = width - fields - gains_flag(source);

    float *moved = TL_NEW(ctx, float, tl_parameter_size(parameter));
    for (int64_t r = 0; r < parameter->shape[0]; r++) {
        const float *from = values + r * (known_fields + features);
        float *to = moved + r * width;
        for (int t = 0; t < times; t++)
            for (int i = 0; i < count; i++)
                if (match.origins[i] >= 0)
                    to[match.run.places[t * count + i]] =
                        from[match.known.places[t * n_known + match.origins[i]]];
        /* Weights add up, and moments do not. */
        if (which == TL_WEIGHTS || config->reference_input)
            move_reference(source, &match, from, to);
        memcpy(to + fields, from + known_fields, (size_t)features * sizeof *values);
    }

    if (match.changed)
        return with_variables_moved(ctx, parameter, &match, moved);
    if (config->reference_input != base->reference_input)
        return (outcome){moved, "remapped",
                         config->reference_input
                             ? "columns of zeros for the reference field"
                             : "the weights on the reference field, added to those on the latest state"};
    return gains_flag(source) ? (outcome){moved, "remapped", "a column of zeros for the step flag"}
                              : unchanged(moved);
}

/* A new prognostic output persists, and a new diagnostic one is its mean. */
static outcome move_outputs(tl_ctx *ctx, const tl_transfer_source *source, const tl_parameter *parameter,
                            int which, const float *values)
{
    variable_match match = match_variables(ctx, source, TL_OUTPUT_ROWS);
    int64_t width = parameter->shape[1];
    bool is_bias = which == TL_WEIGHTS && parameter->rank == 1;

    float *moved = TL_NEW(ctx, float, tl_parameter_size(parameter));
    for (int i = 0; i < match.run.count; i++) {
        float *to = moved + match.run.places[i] * width;
        if (match.origins[i] >= 0)
            memcpy(to, values + match.known.places[match.origins[i]] * width, (size_t)width * sizeof *values);
        else if (is_bias && match.run.items[i].role == TL_DIAGNOSTIC)
            *to = tl_variable_normalised_mean(&match.run.items[i]);
    }
    return with_variables_moved(ctx, parameter, &match, moved);
}

static bool ends_with(const char *name, const char *end)
{
    return strlen(name) >= strlen(end) && tl_equal(name + strlen(name) - strlen(end), end);
}

/* A conditional norm multiplies by one plus its scale. */
static outcome into_conditional_norm(tl_ctx *ctx, const tl_parameter *parameter, const float *weights)
{
    float *moved = TL_NEW(ctx, float, tl_parameter_size(parameter));
    for (size_t i = 0; i < tl_parameter_size(parameter); i++)
        moved[i] = weights[i] - 1;
    return (outcome){moved, "remapped", "a norm's weights less one, in a conditional norm"};
}

const tl_checkpoint_tensor *tl_transfer_source_entry(tl_ctx *ctx, const tl_transfer_source *source,
                                                     const tl_parameter *parameter)
{
    const char *name = parameter->name;
    if (parameter->set < TL_SETS)
        return learned_entry(ctx, source->base, source->origin, parameter->set);

    /* The constant parts of a conditional norm are the ordinary norm's weight and bias. */
    if (gains_conditional_norms(source) && ends_with(name, ".scale.bias"))
        name = tl_format(ctx, "%.*s.weight", (int)(strlen(name) - strlen(".scale.bias")), name);
    else if (gains_conditional_norms(source) && ends_with(name, ".bias.bias"))
        name = tl_format(ctx, "%.*s", (int)(strlen(name) - strlen(".bias")), name);
    return tl_checkpoint_entry(source->base, name);
}

/* The layer that injects noise starts by passing its other input on. */
static outcome pass_through(tl_ctx *ctx, const tl_parameter *parameter)
{
    float *values = TL_NEW(ctx, float, tl_parameter_size(parameter));
    for (int64_t r = 0; parameter->rank == 2 && r < parameter->shape[0]; r++)
        values[r * parameter->shape[1] + r] = 1;
    return (outcome){values, "new", "the identity, so that the noise has no effect yet"};
}

/* Only the parameters of the noise can be new. */
static outcome start_anew(tl_ctx *ctx, const tl_transfer_source *source, const tl_parameter *parameter)
{
    if (tl_after(parameter->name, "noise_injector.projection."))
        return pass_through(ctx, parameter);

    const float *values =
        tl_initial_values(ctx, parameter, (size_t)(parameter - source->first), source->seed);
    if (parameter->group == TL_NOISE_GAIN)
        return (outcome){values, "new", "zeros, so that the noise has no effect yet"};
    return (outcome){values, "new", "the embedding of the noise"};
}

static outcome move(tl_ctx *ctx, const tl_transfer_source *source, const tl_parameter *parameter, int which)
{
    const tl_checkpoint_tensor *entry = tl_transfer_source_entry(ctx, source, parameter);
    if (!entry)
        return which == TL_WEIGHTS ? start_anew(ctx, source, parameter) : unchanged(NULL);

    source->used[entry - source->base->entries] = true;
    const float *values = read_entry(ctx, entry, which);
    if (!values)
        return unchanged(NULL);

    if (parameter->set < TL_SETS)
        return move_rows(ctx, source, parameter, which, values);
    if (parameter->axis == TL_INPUT_COLUMNS)
        return move_inputs(ctx, source, parameter, which, values);
    if (parameter->axis == TL_OUTPUT_ROWS)
        return move_outputs(ctx, source, parameter, which, values);
    if (which == TL_WEIGHTS && gains_conditional_norms(source) && ends_with(parameter->name, ".scale.bias"))
        return into_conditional_norm(ctx, parameter, values);
    return unchanged(values);
}

const float *tl_transfer_source_values(tl_ctx *ctx, const tl_transfer_source *source,
                                       const tl_parameter *parameter, int which)
{
    return move(ctx, source, parameter, which).values;
}

static void match_graphs(tl_ctx *ctx, tl_transfer_source *source)
{
    source->matches = TL_NEW(ctx, tl_match, source->base->n_graphs);
    source->matches[source->origin] =
        tl_match_graphs(ctx, source->graph, &source->base->graphs[source->origin]);

    bool origin_has_all = true;
    for (tl_set set = 0; set < TL_SETS; set++)
        for (size_t i = 0; i < tl_set_size(source->graph, set); i++)
            origin_has_all &= source->matches[source->origin].in_base[set][i] >= 0;
    for (size_t g = 0; !origin_has_all && g < source->base->n_graphs; g++)
        if (g != source->origin)
            source->matches[g] = tl_match_graphs(ctx, source->graph, &source->base->graphs[g]);
}

tl_transfer_source *tl_transfer_source_new(tl_ctx *ctx, const tl_checkpoint *base, const tl_model *model,
                                           size_t origin)
{
    tl_transfer_source *source = TL_NEW(ctx, tl_transfer_source, 1);
    *source = (tl_transfer_source){.base = base,
                                   .config = model->config,
                                   .graph = model->graph,
                                   .origin = origin,
                                   .used = TL_NEW(ctx, bool, base->n_entries),
                                   .first = model->parameters};
    match_graphs(ctx, source);
    return source;
}

static bool has_moments(const tl_checkpoint *base)
{
    for (size_t e = 0; e < base->n_entries; e++)
        if (base->entries[e].moments[0])
            return true;
    return false;
}

/* Reports the base's tensors that were not used, and what became of its moments. */
static void report_rest(const tl_checkpoint *base, const bool *used, const tl_tensor *moments, json_t *report)
{
    for (size_t e = 0; e < base->n_entries; e++) {
        const tl_checkpoint_tensor *entry = &base->entries[e];
        const char *reason =
            entry->parameter ? "learned rows of a domain that this run does not have" : entry->reason;
        if (!used[e])
            tl_transfer_report_add(report, entry->stored->name, "dropped", reason, NULL);
    }

    if (has_moments(base) && moments)
        tl_transfer_report_add(report, "optimiser", "copied", "the optimiser's moments", NULL);
    else if (has_moments(base))
        tl_transfer_report_add(report, "optimiser", "dropped", "the optimiser's moments, which start anew",
                               NULL);
}

/* `moments` are the parameter's own, or NULL. */
static void move_parameter(tl_ctx *ctx, const tl_transfer_source *source, const tl_parameter *parameter,
                           const tl_tensor *moments, json_t *report)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_checkpoint_tensor *entry = tl_transfer_source_entry(ctx, source, parameter);
    outcome weights = move(ctx, source, parameter, TL_WEIGHTS);
    upload(ctx, parameter, weights.values, parameter->weights->tensor);
    tl_transfer_report_add(report, parameter->name, weights.status, weights.detail,
                           entry ? entry->stored->name : NULL);
    tl_scope_close(ctx, scope);

    for (int moment = 0; moments && tl_ok(ctx) && moment < TL_MOMENTS; moment++) {
        scope = tl_scope_open(ctx);
        if (tl_defined(moments[moment]))
            upload(ctx, parameter, tl_transfer_source_values(ctx, source, parameter, moment),
                   moments[moment]);
        tl_scope_close(ctx, scope);
    }
}

json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network, const size_t *origins,
                    tl_transfer_options options)
{
    const tl_tensor *moments = options.moments;
    json_t *report = tl_json_own(ctx, json_array());
    if (!tl_ok(ctx))
        return report;

    tl_scope scope = tl_scope_labelled(ctx, base->path);
    tl_check(ctx, has_moments(base) || !moments || base->file,
             "it has no AdamW moments; use a training checkpoint, or start the optimiser anew");
    tl_transfer_source source = {.base = base,
                                 .config = network->config,
                                 .used = TL_NEW(ctx, bool, base->n_entries),
                                 .first = network->parameters,
                                 .seed = options.seed,
                                 .resets_rows = options.resets_rows};

    for (size_t d = 0; tl_ok(ctx) && d < network->n_models; d++) {
        tl_scope domain = tl_scope_open(ctx);
        source.graph = &network->graphs[d];
        source.origin = origins[d];
        match_graphs(ctx, &source);
        for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++)
            if (network->parameters[p].domain == d)
                move_parameter(ctx, &source, &network->parameters[p],
                               moments ? moments + p * TL_MOMENTS : NULL, report);
        tl_scope_close(ctx, domain);
    }

    report_rest(base, source.used, moments, report);
    tl_scope_close(ctx, scope);
    return report;
}

/* A parameter is the matrix of the stored tensor's first axis by all others. */
static void copy_as_it_is(tl_ctx *ctx, const tl_parameter *parameter, const tl_checkpoint_tensor *entry,
                          int which, tl_tensor to)
{
    const tl_stored_tensor *stored = stored_part(entry, which);
    bool fits = stored->rank > 0 && stored->shape[0] == parameter->shape[0] &&
                stored->count == tl_parameter_size(parameter);
    if (tl_require(ctx, fits, "the tensor %s has the shape %s, but the model needs %s", stored->name,
                   tl_shape_text(ctx, stored->shape, stored->rank),
                   tl_shape_text(ctx, parameter->shape, parameter->rank)))
        upload(ctx, parameter, read_entry(ctx, entry, which), to);
}

/* `entry` may be NULL. A checkpoint of tlkit's from before the first update has no moments, and needs none.
 */
static void copy_moments(tl_ctx *ctx, const tl_checkpoint *base, const tl_parameter *parameter,
                         const tl_checkpoint_tensor *entry, const tl_tensor *moments)
{
    bool never_updated = base->file && tl_json_int(base->description, "optimiser_step", 0) == 0;
    for (int moment = 0; moment < TL_MOMENTS; moment++) {
        if (!tl_defined(moments[moment]))
            continue;
        if (entry && entry->moments[moment])
            copy_as_it_is(ctx, parameter, entry, moment, moments[moment]);
        else
            tl_check(ctx, never_updated, "it has no AdamW moments for %s; start the optimiser anew",
                     parameter->name);
    }
}

json_t *tl_transfer_by_name(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network,
                            tl_named_transfer transfer)
{
    json_t *report = tl_json_own(ctx, json_array());
    tl_scope whole = base ? tl_scope_labelled(ctx, base->path) : tl_scope_open(ctx);
    bool *used = TL_NEW(ctx, bool, base ? base->n_entries : 0);

    for (size_t p = 0; tl_ok(ctx) && p < network->n_parameters; p++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_parameter *parameter = &network->parameters[p];
        const char *name = parameter->name;
        const tl_checkpoint_tensor *entry = base ? tl_checkpoint_entry(base, name) : NULL;
        if (entry) {
            used[entry - base->entries] = true;
            copy_as_it_is(ctx, parameter, entry, TL_WEIGHTS, parameter->weights->tensor);
        } else {
            const float *values = transfer.initial_values(ctx, p, transfer.payload);
            tl_check(ctx, values, "the file has no tensor for %s, which its model needs", name);
            upload(ctx, parameter, values, parameter->weights->tensor);
        }

        if (base && transfer.moments)
            copy_moments(ctx, base, parameter, entry, transfer.moments + p * TL_MOMENTS);
        tl_transfer_report_add(report, name, entry ? "copied" : "new",
                               tl_format(ctx, "of the %.*s", (int)strcspn(name, "."), name), NULL);
        tl_scope_close(ctx, scope);
    }

    for (size_t e = 0; base && e < base->n_entries; e++)
        tl_check(ctx, used[e] || !base->entries[e].parameter,
                 "tlkit's model has no place for the tensor %s, and will not drop it",
                 base->entries[e].stored->name);
    if (base)
        report_rest(base, used, transfer.moments, report);
    tl_scope_close(ctx, whole);
    return report;
}
