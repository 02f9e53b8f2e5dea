#include "checkpoint/anemoi/scalers.h"

#include "base/text.h"

#define NODE_SCALERS "GraphNodeAttributeScaler ReweightedGraphNodeAttributeScaler"
#define LEVEL_SCALERS                                                                                        \
    "ReluVariableLevelScaler LinearVariableLevelScaler PolynomialVariableLevelScaler NoVariableLevelScaler"
#define VARIABLE_SCALERS "GeneralVariableLossScaler VariableMaskingLossScaler " LEVEL_SCALERS
#define NORMS "unit-sum l1 unit-mean"

// clang-format off
static const tl_rule node_rules[] = {
    {"norm", TL_ONLY("unit-sum l1")},
    {"inverse", TL_OFF},
    {"nodes_name nodes_attribute_name scaling_mask_attribute_name weight_frac_of_total", TL_ANY},
    {0},
};
static const tl_rule mask_rules[] = {{"norm", TL_OFF}, {"nodes_name nodes_attribute_name inverse", TL_ANY}, {0}};
static const tl_rule variable_rules[] = {{"norm", TL_ONLY(NORMS)}, {"weights variables invert", TL_ANY}, {0}};
static const tl_rule level_rules[] = {{"norm", TL_ONLY(NORMS)}, {"group slope y_intercept", TL_ANY}, {0}};
static const tl_rule spectral_rules[] = {{"norm", TL_ONLY(NORMS)}, {"n_spectral_modes spectral_dims", TL_ANY}, {0}};
static const tl_rule time_rules[] = {
    {"norm", TL_ONLY(NORMS)},
    {"weights output_lead_times decay_factor max_lead_time decay_type inverse", TL_ANY},
    {0},
};
static const tl_rule neutral_rules[] = {
    {"norm", TL_OFF},
    {"multistep_output", TL_ONLY("1")},
    {"use_processors_tendencies timestep", TL_ANY},
    {0},
};

/* The keys of this table are classes. */
static const tl_rule scaler_classes[] = {
    {NODE_SCALERS, TL_ANY, node_rules},
    {"GeneralVariableLossScaler VariableMaskingLossScaler", TL_ANY, variable_rules},
    {LEVEL_SCALERS, TL_ANY, level_rules},
    {"SpectralDimensionScaler", TL_ANY, spectral_rules},
    {"TimeStepScaler LeadTimeDecayScaler", TL_ANY, time_rules},
    {"NaNMaskScaler UniformTimeStepScaler NoTendencyScaler StdevTendencyScaler VarTendencyScaler", TL_ANY, neutral_rules},
    {0},
};

static const tl_rule group_rules[] = {{"name param is_pressure_level is_model_level is_surface_level", TL_ANY}, {0}};

/* Of anemoi-training 0.3 and 0.4, which had no scalers. */
static const tl_rule fixed_variable_rules[] = {{"default pl sfc", TL_ANY}, {0}};
static const tl_rule fixed_level_rules[] = {{"minimum slope", TL_ANY}, {0}};
static const tl_rule fixed_node_rules[] = {
    {"target_nodes node_attribute scaled_attribute weight_frac_of_total", TL_ANY},
    {0},
};
static const tl_rule fixed_rules[] = {
    {"variable_loss_scaling", TL_ANY, fixed_variable_rules},
    {"pressure_level_scaler",
     TL_ONLY("ReluPressureLevelScaler LinearPressureLevelScaler PolynomialPressureLevelScaler NoPressureLevelScaler"),
     fixed_level_rules},
    {"node_loss_weights", TL_ONLY("GraphNodeAttribute ReweightedGraphNodeAttribute"), fixed_node_rules},
    {"*", TL_ANY},
    {0},
};
// clang-format on

/* The factor of a ...LevelScaler, or NaN if the class is none. */
static double level_factor(const json_t *scaler, const char *intercept_key, int level)
{
    const char *class = tl_import_class(scaler), *kind = strstr(class, "LevelScaler") ? class : "";
    double sloped = tl_json_number(scaler, "slope", 0.001) * level,
           intercept = tl_json_number(scaler, intercept_key, 0);
    if (tl_after(kind, "Relu"))
        return fmax(intercept, sloped);
    if (tl_after(kind, "Linear"))
        return sloped + intercept;
    if (tl_after(kind, "Polynomial"))
        return sloped * sloped + intercept;
    return tl_after(kind, "No") ? 1 : NAN;
}

static double number_named(const json_t *weights, const char *name, double otherwise)
{
    return json_is_number(json_object_get(weights, name)) ? json_number_value(json_object_get(weights, name))
                                                          : otherwise;
}

/* `nodes_key` and `mask_key` are the keys under which the settings name the nodes and their mask. */
static void weigh_points(tl_ctx *ctx, const tl_import *import, const json_t *settings, const char *nodes_key,
                         const char *attribute, const char *mask_key)
{
    const char *nodes = tl_json_string(settings, nodes_key, import->data);
    if (!tl_equal(nodes, import->data))
        tl_loss_parts_refuse(ctx, import, tl_format(ctx, "loss's %s", nodes_key), nodes);

    tl_point_weighting weighting = {attribute,
                                    .share = tl_json_number(settings, "weight_frac_of_total", NAN)};
    if (tl_after(tl_import_class(settings), "Reweighted")) {
        weighting.mask = tl_json_string(settings, mask_key, "");
        if (!(weighting.share >= 0 && weighting.share < 1)) {
            tl_loss_parts_refuse(ctx, import, "loss's weight_frac_of_total", "not from 0 to below 1");
            weighting.mask = NULL;
        }
    }
    tl_import_point_weights(ctx, import, weighting);
}

/* By training.variable_loss_scaling and training.pressure_level_scaler. The second may be NULL. */
static double fixed_weight(tl_ctx *ctx, const json_t *weights, const json_t *levels, const char *name)
{
    int level;
    tl_split_level(name, &level);
    const char *parameter = tl_format(ctx, "%.*s", (int)strcspn(name, "_"), name);
    double weight = level < 0 ? number_named(tl_json_at(weights, "sfc"), name, NAN)
                              : number_named(tl_json_at(weights, "pl"), parameter, NAN);
    if (level >= 0 && levels)
        weight *= level_factor(levels, "minimum", level);
    return isnan(weight) ? tl_json_number(weights, "default", 1) : weight;
}

/* The weights as Anemoi gave them before it had scalers, in early 2025. Every loss had the points' weights.
 */
static void read_fixed_scaling(tl_ctx *ctx, const tl_import *import, const json_t *used,
                               tl_scaled_variables variables, tl_scaling *scaling)
{
    const json_t *training = tl_json_at(import->config, "training");
    tl_rules_check(ctx, import, "training", training, fixed_rules, TL_BEARS_ON_TRAINING);
    for (size_t i = 0; i < json_array_size(used); i++)
        tl_rule_check(ctx, import, "training.training_loss.scalars", json_array_get(used, i),
                      &(tl_rule){"", TL_ONLY("variable loss_weights_mask limited_area_mask")},
                      TL_BEARS_ON_TRAINING);

    const json_t *weights = tl_json_at(training, "variable_loss_scaling"),
                 *levels = tl_json_at(training, "pressure_level_scaler");
    if (isnan(level_factor(levels, "minimum", 0))) {
        tl_loss_parts_refuse(ctx, import, "training.pressure_level_scaler", "missing");
        levels = NULL;
    }
    for (size_t i = 0; tl_json_has(used, "variable") && i < variables.count; i++)
        scaling->weights[i] = fixed_weight(ctx, weights, levels, variables.items[i].name);

    /* That mask is all ones unless the mesh is stretched. */
    const char *mesh = tl_import_class(tl_json_at(import->config, "graph.nodes.hidden.node_builder"));
    if (tl_json_has(used, "limited_area_mask") && tl_equal(mesh, "StretchedTriNodes"))
        scaling->points = TL_REGION_POINTS;
    scaling->masks_imputed = tl_json_has(used, "loss_weights_mask");
    scaling->nodes = training;
}

static void weigh_fixed_points(tl_ctx *ctx, const tl_import *import)
{
    /* Up to anemoi-training 0.3.1 the model's section names the attribute. */
    const json_t *nodes = tl_json_at(import->config, "training.node_loss_weights");
    const char *attribute = nodes ? tl_json_string(nodes, "node_attribute", NULL)
                                  : tl_json_string(import->config, "model.node_loss_weight", NULL);
    if (!attribute)
        tl_loss_parts_refuse(ctx, import, "training.node_loss_weights", "missing");
    weigh_points(ctx, import, nodes, "target_nodes", attribute ? attribute : "area_weight",
                 "scaled_attribute");
}

tl_import_identity tl_import_identify(tl_ctx *ctx, const json_t *metadata, const char *name)
{
    const json_t *entry = json_object_get(metadata, name), *mars = tl_json_at(entry, "mars");
    tl_import_identity id = {.name = name,
                             .param = tl_json_string(mars, "param", name),
                             .level = tl_json_int(mars, "levelist", -1),
                             .levtype = tl_json_string(mars, "levtype", NULL)};
    id.stated_param = id.param;
    if (tl_json_has(tl_json_at(mars, "levtype"), "sfc") != (id.level < 0))
        id.param = tl_format(ctx, "%.*s", tl_split_level(name, &id.level), name);
    if (!entry)
        id.stated_param = id.param;
    return id;
}

/* Whether the group asks nothing under the key, or what the variable's levtype says. Without a levtype,
 * Anemoi's answer is neither true nor false. */
static bool fits_levtype(const json_t *group, const char *key, const char *levtype, tl_import_identity id)
{
    const json_t *asked = tl_json_at(group, key);
    if (!asked)
        return true;
    if (!id.levtype)
        return false;

    const json_t *answer = json_boolean(tl_equal(id.levtype, levtype));
    for (size_t i = 0; i < json_array_size(asked); i++)
        if (json_equal(json_array_get(asked, i), answer))
            return true;
    return json_equal(asked, answer);
}

static bool is_in_group(const json_t *group, tl_import_identity id)
{
    if (!json_is_object(group))
        return tl_json_has(group, id.param);

    const json_t *params = tl_json_at(group, "param"), *names = tl_json_at(group, "name");
    return (!params || tl_json_has(params, id.stated_param)) && (!names || tl_json_has(names, id.name)) &&
           fits_levtype(group, "is_pressure_level", "pl", id) &&
           fits_levtype(group, "is_model_level", "ml", id) &&
           fits_levtype(group, "is_surface_level", "sfc", id);
}

/* anemoi-training 0.5 trusts any metadata, takes the last group that has a variable, and ignores the default
 * of a GeneralVariableLossScaler. */
typedef enum { OF_0_5, FROM_0_6 } convention;

static const char *group_of(const tl_import *import, tl_import_identity id, convention rules)
{
    const json_t *groups = tl_import_setting(import, import->config, "training.variable_groups");
    const char *name, *found = NULL;
    json_t *group;
    json_object_foreach ((json_t *)groups, name, group)
        if (!tl_equal(name, "default") && is_in_group(group, id) && (!found || rules == OF_0_5))
            found = name;
    return found ? found : tl_json_string(groups, "default", "");
}

static double variable_factor(tl_ctx *ctx, const tl_import *import, const json_t *scaler,
                              const json_t *metadata, const char *name, convention rules)
{
    const json_t *mars = tl_json_at(json_object_get(metadata, name), "mars");
    tl_import_identity id = tl_import_identify(ctx, metadata, name);
    if (rules == OF_0_5 && tl_json_string(mars, "param", NULL)) {
        id.param = tl_json_string(mars, "param", NULL);
        id.level = tl_json_int(mars, "levelist", -1);
    } else if (rules == OF_0_5) {
        id.param = tl_format(ctx, "%.*s", tl_split_level(name, &id.level), name);
    }

    const json_t *weights = tl_json_at(scaler, "weights");
    if (tl_equal(tl_import_class(scaler), "GeneralVariableLossScaler"))
        return number_named(weights, id.param, rules == OF_0_5 ? 1 : tl_json_number(weights, "default", 1));

    if (tl_equal(tl_import_class(scaler), "VariableMaskingLossScaler"))
        return tl_json_has(tl_json_at(scaler, "variables"), id.param) ==
                       json_is_true(tl_json_at(scaler, "invert"))
                   ? 1
                   : 0;

    double factor = level_factor(scaler, "y_intercept", id.level);
    bool scaled = !isnan(factor) && id.level >= 0 &&
                  tl_equal(group_of(import, id, rules), tl_json_string(scaler, "group", ""));
    return scaled ? factor : 1;
}

/* What a scaler's norm divides its values by. */
static double divisor(const json_t *scaler, double sum, double count)
{
    if (!tl_json_string(scaler, "norm", NULL))
        return 1;
    return tl_json_has(tl_json_at(scaler, "norm"), "unit-mean") ? sum / count : sum;
}

static void scale_variables(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *scaler,
                            tl_scaled_variables variables, double *weights)
{
    /* The section "system" came with anemoi-training 0.8. */
    int release = tl_import_release(import, "anemoi.training");
    bool may_be_0_5 = release == 0 && !tl_json_at(import->config, "system");

    double sum = 0, outputs = 0;
    for (size_t i = 0; i < variables.count; i++) {
        const tl_variable *v = &variables.items[i];
        tl_scope scope = tl_scope_open(ctx);
        double old = variable_factor(ctx, import, scaler, variables.metadata, v->name, OF_0_5),
               new = variable_factor(ctx, import, scaler, variables.metadata, v->name, FROM_0_6);
        if (may_be_0_5 && old != new && v->role != TL_FORCING)
            tl_loss_parts_refuse(
                ctx, import, path,
                tl_format(ctx, "%g for %s in anemoi-training 0.5 and %g later, and it states no release", old,
                          v->name, new));
        double factor = release == 5 ? old : new;
        weights[i] *= factor;
        sum += v->role != TL_FORCING ? factor : 0;
        outputs += v->role != TL_FORCING;
        tl_scope_close(ctx, scope);
    }

    /* With targets, Anemoi's vector has further entries, which it leaves undefined. */
    if (tl_json_at(scaler, "norm") && outputs > 0 && (import->model->loss.targets.count > 0 || !(sum > 0)))
        tl_loss_parts_refuse(ctx, import, tl_format(ctx, "%s.norm", path),
                             "set, with data.target or without any weight");
    for (size_t i = 0; sum > 0 && i < variables.count; i++)
        weights[i] /= divisor(scaler, sum, outputs);
}

/* Anemoi builds every scaler, used or not, and one that reweights does so in the graph. The graph then lacks
 * the weights that the loss had, unless the loss overwrites those of the same mask itself. */
static void check_other_reweighting(tl_ctx *ctx, const tl_import *import, const json_t *all,
                                    const json_t *nodes)
{
    static const char attribute[] = "nodes_attribute_name", mask[] = "scaling_mask_attribute_name";
    const char *name;
    json_t *other;
    json_object_foreach ((json_t *)all, name, other)
        if (tl_after(tl_import_class(other), "Reweighted") && nodes &&
            json_equal(tl_json_at(other, attribute), tl_json_at(nodes, attribute)) &&
            !(tl_after(tl_import_class(nodes), "Reweighted") &&
              json_equal(tl_json_at(other, mask), tl_json_at(nodes, mask))))
            tl_loss_parts_refuse(ctx, import, tl_format(ctx, "training.scalers.%s", name),
                                 "a scaler that has overwritten the loss's weights in the graph");
}

/* The points that a scaler without a norm leaves in the loss, or TL_POINT_CHOICES if it is no such mask. A
 * config on its own shows only the mask's name. */
static tl_loss_points points_of_mask(tl_ctx *ctx, const tl_import *import, const json_t *scaler)
{
    const char *name = tl_json_string(scaler, "nodes_attribute_name", "");
    bool inverse = json_is_true(tl_json_at(scaler, "inverse"));
    if (!import->data_attributes && strstr(name, "cutout"))
        return inverse ? TL_OUTSIDE_POINTS : TL_REGION_POINTS;
    const tl_graph *graph = import->checkpoint->graphs;
    const tl_py *stated = tl_py_get(import->data_attributes, name);
    const tl_stored_tensor *stored = stated ? tl_torch_tensor(ctx, import->file, stated, name) : NULL;
    const float *values =
        tl_ok(ctx) && stored && stored->count == graph->points.count ? tl_stored_floats(ctx, stored) : NULL;
    if (!values || !tl_ok(ctx))
        return TL_POINT_CHOICES;

    bool fits[TL_EQUAL_POINTS] = {true, true, true};
    for (size_t point = 0; point < graph->points.count; point++) {
        if (graph->output_mask && !graph->output_mask[point])
            continue;
        float value = inverse ? 1 - values[point] : values[point],
              in_region = point < graph->n_regional ? 1.0F : 0.0F;
        fits[TL_ALL_POINTS] &= value == 1;
        fits[TL_REGION_POINTS] &= value == in_region;
        fits[TL_OUTSIDE_POINTS] &= value == 1 - in_region;
    }
    for (tl_loss_points points = 0; points < TL_EQUAL_POINTS; points++)
        if (fits[points])
            return points;
    return TL_POINT_CHOICES;
}

static void read_node_scaler(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *scaler,
                             tl_scaling *scaling)
{
    const char *class = tl_import_class(scaler);
    bool may_be_mask = tl_equal(class, "GraphNodeAttributeScaler") && !tl_json_at(scaler, "norm") &&
                       scaling->points == TL_ALL_POINTS;
    tl_loss_points points = may_be_mask ? points_of_mask(ctx, import, scaler) : TL_POINT_CHOICES;
    bool is_mask = points != TL_POINT_CHOICES;
    tl_rule_check(ctx, import, path, scaler,
                  &(tl_rule){"", TL_ONLY(class), is_mask ? mask_rules : node_rules}, TL_BEARS_ON_TRAINING);

    scaling->node_scaler = path;
    if (is_mask)
        scaling->points = points;
    else if (scaling->nodes)
        tl_loss_parts_refuse(ctx, import, path, "a second scaler of the points");
    else
        scaling->nodes = scaler;
}

/* The one value that a scaler of the wavenumbers has, or a scaler of the times for a single output time. */
static double uniform_factor(const json_t *scaler)
{
    if (tl_equal(tl_import_class(scaler), "SpectralDimensionScaler")) {
        double modes = tl_json_number(scaler, "n_spectral_modes", NAN),
               count = tl_json_number(scaler, "spectral_dims", modes);
        return 1 / modes / divisor(scaler, count / modes, count);
    }

    const json_t *weights = tl_json_at(scaler, "weights");
    if (TL_MAX(json_array_size(weights), json_array_size(tl_json_at(scaler, "output_lead_times"))) > 1)
        return NAN;
    return weights && !tl_json_at(scaler, "norm") ? json_number_value(json_array_get(weights, 0)) : 1;
}

static void read_scaler(tl_ctx *ctx, const tl_import *import, const json_t *name,
                        tl_scaled_variables variables, tl_scaling *scaling)
{
    const json_t *all = tl_import_setting(import, import->config, "training.scalers"),
                 *scaler = json_object_get(all, json_string_value(name));
    const char *path =
        tl_format(ctx, "training.scalers.%s", json_is_string(name) ? json_string_value(name) : "?");
    const char *class = tl_import_class(scaler);
    const tl_rule *rule = tl_rule_for(scaler_classes, class);
    if (!rule) {
        tl_loss_parts_refuse(ctx, import, path, *class ? class : "missing");
        return;
    }
    if (tl_among(class, NODE_SCALERS)) {
        read_node_scaler(ctx, import, path, scaler, scaling);
        return;
    }

    tl_rule_check(ctx, import, path, scaler, &(tl_rule){"", TL_ONLY(class), rule->inner},
                  TL_BEARS_ON_TRAINING);
    scaling->is_general |= tl_among(class, "GeneralVariableLossScaler VariableMaskingLossScaler");
    scaling->masks_imputed |= tl_equal(class, "NaNMaskScaler");
    scaling->tendency_power +=
        tl_equal(class, "StdevTendencyScaler") + 2 * tl_equal(class, "VarTendencyScaler");
    if (tl_among(class, VARIABLE_SCALERS))
        scale_variables(ctx, import, path, scaler, variables, scaling->weights);

    double factor = tl_among(class, "SpectralDimensionScaler TimeStepScaler LeadTimeDecayScaler")
                        ? uniform_factor(scaler)
                        : 1;
    if (isfinite(factor) && factor > 0)
        scaling->factor *= factor;
    else
        tl_loss_parts_refuse(ctx, import, path, "not one positive number");
}

tl_scaling tl_scalers_read(tl_ctx *ctx, const tl_import *import, const tl_anemoi_part *part,
                           tl_scaled_variables variables)
{
    tl_scaling scaling = {.weights = TL_NEW(ctx, double, variables.count), .factor = 1};
    for (size_t i = 0; i < variables.count; i++)
        scaling.weights[i] = 1;
    if (!tl_json_at(import->config, "training.scalers")) {
        read_fixed_scaling(ctx, import, part->scalers, variables, &scaling);
        return scaling;
    }

    tl_rules_check(ctx, import, "training.variable_groups",
                   tl_import_setting(import, import->config, "training.variable_groups"),
                   (tl_rule[]){{"*", TL_ANY, group_rules}, {0}}, TL_BEARS_ON_TRAINING);
    for (size_t i = 0; i < json_array_size(part->scalers); i++)
        read_scaler(ctx, import, json_array_get(part->scalers, i), variables, &scaling);
    return scaling;
}

void tl_scalers_weigh_points(tl_ctx *ctx, const tl_import *import, const json_t *nodes)
{
    if (!tl_json_at(import->config, "training.scalers")) {
        weigh_fixed_points(ctx, import);
        return;
    }

    check_other_reweighting(ctx, import, tl_import_setting(import, import->config, "training.scalers"),
                            nodes);
    if (nodes && !tl_json_at(nodes, "norm"))
        tl_loss_parts_refuse(ctx, import, "loss", "not weighted by areas that sum to 1");
    weigh_points(ctx, import, nodes, "nodes_name",
                 tl_json_string(nodes, "nodes_attribute_name", "area_weight"), "scaling_mask_attribute_name");
}

/* Whether the object has the key, even with the value None. */
static bool states(const tl_py *object, const char *key)
{
    const tl_py *fields = tl_py_fields(object);
    for (size_t i = 0; i < tl_py_pairs(object); i++)
        if (tl_equal(tl_py_text(fields->items[2 * i], ""), key))
            return true;
    return false;
}

bool tl_scalers_read_tendencies(tl_ctx *ctx, const tl_import *import, tl_scaled_variables variables)
{
    const tl_py *root = import->file ? tl_torch_root(import->file) : NULL;
    const tl_py *holder = tl_py_get(root, "hyper_parameters") ? tl_py_get(root, "hyper_parameters") : root;
    if (!states(holder, "statistics_tendencies"))
        return true;

    /* Later releases have the statistics by dataset, and then by lead time. */
    tl_import changes = *import;
    changes.statistics = tl_py_get(holder, "statistics_tendencies");
    for (int depth = 0;
         depth < 2 && tl_py_pairs(changes.statistics) > 0 && !tl_py_get(changes.statistics, "stdev"); depth++)
        changes.statistics = tl_py_fields(changes.statistics)->items[1];
    if (!tl_py_get(changes.statistics, "stdev"))
        return false;

    for (tl_variable *v = variables.items; v < variables.items + variables.count; v++) {
        tl_scope scope = tl_scope_open(ctx);
        double ratio = tl_import_statistic(ctx, import, "stdev", v->name) /
                       tl_import_statistic(ctx, &changes, "stdev", v->name);
        if (v->role == TL_PROGNOSTIC && isfinite(ratio) && ratio > 0)
            v->tendency_ratio = ratio;
        tl_scope_close(ctx, scope);
    }
    return true;
}
