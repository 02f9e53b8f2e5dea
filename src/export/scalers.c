/* The weights of the loss as Anemoi's scalers. Anemoi has one weight for each parameter, times factors for
 * groups of levels. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"
#include "export/parts.h"
#include "recipe/table.h"

#define SCALERS "anemoi.training.losses.scalers."

typedef struct {
    tl_import_identity id;
    double weight;
    bool listed; /* the dataset's variables_metadata has it, without which no group can name it */
} output;

static bool is_near(double a, double b)
{
    return fabs(a - b) <= 1e-6 * fabs(b);
}

/* Names the group for a factor, and makes it if need be. */
static void add_to_group(tl_ctx *ctx, json_t *groups, json_t *scalers, double factor, const char *name)
{
    char *group = tl_format(ctx, "times_%.9g", factor);
    for (char *dot = strchr(group, '.'); dot; dot = strchr(dot, '.'))
        *dot = '_';

    if (!json_object_get(groups, group)) {
        json_object_set(groups, group, tl_template(ctx, "{'name': []}"));
        json_object_set(
            scalers, group,
            tl_template(ctx,
                        "{'_target_': '" SCALERS
                        "LinearVariableLevelScaler', 'group': '%s', 'slope': 0.0, 'y_intercept': %.9e}",
                        group, factor));
    }
    json_array_append_new(json_object_get(json_object_get(groups, group), "name"), json_string(name));
}

/* States the weights of all outputs that have the first one's parameter. Returns the name of one whose weight
 * cannot be stated, or NULL. */
static const char *weigh_parameter(tl_ctx *ctx, const output *first, const output *end, json_t *groups,
                                   json_t *scalers)
{
    double usual = first->weight / tl_setting_level_weight(first->id.level), largest = 0, surface = NAN;
    bool by_level = true;
    for (const output *o = first; o < end; o++) {
        if (!tl_equal(o->id.param, first->id.param))
            continue;
        by_level &= o->id.level >= 0 && is_near(o->weight, usual * tl_setting_level_weight(o->id.level));
        largest = fmax(largest, o->weight);
        surface = o->id.level < 0 ? o->weight : surface;
    }

    double weight = isnan(surface) ? largest : surface;
    if (by_level)
        weight = usual;
    json_object_set_new(tl_json_at(scalers, "general_variable.weights"), first->id.param, json_real(weight));
    if (by_level)
        json_array_append_new(json_object_get(groups, "pl"), json_string(first->id.param));
    for (const output *o = first; !by_level && o < end; o++) {
        if (!tl_equal(o->id.param, first->id.param) || is_near(o->weight, weight))
            continue;
        if (o->id.level < 0 || weight == 0)
            return o->id.name;
        add_to_group(ctx, groups, scalers, o->weight / weight, o->id.name);
    }
    return NULL;
}

/* anemoi-training goes by the first dataset's own metadata, not by the checkpoint's. */
static output output_of(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v)
{
    const tl_part *parts = e->domain->layout.grid->parts;
    const tl_dataset *dataset = parts[parts[TL_REGION].dataset ? TL_REGION : TL_GLOBE].dataset;
    const tl_field *field = tl_export_field(e, v);
    const json_t *stated =
        field ? json_object_get(tl_json_at(dataset->attributes, "variables_metadata"), field->name) : NULL;
    return (output){tl_import_identify(ctx, e->variables_metadata, v->name), v->loss_weight, stated != NULL};
}

static bool has_named_groups(const json_t *groups)
{
    return json_object_size(groups) > 2;
}

static json_t *usual_scalers(tl_ctx *ctx, const tl_exporter *e)
{
    json_t *scalers = tl_template(
        ctx, "{'general_variable': {'_target_': '" SCALERS
             "GeneralVariableLossScaler', 'weights': {'default': 1.0}}, "
             "'pressure_level': {'_target_': '" SCALERS
             "ReluVariableLevelScaler', 'group': 'pl', 'y_intercept': 0.2, 'slope': 0.001}, "
             "'node_weights': {'_target_': '" SCALERS
             "GraphNodeAttributeScaler', 'nodes_attribute_name': 'area_weight', 'norm': 'unit-sum'}, "
             "'time_steps': {'_target_': '" SCALERS "UniformTimeStepScaler'}}");
    if (!e->config->fill_targets || !tl_json_at(e->anemoi_config, "data.datasets.data.processors.imputer"))
        json_object_set(scalers, "nan_mask_weights",
                        tl_template(ctx, "{'_target_': '" SCALERS "NaNMaskScaler'}"));
    return scalers;
}

/* Returns whether Anemoi's scalers can state every output's weight. An export for training fails otherwise.
 */
static bool weigh_outputs(tl_ctx *ctx, const tl_exporter *e, json_t *groups, json_t *scalers)
{
    output *outputs = TL_NEW(ctx, output, e->count), *end = outputs;
    for (size_t i = 0; i < e->count; i++)
        if (e->variables[i]->role != TL_FORCING)
            *end++ = output_of(ctx, e, e->variables[i]);

    const char *unstated = NULL;
    json_t *done = tl_json_own(ctx, json_object());
    for (const output *o = outputs; !unstated && o < end; o++) {
        if (!json_object_get(done, o->id.param))
            unstated = weigh_parameter(ctx, o, end, groups, scalers);
        json_object_set_new(done, o->id.param, json_true());
    }

    tl_check(ctx, !e->training || !unstated,
             "Anemoi cannot give %s another loss weight than its parameter has at the surface; set both "
             "under loss.weights",
             unstated);
    for (const output *o = outputs; e->training && has_named_groups(groups) && o < end; o++)
        tl_check(ctx, o->listed,
                 "Anemoi can weigh levels one by one only if variables_metadata lists every output, and the "
                 "dataset's lacks %s; add it there, or give whole parameters under loss.weights",
                 o->id.name);
    return !unstated;
}

static json_t *loss_config(tl_ctx *ctx, tl_loss_config loss, const json_t *scalers)
{
    json_t *settings = tl_template(ctx, "{'_target_': '%s', 'scalers': [], 'ignore_nans': true}",
                                   loss.kind->kind.anemoi_class);
    if (loss.kind->parameter.key)
        json_object_set_new(settings, tl_last_part(loss.kind->parameter.key), json_real(loss.parameter));

    const char *name;
    json_t *scaler;
    json_object_foreach ((json_t *)scalers, name, scaler)
        json_array_append_new(json_object_get(settings, "scalers"), json_string(name));
    return settings;
}

void tl_export_loss(tl_ctx *ctx, const tl_exporter *e, json_t *training)
{
    json_t *groups = tl_template(ctx, "{'default': 'sfc', 'pl': []}"), *scalers = usual_scalers(ctx, e);
    bool has_weights = weigh_outputs(ctx, e, groups, scalers);
    tl_json_put(training, "variable_groups.datasets." TL_DATA, json_incref(groups));
    tl_json_put(training, "scalers.datasets." TL_DATA, json_incref(scalers));

    const tl_kind *function = &e->loss.kind->kind;
    tl_check(ctx, !e->training || function->anemoi_class,
             "Anemoi lacks the loss %s; choose another with loss.function", function->name);

    /* An inference checkpoint rather states no loss than a wrong one. */
    if (has_weights && function->anemoi_class && !e->cannot_train)
        tl_json_put(training, "training_loss.datasets." TL_DATA,
                    json_incref(loss_config(ctx, e->loss, scalers)));
}
