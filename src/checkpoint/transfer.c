#include "checkpoint/transfer.h"

#include "base/ops.h"
#include "base/text.h"
#include "graph/match.h"

struct tl_mover {
    const tl_checkpoint *base;
    const tl_model_config *config;
    const tl_graph *graph; /* the one at hand */
    size_t origin;
    tl_match *matches;         /* [base graph]; those of other domains only where they are needed */
    bool *used;                /* [entry] */
    const tl_parameter *first; /* of those that may be asked for */
    uint64_t seed;
};

static bool gains_noise(const tl_mover *m)
{
    return m->config->noise.channels > 0 && m->base->config->noise.channels == 0;
}

/* NULL after an error, and if the file lacks that moment. */
static const float *read_entry(tl_ctx *ctx, const tl_entry *entry, int which)
{
    const tl_stored_tensor *stored = which == TL_WEIGHTS ? entry->stored : entry->moments[which];
    const float *values = stored ? tl_stored_floats(ctx, stored) : NULL;
    int finite = 1;
    for (size_t i = 0; values && i < stored->count; i++)
        finite &= isfinite(values[i]) != 0;
    return tl_require(ctx, finite, "the tensor %s is not finite; start from an earlier checkpoint",
                      entry->stored->name)
               ? values
               : NULL;
}

static const tl_entry *learned_entry(tl_ctx *ctx, const tl_checkpoint *base, size_t graph, tl_set set)
{
    return tl_checkpoint_entry(
        base, tl_format(ctx, "%slearned.%s", tl_graph_prefix(ctx, &base->graphs[graph]), tl_set_names[set]));
}

/* The origin gives what it can, other domains what only they have. Returns the number of rows copied. */
static size_t move_rows(tl_ctx *ctx, const tl_mover *m, const tl_parameter *parameter, int which,
                        const float *values, float *moved)
{
    const tl_checkpoint *base = m->base;
    tl_set set = parameter->set;
    size_t width = (size_t)parameter->shape[1], count = (size_t)parameter->shape[0],
           known = tl_set_size(&base->graphs[m->origin], set);
    float *ordered = base->rows[set] ? TL_NEW(ctx, float, known * width) : NULL;
    for (size_t r = 0; ordered && r < known; r++)
        memcpy(ordered + r * width, values + (size_t)base->rows[set][r] * width, width * sizeof *values);
    size_t copied = tl_remap_rows(ctx, m->graph, &base->graphs[m->origin], &m->matches[m->origin], set, width,
                                  ordered ? ordered : values, moved);
    bool *done = TL_NEW(ctx, bool, count);
    for (size_t r = 0; r < count; r++)
        done[r] = m->matches[m->origin].in_base[set][r] >= 0;
    for (size_t g = 0; copied < count && g < base->n_graphs; g++) {
        const tl_entry *other = learned_entry(ctx, base, g, set);
        const float *rows = g != m->origin ? read_entry(ctx, other, which) : NULL;
        size_t more = rows ? tl_copy_rows(m->graph, &m->matches[g], set, width, rows, done, moved) : 0;
        m->used[other - base->entries] |= more > 0;
        copied += more;
    }
    return copied;
}

/* The place in the run of the variable that this one was, or -1. An output whose role changes starts anew,
 * since a prognostic one is a change and a diagnostic one a value. */
static int origin_of(const tl_variable *variable, const tl_variable *run, int count, bool same_role)
{
    const char *names[] = {variable->name, variable->former_name};
    for (size_t n = 0; n < TL_COUNT(names) && names[n]; n++)
        for (int i = 0; i < count; i++)
            if (tl_equal(run[i].name, names[n]))
                return !same_role || run[i].role == variable->role ? i : -1;
    return -1;
}

/* New inputs have no effect yet. New outputs persist or, if diagnostic, are their mean. Returns NULL if
 * nothing has moved, else what has. */
static const char *move_variables(tl_ctx *ctx, const tl_mover *m, const tl_parameter *parameter, int which,
                                  const float *values, float *moved)
{
    bool inputs = parameter->axis == TL_INPUT_COLUMNS, changed = false;
    const tl_variables *now = &m->config->variables, *then = &m->base->config->variables;
    const tl_variable *run = now->items + (inputs ? 0 : now->n_forcings),
                      *known = then->items + (inputs ? 0 : then->n_forcings);
    int count = inputs ? now->n_inputs : now->n_outputs, n_known = inputs ? then->n_inputs : then->n_outputs,
        times = inputs ? m->config->input_times : 1, kept = 0;
    const int64_t *to = tl_weight_order(ctx, run, count, times),
                  *from = tl_weight_order(ctx, known, n_known, times);
    int64_t rows = parameter->shape[0], width = parameter->shape[1], fields = (int64_t)times * count,
            rest = width - fields - (inputs && gains_noise(m)), known_width = (int64_t)times * n_known + rest;
    for (int i = 0; i < count; i++) {
        int origin = origin_of(&run[i], known, n_known, !inputs);
        kept += origin >= 0;
        changed |= origin < 0 || to[i] != from[origin];
        if (!inputs && origin >= 0)
            memcpy(moved + to[i] * width, values + from[origin] * width, (size_t)width * sizeof *values);
        else if (!inputs && which == TL_WEIGHTS && parameter->rank == 1 && run[i].role == TL_DIAGNOSTIC)
            moved[to[i]] = tl_normal_mean(&run[i]);
        for (int64_t r = 0; inputs && origin >= 0 && r < rows; r++)
            for (int t = 0; t < times; t++)
                moved[r * width + to[t * count + i]] = values[r * known_width + from[t * n_known + origin]];
    }
    for (int64_t r = 0; inputs && r < rows; r++)
        memcpy(moved + r * width + fields, values + (r + 1) * known_width - rest,
               (size_t)rest * sizeof *values);
    if (inputs && gains_noise(m) && !changed && kept == n_known)
        return "a column of zeros for the step flag";
    return changed || kept < n_known ? tl_format(ctx, "%s: %d variables kept, %d new, %d dropped",
                                                 parameter->name, kept, count - kept, n_known - kept)
                                     : NULL;
}

static bool ends_with(const char *name, const char *end)
{
    return strlen(name) >= strlen(end) && tl_equal(name + strlen(name) - strlen(end), end);
}

const tl_entry *tl_mover_entry(tl_ctx *ctx, const tl_mover *m, const tl_parameter *parameter)
{
    const char *name = parameter->name;
    if (parameter->set < TL_SETS)
        return learned_entry(ctx, m->base, m->origin, parameter->set);
    /* The constant parts of a conditional norm are the ordinary norm's weight and bias. */
    if (gains_noise(m) && ends_with(name, ".scale.bias"))
        name = tl_format(ctx, "%.*s.weight", (int)(strlen(name) - strlen(".scale.bias")), name);
    else if (gains_noise(m) && ends_with(name, ".bias.bias"))
        name = tl_format(ctx, "%.*s", (int)(strlen(name) - strlen(".bias")), name);
    return tl_checkpoint_entry(m->base, name);
}

static const float *start_anew(tl_ctx *ctx, const tl_mover *m, const tl_parameter *parameter, int which,
                               json_t *account)
{
    if (which != TL_WEIGHTS)
        return NULL;
    if (account)
        tl_transfer_report_add(account, parameter->name, "new",
                               parameter->group == TL_NOISE_GAIN
                                   ? "zeros, so that the noise has no effect yet"
                                   : "the embedding of the noise",
                               NULL);
    return tl_initial_values(ctx, parameter, (size_t)(parameter - m->first), m->seed);
}

const float *tl_move(tl_ctx *ctx, const tl_mover *m, const tl_parameter *parameter, int which,
                     json_t *account)
{
    bool learned = parameter->set < TL_SETS, edges = parameter->set < TL_STAGES;
    const tl_entry *entry = tl_mover_entry(ctx, m, parameter);
    if (!entry)
        return start_anew(ctx, m, parameter, which, account);
    m->used[entry - m->base->entries] = true;
    const float *values = read_entry(ctx, entry, which);
    bool shifted = which == TL_WEIGHTS && gains_noise(m) && ends_with(parameter->name, ".scale.bias");
    float *moved = values && (learned || parameter->axis || shifted)
                       ? TL_NEW(ctx, float, tl_parameter_size(parameter))
                       : NULL;
    const char *status = "remapped", *change = NULL;
    if (moved && learned) {
        size_t copied = move_rows(ctx, m, parameter, which, values, moved),
               rows = (size_t)parameter->shape[0];
        status = copied == 0 && edges ? "new" : status;
        if (copied < rows || rows != (size_t)entry->stored->shape[0])
            change = tl_format(ctx, "%s: %zu rows copied of the base's %lld, %zu %s", parameter->name, copied,
                               (long long)entry->stored->shape[0], rows - copied,
                               edges ? "new edges at zero" : "interpolated");
    } else if (moved && shifted) {
        for (size_t i = 0; i < tl_parameter_size(parameter); i++)
            moved[i] = values[i] - 1;
        change = "a norm's weights less one, in a conditional norm";
    } else if (moved) {
        change = move_variables(ctx, m, parameter, which, values, moved);
    }
    if (account && which == TL_WEIGHTS)
        tl_transfer_report_add(account, parameter->name, change ? status : "copied",
                               change ? change : "unchanged", entry->stored->name);
    return moved ? moved : values;
}

static void move_tensor(tl_ctx *ctx, const tl_mover *m, const tl_parameter *parameter, int which,
                        tl_tensor to, json_t *account)
{
    tl_scope scope = tl_scope_open(ctx);
    const float *values = tl_move(ctx, m, parameter, which, account);
    if (values)
        tl_copy(ctx, to, tl_from_floats(ctx, values, TS_CPU, (tl_shape){parameter->shape, parameter->rank}));
    tl_scope_close(ctx, scope);
}

static void match_graphs(tl_ctx *ctx, tl_mover *m)
{
    m->matches = TL_NEW(ctx, tl_match, m->base->n_graphs);
    const tl_match *own = &m->matches[m->origin];
    m->matches[m->origin] = tl_match_graphs(ctx, m->graph, &m->base->graphs[m->origin]);
    bool whole = true;
    for (tl_set set = 0; set < TL_SETS; set++)
        for (size_t i = 0; i < tl_set_size(m->graph, set); i++)
            whole &= own->in_base[set][i] >= 0;
    for (size_t g = 0; !whole && g < m->base->n_graphs; g++)
        if (g != m->origin)
            m->matches[g] = tl_match_graphs(ctx, m->graph, &m->base->graphs[g]);
}

tl_mover *tl_mover_new(tl_ctx *ctx, const tl_checkpoint *base, const tl_model *model, size_t origin)
{
    tl_mover *m = TL_NEW(ctx, tl_mover, 1);
    *m = (tl_mover){base,
                    model->config,
                    model->graph,
                    origin,
                    .used = TL_NEW(ctx, bool, base->n_entries),
                    .first = model->parameters};
    match_graphs(ctx, m);
    return m;
}

json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network, const size_t *origins,
                    const tl_tensor *moments, uint64_t seed)
{
    json_t *account = tl_json_own(ctx, json_array());
    if (!tl_ok(ctx))
        return account;
    tl_scope scope = tl_scope_labelled(ctx, base->path);
    tl_mover m = {base, network->config, .used = TL_NEW(ctx, bool, base->n_entries),
                  .first = network->parameters, .seed = seed};
    bool has_moments = false;
    for (size_t e = 0; e < base->n_entries; e++)
        has_moments |= base->entries[e].moments[0] != NULL;
    tl_check(ctx, has_moments || !moments || base->file,
             "it has no AdamW moments; use a training checkpoint, or start the optimiser anew");
    for (size_t d = 0; tl_ok(ctx) && d < network->n_models; d++) {
        tl_scope domain = tl_scope_open(ctx);
        m.graph = &network->graphs[d];
        m.origin = origins[d];
        match_graphs(ctx, &m);
        for (size_t p = 0; p < network->n_parameters; p++) {
            const tl_parameter *parameter = &network->parameters[p];
            for (int which = TL_WEIGHTS;
                 tl_ok(ctx) && parameter->domain == d && which < (moments ? TL_MOMENTS : 0); which++) {
                tl_tensor to = which == TL_WEIGHTS ? parameter->weights->tensor
                                                   : moments[p * TL_MOMENTS + (size_t)which];
                if (tl_defined(to))
                    move_tensor(ctx, &m, parameter, which, to, account);
            }
        }
        tl_scope_close(ctx, domain);
    }
    for (const tl_entry *entry = base->entries; entry < base->entries + base->n_entries; entry++)
        if (!m.used[entry - base->entries])
            tl_transfer_report_add(account, entry->stored->name, "dropped",
                                   entry->parameter ? "learned rows of a domain that this run does not have"
                                                    : entry->reason,
                                   NULL);
    if (has_moments)
        tl_transfer_report_add(
            account, "optimiser", moments ? "copied" : "dropped",
            moments ? "the optimiser's moments" : "the optimiser's moments, which start anew", NULL);
    tl_scope_close(ctx, scope);
    return account;
}
