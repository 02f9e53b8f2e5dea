/* The weights of Anemoi's loss. What tlkit cannot reproduce of it stops training, but not forecasts. */
#include "base/text.h"
#include "checkpoint/anemoi.h"

enum { MAX_SCALERS = 64 };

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

/* Before Anemoi had scalers, in early 2025. */
static void read_fixed_scaling(tl_ctx *ctx, const tl_import *import, const json_t *loss,
                               tl_variable *variables, size_t count)
{
    const json_t *training = tl_json_at(import->config, "training"),
                 *weights = tl_json_at(training, "variable_loss_scaling");
    const json_t *levels = tl_json_at(training, "pressure_level_scaler"),
                 *nodes = tl_json_at(training, "node_loss_weights");
    if (isnan(level_factor(levels, "minimum", 0))) {
        cannot(ctx, import, "training.pressure_level_scaler", tl_import_class(levels));
        levels = NULL;
    }
    for (size_t i = 0; tl_json_has(tl_json_at(loss, "scalars"), "variable") && i < count; i++) {
        const char *name = variables[i].name;
        int level;
        tl_split_level(name, &level);
        double weight = level < 0 ? number_named(tl_json_at(weights, "sfc"), name, NAN)
                                  : number_named(tl_json_at(weights, "pl"),
                                                 tl_format(ctx, "%.*s", (int)strcspn(name, "_"), name), NAN) *
                                        (levels ? level_factor(levels, "minimum", level) : 1);
        variables[i].loss_weight = isnan(weight) ? tl_json_number(weights, "default", 1) : weight;
    }
    if (!tl_among(tl_import_class(nodes), "GraphNodeAttribute ReweightedGraphNodeAttribute"))
        cannot(ctx, import, "training.node_loss_weights",
               *tl_import_class(nodes) ? tl_import_class(nodes) : "missing");
    tl_import_point_weights(ctx, import, tl_json_string(nodes, "node_attribute", "area_weight"),
                            tl_json_number(nodes, "weight_frac_of_total", NAN));
}

tl_identity tl_identify(tl_ctx *ctx, const json_t *metadata, const char *name)
{
    const json_t *mars = tl_json_at(json_object_get(metadata, name), "mars");
    tl_identity id = {name, tl_json_string(mars, "param", NULL), tl_json_int(mars, "levelist", -1)};
    if (!id.param || tl_json_has(tl_json_at(mars, "levtype"), "sfc") != (id.level < 0))
        id.param = tl_format(ctx, "%.*s", tl_split_level(name, &id.level), name);
    return id;
}

static const char *group_of(tl_ctx *ctx, const tl_import *import, tl_identity id)
{
    const json_t *groups = tl_import_setting(import, import->config, "training.variable_groups");
    const char *name;
    json_t *group;
    json_object_foreach ((json_t *)groups, name, group) {
        const json_t *params = json_is_object(group) ? tl_json_at(group, "param") : group,
                     *on_levels = tl_json_at(group, "is_pressure_level"), *names = tl_json_at(group, "name");
        if (json_object_size(group) > (size_t)(params != NULL) + (on_levels != NULL) + (names != NULL))
            cannot(ctx, import, "variable group",
                   tl_format(ctx, "%s, which selects by more than name, param and is_pressure_level", name));
        if (!tl_equal(name, "default") && (!params || tl_json_has(params, id.param)) &&
            (!names || tl_json_has(names, id.name)) &&
            (!on_levels || json_is_true(on_levels) == (id.level >= 0)))
            return name;
    }
    return tl_json_string(groups, "default", "");
}

/* NaN if the scaler is not one of variables. */
static double variable_factor(tl_ctx *ctx, const tl_import *import, const json_t *scaler, tl_identity id)
{
    const json_t *weights = tl_json_at(scaler, "weights");
    if (tl_json_at(scaler, "norm"))
        return NAN;
    if (tl_equal(tl_import_class(scaler), "GeneralVariableLossScaler"))
        return number_named(weights, id.param, tl_json_number(weights, "default", 1));
    /* With one output time these are all ones, but for the NaN targets that tlkit leaves out anyway. */
    if (tl_among(tl_import_class(scaler), "NaNMaskScaler UniformTimeStepScaler NoTendencyScaler"))
        return 1;
    double factor = level_factor(scaler, "y_intercept", id.level);
    return isnan(factor) ||
                   (id.level >= 0 && tl_equal(group_of(ctx, import, id), tl_json_string(scaler, "group", "")))
               ? factor
               : 1;
}

static void read_scalers(tl_ctx *ctx, const tl_import *import, const json_t *loss, const json_t *metadata,
                         tl_variable *variables, size_t count)
{
    const json_t *all = tl_import_setting(import, import->config, "training.scalers"),
                 *used = tl_json_at(loss, "scalers"), *nodes = NULL;
    if (json_array_size(used) > MAX_SCALERS)
        cannot(ctx, import, "loss", tl_format(ctx, "scaled by over %d scalers", MAX_SCALERS));
    for (size_t s = 0; s < TL_MIN(json_array_size(used), MAX_SCALERS); s++) {
        const char *name =
            json_is_string(json_array_get(used, s)) ? json_string_value(json_array_get(used, s)) : "?";
        const json_t *scaler = json_object_get(all, name);
        if (!nodes &&
            tl_among(tl_import_class(scaler),
                     "GraphNodeAttributeScaler ReweightedGraphNodeAttributeScaler") &&
            tl_among(tl_json_string(scaler, "norm", "none"), "unit-sum l1") &&
            !json_is_true(tl_json_at(scaler, "inverse"))) {
            nodes = scaler;
            continue;
        }
        for (size_t i = 0; i < count; i++) {
            double factor =
                variable_factor(ctx, import, scaler, tl_identify(ctx, metadata, variables[i].name));
            if (isnan(factor)) {
                cannot(ctx, import, tl_format(ctx, "loss scaler '%s'", name),
                       tl_format(ctx, "%s with norm %s", tl_import_class(scaler),
                                 tl_json_string(scaler, "norm", "none")));
                break;
            }
            variables[i].loss_weight *= factor;
        }
    }
    if (!nodes)
        cannot(ctx, import, "loss", "not weighted by area");
    tl_import_point_weights(ctx, import, tl_json_string(nodes, "nodes_attribute_name", "area_weight"),
                            tl_json_number(nodes, "weight_frac_of_total", NAN));
}

const json_t *tl_import_loss_settings(const tl_import *import)
{
    const json_t *loss = tl_import_setting(import, import->config, "training.training_loss"),
                 *weights = tl_json_at(loss, "weights");
    bool one_scale = tl_equal(tl_import_class(loss), "MultiscaleLossWrapper") &&
                     json_array_size(weights) == 1 && json_number_value(json_array_get(weights, 0)) == 1 &&
                     !tl_json_at(loss, "multiscale_config") &&
                     !json_is_string(json_array_get(tl_json_at(loss, "loss_matrices"), 0));
    return one_scale ? tl_json_at(loss, "per_scale_loss") : loss;
}

double tl_import_alpha(const tl_import *import)
{
    const json_t *loss = tl_import_loss_settings(import);
    return tl_equal(tl_import_class(loss), "CRPS") ? tl_json_number(loss, "alpha", 0.95) : NAN;
}

void tl_import_loss(tl_ctx *ctx, const tl_import *import, const json_t *metadata, tl_variable *variables,
                    size_t count)
{
    const json_t *loss = tl_import_loss_settings(import);
    if (tl_import_is_ensemble(import) ? isnan(tl_import_alpha(import))
                                      : !tl_among(tl_import_class(loss), "MSELoss WeightedMSELoss"))
        cannot(ctx, import, "training.training_loss",
               *tl_import_class(loss) ? tl_import_class(loss) : "missing");
    if (json_is_true(tl_json_at(import->config, "training.loss_gradient_scaling")))
        cannot(ctx, import, "training.loss_gradient_scaling", "on");
    if (tl_json_at(loss, "predicted_variables") || tl_json_at(loss, "target_variables"))
        cannot(ctx, import, "training.training_loss", "limited to predicted_variables");
    for (size_t i = 0; i < count; i++)
        variables[i].loss_weight = 1;
    if (tl_json_at(import->config, "training.scalers"))
        read_scalers(ctx, import, loss, metadata, variables, count);
    else
        read_fixed_scaling(ctx, import, loss, variables, count);
}
