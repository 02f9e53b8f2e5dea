#include "train/design.h"

#include "base/text.h"

/* Anemoi's default: upper levels count less. */
static double level_weight(int level)
{
    return level < 0 ? 1 : fmax(0.2, level / 1000.0);
}

/* Parses the description, after giving it the recipe's loss weights. */
static const tl_spec *with_loss_weights(tl_ctx *ctx, const tl_recipe *recipe, json_t *model)
{
    const json_t *variables = tl_json_at(model, "variables"), *weights = recipe->loss.weights;
    json_t *unused = tl_json_own(ctx, json_deep_copy(weights));
    for (size_t i = 0; i < json_array_size(variables); i++) {
        json_t *variable = json_array_get(variables, i);
        const char *name = tl_json_string(variable, "name", "");
        int level;
        const char *parameter = tl_format(ctx, "%.*s", tl_split_level(name, &level), name);
        const json_t *own = json_object_get(weights, name), *shared = json_object_get(weights, parameter);
        if (tl_json_has(tl_json_at(variable, "role"), tl_role_names[TL_FORCING]) || (!own && !shared))
            continue;
        json_object_set_new(
            variable, "loss_weight",
            json_real(own ? json_number_value(own) : json_number_value(shared) * level_weight(level)));
        json_object_del(unused, name);
        json_object_del(unused, parameter);
    }
    if (json_object_size(unused) > 0)
        tl_fail_usage(ctx, "loss.weights.%s names no output of the model; tl-inspect lists the variables",
                      json_object_iter_key(json_object_iter(unused)));
    return tl_spec_parse(ctx, model);
}

static bool is_unit_range(const char *name)
{
    return tl_among(name, "lsm insolation cos_solar_zenith_angle") || tl_after(name, "cos_") ||
           tl_after(name, "sin_");
}

static bool is_precipitation(const char *name)
{
    return tl_among(name, "tp cp lsp sf");
}

static tl_role role_of(tl_ctx *ctx, const tl_recipe *recipe, const tl_field *field)
{
    const json_t *forcing = recipe->variables.forcing, *diagnostic = recipe->variables.diagnostic;
    if (tl_json_has(forcing, field->name) && tl_json_has(diagnostic, field->name))
        tl_fail_usage(ctx, "%s is under both variables.forcing and variables.diagnostic; remove one",
                      field->name);
    if (tl_json_has(diagnostic, field->name))
        return TL_DIAGNOSTIC;
    if (forcing ? tl_json_has(forcing, field->name)
                : field->forcing || is_unit_range(field->name) || tl_among(field->name, "z sdor slor"))
        return TL_FORCING;
    return !diagnostic && (field->meaning.period > 0 || is_precipitation(field->name)) ? TL_DIAGNOSTIC
                                                                                       : TL_PROGNOSTIC;
}

static tl_variable design_variable(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *dataset,
                                   const tl_field *field)
{
    tl_statistics s = field->statistics;
    tl_check(ctx, isfinite(s.mean + s.stdev),
             "%s has no finite statistics for %s; list it under variables.drop", dataset->path, field->name);
    int level;
    tl_split_level(field->name, &level);
    /* A constant field has no deviation but rounding. Precipitation keeps its zero, so that it can be bounded
     * there. */
    bool as_it_is = is_unit_range(field->name);
    double scale = as_it_is ? 1 : s.stdev > 1e-6 * fabs(s.mean) ? s.stdev : fmax(fabs(s.mean), 1);
    double centre = as_it_is || is_precipitation(field->name) ? 0 : s.mean;
    return (tl_variable){.name = field->name,
                         .role = role_of(ctx, recipe, field),
                         .mul = (float)(1 / scale),
                         .add = (float)(-centre / scale),
                         .mean = s.mean,
                         .stdev = s.stdev,
                         .loss_weight = level_weight(level),
                         .meaning = field->meaning};
}

static void check_names(tl_ctx *ctx, const char *key, const json_t *names, const tl_dataset *dataset)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        int field = tl_dataset_field(dataset, name);
        tl_check(ctx, field >= 0 && tl_equal(name, dataset->fields[field].name),
                 "variables.%s names %s, which %s lacks; tl-inspect lists its variables", key, name,
                 dataset->path);
    }
}

const tl_spec *tl_design_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *dataset)
{
    check_names(ctx, "forcing", recipe->variables.forcing, dataset);
    check_names(ctx, "diagnostic", recipe->variables.diagnostic, dataset);
    check_names(ctx, "drop", recipe->variables.drop, dataset);
    json_t *variables = json_array(), *bounded = tl_json_own(ctx, json_array()), *bounds = json_array();
    for (const tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++) {
        if (tl_json_has(recipe->variables.drop, field->name))
            continue;
        tl_variable variable = design_variable(ctx, recipe, dataset, field);
        json_array_append_new(variables, tl_variable_json(&variable));
        if (variable.role != TL_FORCING && is_precipitation(field->name))
            json_array_append_new(bounded, json_string(field->name));
    }
    if (json_array_size(bounded) > 0)
        json_array_append_new(bounds, tl_bound_json(bounded, 0, INFINITY, false, NULL));
    json_t *model = tl_json_own(
        ctx, json_pack("{si si si sI sb so so}", "channels", recipe->model.channels, "layers",
                       recipe->model.layers, "input_times", recipe->model.input_times, "timestep_seconds",
                       (json_int_t)(recipe->model.timestep ? recipe->model.timestep : dataset->frequency),
                       "latent_skip", true, "variables", variables, "bounds", bounds));
    for (tl_set set = 0; set < TL_SETS; set++)
        json_object_set_new(model, tl_set_names[set],
                            json_pack(set < TL_STAGES ? "{si si si}" : "{si}", "learned",
                                      recipe->model.learned_channels, "heads", recipe->model.heads, "hidden",
                                      recipe->model.mlp_ratio * recipe->model.channels));
    return with_loss_weights(ctx, recipe, model);
}

/* Whether the list names exactly the variables of that role. */
static bool lists_role(const json_t *names, const tl_variables *variables, tl_role role)
{
    for (const tl_variable *v = variables->items; names && v < variables->items + variables->count; v++)
        if (tl_json_has(names, v->name) != (v->role == role))
            return false;
    return true;
}

const tl_spec *tl_design_from(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                              const tl_spec *base)
{
    const struct {
        const char *key;
        bool same;
    } checks[] = {
        {"model.channels", recipe->model.channels == base->channels},
        {"model.heads", recipe->model.heads == base->heads[TL_PROCESSOR]},
        {"model.layers", recipe->model.layers == base->layers},
        {"model.mlp_ratio", recipe->model.mlp_ratio * base->channels == base->hidden[TL_PROCESSOR]},
        {"model.learned_channels", recipe->model.learned_channels == base->learned[TL_MESH]},
        {"model.input_times", recipe->model.input_times == base->input_times},
        {"model.timestep", recipe->model.timestep == base->timestep},
        {"variables.forcing", lists_role(recipe->variables.forcing, &base->variables, TL_FORCING)},
        {"variables.diagnostic", lists_role(recipe->variables.diagnostic, &base->variables, TL_DIAGNOSTIC)},
        {"variables.drop",
         !recipe->variables.drop || lists_role(recipe->variables.drop, &base->variables, TL_ROLES)},
    };
    for (size_t i = 0; i < TL_COUNT(checks); i++) {
        const json_t *given = json_object_get(settings, checks[i].key);
        if (given && !json_is_null(given) && !checks[i].same)
            tl_fail_usage(ctx,
                          "%s differs from the checkpoint's, whose weights fix it; leave it out, or train "
                          "from scratch with tl-train",
                          checks[i].key);
    }
    return with_loss_weights(ctx, recipe, tl_json_own(ctx, json_deep_copy(base->json)));
}
