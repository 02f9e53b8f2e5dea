/* Anemoi's loss and its weights. What tlkit cannot reproduce of it stops training, but not forecasts. */
#include "base/text.h"
#include "checkpoint/anemoi/kinds.h"

enum { MAX_SCALERS = 64 };

#define NODE_SCALERS "GraphNodeAttributeScaler ReweightedGraphNodeAttributeScaler"

// clang-format off
static const tl_rule loss_rules[] = {
    {"predicted_variables target_variables", TL_OFF},
    {"scalers scalars", TL_ANY},
    {"backend no_autocast ignore_nans check_variables_compatibility", TL_ANY},
    {0},
};
/* Of a MultiscaleLossWrapper with one scale that is not smoothed. */
static const tl_rule wrapper_rules[] = {
    {"per_scale_loss weights loss_matrices loss_matrices_path", TL_ANY},
    {"keep_batch_sharded autocast sparse_projector_num_chunks ignore_nans check_variables_compatibility", TL_ANY},
    {0},
};

static const tl_rule node_rules[] = {
    {"norm", TL_ONLY("unit-sum l1")},
    {"inverse", TL_OFF},
    {"nodes_name nodes_attribute_name scaling_mask_attribute_name weight_frac_of_total", TL_ANY},
    {0},
};
static const tl_rule variable_rules[] = {{"norm", TL_OFF}, {"weights", TL_ANY}, {0}};
static const tl_rule level_rules[] = {{"norm", TL_OFF}, {"group slope y_intercept", TL_ANY}, {0}};
static const tl_rule neutral_rules[] = {
    {"norm", TL_OFF},
    {"multistep_output", TL_ONLY("1")},
    {"use_processors_tendencies timestep", TL_ANY},
    {0},
};

/* The keys of this table are classes. */
static const tl_rule scaler_classes[] = {
    {NODE_SCALERS, TL_ANY, node_rules},
    {"GeneralVariableLossScaler", TL_ANY, variable_rules},
    {"ReluVariableLevelScaler LinearVariableLevelScaler PolynomialVariableLevelScaler NoVariableLevelScaler",
     TL_ANY, level_rules},
    /* With one output time these are all ones, but for the NaN targets that tlkit leaves out anyway. */
    {"NaNMaskScaler UniformTimeStepScaler NoTendencyScaler", TL_ANY, neutral_rules},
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

static void cannot(tl_ctx *ctx, const tl_import *import, const char *what, const char *name)
{
    tl_import_limit(import, "cannot_train", tl_format(ctx, "its %s is %s", what, name));
}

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
        cannot(ctx, import, tl_format(ctx, "loss's %s", nodes_key), nodes);

    tl_point_weighting weighting = {attribute,
                                    .share = tl_json_number(settings, "weight_frac_of_total", NAN)};
    if (tl_after(tl_import_class(settings), "Reweighted")) {
        weighting.mask = tl_json_string(settings, mask_key, "");
        if (!(weighting.share >= 0 && weighting.share < 1)) {
            cannot(ctx, import, "loss's weight_frac_of_total", "not from 0 to below 1");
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

/* The weights as Anemoi gave them before it had scalers, in early 2025. */
static void read_fixed_scaling(tl_ctx *ctx, const tl_import *import, const json_t *loss,
                               tl_variable *variables, size_t count)
{
    const json_t *training = tl_json_at(import->config, "training"), *used = tl_json_at(loss, "scalars");
    tl_rules_check(ctx, import, "training", training, fixed_rules, TL_BEARS_ON_TRAINING);
    for (size_t i = 0; i < json_array_size(used); i++)
        tl_rule_check(ctx, import, "training.training_loss.scalars", json_array_get(used, i),
                      &(tl_rule){"", TL_ONLY("variable loss_weights_mask")}, TL_BEARS_ON_TRAINING);
    if (!tl_rule_is_empty(tl_json_at(loss, "scalers")))
        cannot(ctx, import, "training.scalers", "missing");

    const json_t *weights = tl_json_at(training, "variable_loss_scaling"),
                 *levels = tl_json_at(training, "pressure_level_scaler");
    if (isnan(level_factor(levels, "minimum", 0))) {
        cannot(ctx, import, "training.pressure_level_scaler", "missing");
        levels = NULL;
    }
    for (size_t i = 0; tl_json_has(used, "variable") && i < count; i++)
        variables[i].loss_weight = fixed_weight(ctx, weights, levels, variables[i].name);

    /* Up to anemoi-training 0.3.1 the model's section names the attribute. */
    const json_t *nodes = tl_json_at(training, "node_loss_weights");
    const char *attribute = nodes ? tl_json_string(nodes, "node_attribute", NULL)
                                  : tl_json_string(import->config, "model.node_loss_weight", NULL);
    if (!attribute)
        cannot(ctx, import, "training.node_loss_weights", "missing");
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

    double factor = level_factor(scaler, "y_intercept", id.level);
    bool scaled = !isnan(factor) && id.level >= 0 &&
                  tl_equal(group_of(import, id, rules), tl_json_string(scaler, "group", ""));
    return scaled ? factor : 1;
}

static void scale_variables(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *scaler,
                            const json_t *metadata, tl_variable *variables, size_t count)
{
    /* The section "system" came with anemoi-training 0.8. */
    int release = tl_import_release(import, "anemoi.training");
    bool may_be_0_5 = release == 0 && !tl_json_at(import->config, "system");

    for (tl_variable *v = variables; v < variables + count; v++) {
        tl_scope scope = tl_scope_open(ctx);
        double old = variable_factor(ctx, import, scaler, metadata, v->name, OF_0_5),
               new = variable_factor(ctx, import, scaler, metadata, v->name, FROM_0_6);
        if (may_be_0_5 && old != new && v->role != TL_FORCING)
            cannot(ctx, import, path,
                   tl_format(ctx, "%g for %s in anemoi-training 0.5 and %g later, and it states no release",
                             old, v->name, new));
        v->loss_weight *= release == 5 ? old : new;
        tl_scope_close(ctx, scope);
    }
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
        if (tl_after(tl_import_class(other), "Reweighted") &&
            json_equal(tl_json_at(other, attribute), tl_json_at(nodes, attribute)) &&
            !(tl_after(tl_import_class(nodes), "Reweighted") &&
              json_equal(tl_json_at(other, mask), tl_json_at(nodes, mask))))
            cannot(ctx, import, tl_format(ctx, "training.scalers.%s", name),
                   "a scaler that has overwritten the loss's weights in the graph");
}

static void read_scalers(tl_ctx *ctx, const tl_import *import, const json_t *loss, const json_t *metadata,
                         tl_variable *variables, size_t count)
{
    const json_t *all = tl_import_setting(import, import->config, "training.scalers"),
                 *used = tl_json_at(loss, "scalers"), *nodes = NULL;
    if (json_array_size(used) > MAX_SCALERS)
        cannot(ctx, import, "loss", tl_format(ctx, "scaled by over %d scalers", MAX_SCALERS));
    tl_rules_check(ctx, import, "training.variable_groups",
                   tl_import_setting(import, import->config, "training.variable_groups"),
                   (tl_rule[]){{"*", TL_ANY, group_rules}, {0}}, TL_BEARS_ON_TRAINING);

    for (size_t s = 0; s < TL_MIN(json_array_size(used), MAX_SCALERS); s++) {
        const json_t *name = json_array_get(used, s), *scaler = json_object_get(all, json_string_value(name));
        const char *path =
            tl_format(ctx, "training.scalers.%s", json_is_string(name) ? json_string_value(name) : "?");
        const char *class = tl_import_class(scaler);
        const tl_rule *rule = tl_rule_for(scaler_classes, class);
        bool of_nodes = tl_among(class, NODE_SCALERS);
        if (!rule || (of_nodes && nodes)) {
            const char *stated = *class ? class : "missing";
            cannot(ctx, import, path, rule ? "a second scaler of the points" : stated);
            continue;
        }

        tl_rule_check(ctx, import, path, scaler, &(tl_rule){"", TL_ONLY(class), rule->inner},
                      TL_BEARS_ON_TRAINING);
        if (of_nodes)
            nodes = scaler;
        else
            scale_variables(ctx, import, path, scaler, metadata, variables, count);
    }

    check_other_reweighting(ctx, import, all, nodes);
    if (!tl_json_at(nodes, "norm"))
        cannot(ctx, import, "loss", "not weighted by areas that sum to 1");
    weigh_points(ctx, import, nodes, "nodes_name",
                 tl_json_string(nodes, "nodes_attribute_name", "area_weight"), "scaling_mask_attribute_name");
}

/* The settings of the loss, out of any wrapper that changes nothing. */
static const json_t *loss_settings(const tl_import *import)
{
    const json_t *loss = tl_import_setting(import, import->config, "training.training_loss"),
                 *weights = tl_json_at(loss, "weights");
    bool one_scale = tl_equal(tl_import_class(loss), "MultiscaleLossWrapper") &&
                     json_array_size(weights) == 1 && json_number_value(json_array_get(weights, 0)) == 1 &&
                     !tl_json_at(loss, "multiscale_config") &&
                     !json_is_string(json_array_get(tl_json_at(loss, "loss_matrices"), 0));
    return one_scale ? tl_json_at(loss, "per_scale_loss") : loss;
}

bool tl_import_masks_loss(const tl_import *import)
{
    const json_t *loss = loss_settings(import);
    const char *name;
    json_t *scaler;
    json_object_foreach ((json_t *)tl_import_setting(import, import->config, "training.scalers"), name,
                         scaler)
        if (tl_equal(tl_import_class(scaler), "NaNMaskScaler") &&
            tl_json_has(tl_json_at(loss, "scalers"), name))
            return true;
    return tl_json_has(tl_json_at(loss, "scalars"), "loss_weights_mask");
}

/* Returns the kind, or NULL if tlkit lacks it for this model. */
static const tl_loss_kind *check_function(tl_ctx *ctx, const tl_import *import, const char *path,
                                          const json_t *loss)
{
    const tl_loss_kind *found = NULL;
    const char *classes = "";
    for (size_t i = 0; i < tl_loss_kinds.count; i++) {
        const tl_loss_kind *kind = (const tl_loss_kind *)tl_loss_kinds.rows[i];
        if (kind->of_ensemble != tl_import_is_ensemble(import))
            continue;
        classes = tl_import_add_classes(ctx, classes, &kind->kind);
        if (tl_import_is_kind(&kind->kind, tl_rule_spelling(ctx, loss)))
            found = kind;
    }

    const tl_rule *rules =
        tl_import_argument_rules(ctx, found ? found->kind.anemoi_arguments : NULL, loss_rules);
    if (found && found->parameter.key)
        rules = tl_import_argument_rules(ctx, tl_last_part(found->parameter.key), rules);
    tl_rule_check(ctx, import, path, loss, &(tl_rule){"", TL_ONLY(classes), rules}, TL_BEARS_ON_TRAINING);
    return found;
}

/* The parameter goes into the recipe, from which every run inherits it. */
static void read_parameter(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *loss,
                           const tl_loss_parameter *parameter)
{
    const char *argument = tl_last_part(parameter->key);
    double value = tl_json_at(loss, argument) ? tl_json_number(loss, argument, NAN) : parameter->initial;
    if (value >= parameter->low && value <= parameter->high)
        json_object_set_new(import->recipe, parameter->key, json_real(value));
    else
        cannot(ctx, import, tl_format(ctx, "%s.%s", path, argument),
               tl_format(ctx, "not a number from %g to %g", parameter->low, parameter->high));
}

static void read_function(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *loss)
{
    import->model->loss.kind = tl_loss_kind_default(tl_import_is_ensemble(import));
    if (tl_rule_is_empty(loss)) {
        cannot(ctx, import, "training.training_loss", "missing");
        return;
    }

    const tl_loss_kind *kind = check_function(ctx, import, path, loss);
    if (!kind)
        return;
    import->model->loss.kind = kind;
    if (kind->parameter.key)
        read_parameter(ctx, import, path, loss, &kind->parameter);

    /* Anemoi takes a loss on whole fields over all samples of a device at once, and tlkit over each. */
    if (kind->of_fields && tl_json_number(import->config, "dataloader.batch_size.training", NAN) != 1)
        cannot(ctx, import, path,
               tl_format(ctx, "%s over a batch of several samples (dataloader.batch_size.training)",
                         tl_import_class(loss)));
}

void tl_import_loss(tl_ctx *ctx, const tl_import *import, const json_t *metadata, tl_variable *variables,
                    size_t count)
{
    const json_t *loss = loss_settings(import),
                 *outer = tl_import_setting(import, import->config, "training.training_loss");
    const char *path = "training.training_loss";
    if (outer != loss) {
        tl_rules_check(ctx, import, path, outer, wrapper_rules, TL_BEARS_ON_TRAINING);
        path = "training.training_loss.per_scale_loss";
    }
    read_function(ctx, import, path, loss);

    for (size_t i = 0; i < count; i++)
        variables[i].loss_weight = 1;
    if (tl_json_at(import->config, "training.scalers"))
        read_scalers(ctx, import, loss, metadata, variables, count);
    else
        read_fixed_scaling(ctx, import, loss, variables, count);
}
