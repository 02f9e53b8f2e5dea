#include "model/config.h"

#include "base/text.h"

#include <stdlib.h>

const char *const tl_role_names[TL_ROLES] = {"forcing", "prognostic", "diagnostic"};

static int whole(tl_ctx *ctx, const json_t *json, const char *path, int low, int high)
{
    int value = tl_json_int(json, path, low - 1);
    return tl_require(ctx, value >= low && value <= high,
                      "the model's %s must be a whole number from %d to %d", path, low, high)
               ? value
               : low;
}

static tl_meaning parse_meaning(const json_t *json)
{
    tl_meaning meaning = {tl_json_string(json, "units", ""), tl_json_int(json, "period_seconds", 0), TL_SUM,
                          tl_json_string(json, "level_type", NULL)};
    /* A period may come without its process, which is then unknown. */
    const json_t *process = tl_json_at(json, "process");
    while ((process || meaning.period > 0) && meaning.process < TL_OTHER_PROCESS &&
           !tl_json_has(process, tl_process_names[meaning.process]))
        meaning.process++;
    return meaning;
}

static tl_variable parse_variable(tl_ctx *ctx, const json_t *json, int position)
{
    tl_variable v = {.name = tl_json_string(json, "name", ""),
                     .former_name = tl_json_string(json, "former_name", NULL),
                     .position = position,
                     .mul = (float)tl_json_number(json, "mul", NAN),
                     .add = (float)tl_json_number(json, "add", NAN),
                     .mean = tl_json_number(json, "mean", NAN),
                     .stdev = tl_json_number(json, "stdev", NAN),
                     .fill = (float)tl_json_number(json, "fill", NAN),
                     .regional = json_is_true(tl_json_at(json, "regional")),
                     .loss_weight = tl_json_number(json, "loss_weight", NAN),
                     .meaning = parse_meaning(json)};
    while (v.role < TL_ROLES && !tl_equal(tl_role_names[v.role], tl_json_string(json, "role", "")))
        v.role++;
    tl_check(ctx, *v.name && v.role < TL_ROLES, "variable %d of the model has no name or no role",
             position + 1);
    tl_check(ctx, isfinite(v.mul) && v.mul != 0 && isfinite(v.add) && !isinf(v.fill),
             "the normaliser of %s is zero or not finite", v.name);
    tl_check(ctx, v.loss_weight >= 0, "the loss weight of %s is negative or missing", v.name);
    return v;
}

static int by_role(const void *one, const void *other)
{
    const tl_variable *a = one, *b = other;
    return a->role != b->role ? TL_COMPARE(a->role, b->role) : TL_COMPARE(a->position, b->position);
}

static tl_variables parse_variables(tl_ctx *ctx, const json_t *list)
{
    size_t count = json_array_size(list);
    if (!tl_require(ctx, count <= TL_MAX_VARIABLES, "the model has over %d variables", TL_MAX_VARIABLES))
        return (tl_variables){0};
    tl_variables all = {.items = TL_NEW(ctx, tl_variable, count), .count = (int)count};
    for (int i = 0; i < all.count; i++) {
        tl_variable v = all.items[i] = parse_variable(ctx, json_array_get(list, (size_t)i), i);
        all.n_forcings += v.role == TL_FORCING;
        all.n_inputs += v.role != TL_DIAGNOSTIC;
        all.n_outputs += v.role != TL_FORCING;
        for (int j = 0; j < i; j++)
            tl_check(ctx, !tl_equal(v.name, all.items[j].name), "the model has two variables named %s",
                     v.name);
    }
    tl_check(ctx, all.n_inputs > all.n_forcings,
             "the model has no prognostic variable; make one neither forcing nor diagnostic");
    qsort(all.items, count, sizeof(tl_variable), by_role);
    return all;
}

static int output_named(tl_ctx *ctx, const tl_variables *variables, const json_t *name)
{
    for (int i = variables->n_forcings; i < variables->count; i++)
        if (tl_json_has(name, variables->items[i].name))
            return i - variables->n_forcings;
    tl_fail(ctx, "a bound names %s, which is not an output of the model",
            json_is_string(name) ? json_string_value(name) : "nothing");
    return 0;
}

static tl_bound parse_bound(tl_ctx *ctx, const tl_variables *variables, const json_t *json)
{
    const json_t *names = tl_json_at(json, "variables"), *total = tl_json_at(json, "total");
    int32_t *columns = TL_NEW(ctx, int32_t, json_array_size(names));
    tl_bound bound = {.columns = columns,
                      .low = tl_json_number(json, "low", -INFINITY),
                      .high = tl_json_number(json, "high", INFINITY),
                      .leaky = json_is_true(tl_json_at(json, "leaky")),
                      .total = total ? output_named(ctx, variables, total) : -1};
    bool *listed = TL_NEW(ctx, bool, (size_t)variables->count);
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(names); i++) {
        int output = output_named(ctx, variables, json_array_get(names, i));
        if (!listed[output])
            columns[bound.count++] = output;
        listed[output] = true;
    }
    tl_check(ctx, bound.low < bound.high, "a bound of the model leaves no room between its ends");
    return bound;
}

static tl_block_config parse_block(tl_ctx *ctx, const tl_model_config *config, tl_set stage)
{
    const json_t *json = config->json;
    const char *name = tl_set_names[stage];
    bool has_window = stage == TL_PROCESSOR && tl_json_at(json, "processor.window");
    const tl_norm_kind *layer_norm = tl_kind_named(&tl_norm_kinds, "layer_norm");
    tl_block_config block = {.kind = tl_kind_named(&tl_block_kinds, has_window ? "transformer" : "graph"),
                             .channels = config->channels,
                             .edge_features = TL_EDGE_FEATURES + config->learned[stage],
                             .noise_channels = stage == TL_PROCESSOR ? config->noise.channels : 0,
                             .is_mapper = stage != TL_PROCESSOR,
                             .mlp = tl_kind_named(&tl_mlp_kinds, "mlp"),
                             .activation = tl_kind_named(&tl_activation_kinds, "gelu"),
                             .norm = layer_norm};
    if (has_window)
        block.window = whole(ctx, json, "processor.window", 0, TL_MAX_NODES);
    if (json_is_true(tl_json_at(json, tl_format(ctx, "%s.qk_norm", name))))
        block.query_norm = block.key_norm = layer_norm;
    block.heads = whole(ctx, json, tl_format(ctx, "%s.heads", name), 1, 16384);
    block.hidden = whole(ctx, json, tl_format(ctx, "%s.hidden", name), 1, 1 << 18);

    tl_check(ctx, block.channels % block.heads == 0,
             "model.channels (%d) must be a multiple of model.heads (%d)", block.channels, block.heads);
    tl_check(ctx, !has_window || config->learned[stage] == 0,
             "a transformer has no edges to learn values for");
    return block;
}

tl_model_config *tl_model_config_parse(tl_ctx *ctx, const json_t *json)
{
    tl_model_config *config = TL_NEW(ctx, tl_model_config, 1);
    config->json = json;
    config->channels = whole(ctx, json, "channels", 1, 16384);
    config->layers = whole(ctx, json, "layers", 1, 256);
    config->input_times = whole(ctx, json, "input_times", 1, TL_MAX_INPUT_TIMES);
    config->timestep = whole(ctx, json, "timestep_seconds", 1, 366 * 86400);
    config->latent_skip = json_is_true(tl_json_at(json, "latent_skip"));
    config->fill_targets = json_is_true(tl_json_at(json, "fill_targets"));
    for (tl_set set = 0; set < TL_SETS; set++)
        config->learned[set] = whole(ctx, json, tl_format(ctx, "%s.learned", tl_set_names[set]), 0, 1024);
    if (tl_json_at(json, "noise")) {
        config->noise.channels = whole(ctx, json, "noise.channels", 1, 256);
        config->noise.hidden = whole(ctx, json, "noise.hidden", 1, 16384);
        config->noise.deviation = tl_json_number(json, "noise.deviation", NAN);
        tl_check(ctx, config->noise.deviation > 0, "the model's noise.deviation must be positive");
    }
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        config->blocks[stage] = parse_block(ctx, config, stage);
    config->truncation =
        tl_json_at(json, "truncation") ? whole(ctx, json, "truncation", 1, TL_MAX_OCTAHEDRAL) : 0;
    config->variables = parse_variables(ctx, tl_json_at(json, "variables"));
    const json_t *bounds = tl_json_at(json, "bounds");
    if (!tl_require(ctx, json_array_size(bounds) <= TL_MAX_VARIABLES, "the model has over %d bounds",
                    TL_MAX_VARIABLES))
        return NULL;
    config->bounds = TL_NEW(ctx, tl_bound, json_array_size(bounds));
    for (size_t i = 0; i < json_array_size(bounds); i++)
        config->bounds[config->n_bounds++] = parse_bound(ctx, &config->variables, json_array_get(bounds, i));
    return tl_ok(ctx) ? config : NULL;
}

json_t *tl_variable_json(const tl_variable *v)
{
    bool processed = v->meaning.period > 0 || v->meaning.process != TL_SUM;
    return json_pack(
        "{ss ss so so so so so ss sI ss* ss* ss* so* so*}", "name", v->name, "role", tl_role_names[v->role],
        "mul", tl_json_real(v->mul), "add", tl_json_real(v->add), "mean", tl_json_real(v->mean), "stdev",
        tl_json_real(v->stdev), "loss_weight", tl_json_real(v->loss_weight), "units", v->meaning.units,
        "period_seconds", (json_int_t)v->meaning.period, "process",
        processed ? tl_process_names[v->meaning.process] : NULL, "level_type", v->meaning.level_type,
        "former_name", v->former_name, "fill", isnan(v->fill) ? NULL : tl_json_real(v->fill), "regional",
        v->regional ? json_true() : NULL);
}

json_t *tl_bound_json(json_t *names, double low, double high, bool leaky, const char *total)
{
    return json_pack("{sO? so so sb ss?}", "variables", names, "low", tl_json_real(low), "high",
                     tl_json_real(high), "leaky", leaky, "total", total);
}
