/* Anemoi has one weight for each parameter, times factors for groups of levels. A variable is in one group
 * for all parts of the loss, so a group stands for a factor in each of them. */
#include "export/scalers.h"

#include "base/text.h"
#include "checkpoint/anemoi/import.h"
#include "recipe/table.h"

/* Parts that give all outputs the same weights are one set, and share their scalers. */
typedef struct {
    tl_import_identity id;
    double weights[TL_MAX_LOSS_PARTS]; /* [set] */
    bool listed; /* the dataset's variables_metadata has it, without which no group can name it */
} output;

typedef struct {
    output *outputs, *end;
    int n_sets;
    json_t *names[TL_MAX_LOSS_PARTS]; /* [set]: those of its scalers, of which the general one is the first */
    json_t *groups, *scalers;
} weighing;

static bool is_near(double a, double b)
{
    return fabs(a - b) <= 1e-6 * fabs(b);
}

static void add_scaler(tl_ctx *ctx, const weighing *w, int set, const char *name, json_t *scaler)
{
    const char *own = set == 0 ? name : tl_format(ctx, "%s_of_set_%d", name, set + 1);
    json_object_set(w->scalers, own, scaler);
    json_array_append_new(w->names[set], json_string(own));
}

/* Puts the variable into the group for these factors, which it makes if need be. */
static void add_to_group(tl_ctx *ctx, const weighing *w, const double *factors, const char *name)
{
    char *group = tl_format(ctx, "times_%.9g", factors[0]);
    for (int set = 1; set < w->n_sets; set++)
        group = tl_format(ctx, "%s_or_%.9g", group, factors[set]);
    for (char *dot = strchr(group, '.'); dot; dot = strchr(dot, '.'))
        *dot = '_';

    if (!json_object_get(w->groups, group)) {
        json_object_set(w->groups, group, tl_template(ctx, "{'name': []}"));
        for (int set = 0; set < w->n_sets; set++)
            if (factors[set] != 1)
                add_scaler(
                    ctx, w, set, group,
                    tl_template(
                        ctx,
                        "{'_target_': '" TL_SCALERS
                        "LinearVariableLevelScaler', 'group': '%s', 'slope': 0.0, 'y_intercept': %.9e}",
                        group, factors[set]));
    }
    json_array_append_new(json_object_get(json_object_get(w->groups, group), "name"), json_string(name));
}

/* Whether all outputs with the first one's parameter are weighted by their levels as usual, in every set. */
static bool goes_by_level(const weighing *w, const output *first)
{
    for (const output *o = first; o < w->end; o++) {
        double relative = tl_setting_level_weight(o->id.level) / tl_setting_level_weight(first->id.level);
        for (int set = 0; tl_equal(o->id.param, first->id.param) && set < w->n_sets; set++)
            if (o->id.level < 0 || !is_near(o->weights[set], first->weights[set] * relative))
                return false;
    }
    return true;
}

/* The weight that the first output's parameter has at the surface, or else its largest. */
static double weight_of_parameter(const weighing *w, const output *first, int set)
{
    double largest = 0;
    for (const output *o = first; o < w->end; o++) {
        if (tl_equal(o->id.param, first->id.param) && o->id.level < 0)
            return o->weights[set];
        if (tl_equal(o->id.param, first->id.param))
            largest = fmax(largest, o->weights[set]);
    }
    return largest;
}

/* States the weights of all outputs that have the first one's parameter. Returns the name of one whose weight
 * cannot be stated, or NULL. */
static const char *weigh_parameter(tl_ctx *ctx, const weighing *w, const output *first)
{
    bool by_level = goes_by_level(w, first);
    double weights[TL_MAX_LOSS_PARTS] = {0};
    for (int set = 0; set < w->n_sets; set++) {
        weights[set] = by_level ? first->weights[set] / tl_setting_level_weight(first->id.level)
                                : weight_of_parameter(w, first, set);
        const json_t *general =
            json_object_get(w->scalers, json_string_value(json_array_get(w->names[set], 0)));
        json_object_set_new(tl_json_at(general, "weights"), first->id.param, json_real(weights[set]));
    }
    if (by_level) {
        json_array_append_new(json_object_get(w->groups, "pl"), json_string(first->id.param));
        return NULL;
    }

    for (const output *o = first; o < w->end; o++) {
        if (!tl_equal(o->id.param, first->id.param))
            continue;
        double factors[TL_MAX_LOSS_PARTS] = {0};
        bool differs = false;
        for (int set = 0; set < w->n_sets; set++) {
            factors[set] = is_near(o->weights[set], weights[set]) ? 1 : o->weights[set] / weights[set];
            differs |= factors[set] != 1;
            if (factors[set] != 1 && (o->id.level < 0 || weights[set] == 0))
                return o->id.name;
        }
        if (differs)
            add_to_group(ctx, w, factors, o->id.name);
    }
    return NULL;
}

/* After a swap of names, an output is named like another's parameter. Anemoi refuses a weight under such a
 * name, so that parameter must do with the default. */
static void leave_out_swapped(tl_ctx *ctx, const tl_exporter *e, const weighing *w)
{
    for (const output *o = w->outputs; o < w->end; o++) {
        for (int set = 0; set < w->n_sets && !tl_equal(o->id.name, o->id.param); set++) {
            const json_t *general =
                json_object_get(w->scalers, json_string_value(json_array_get(w->names[set], 0)));
            const json_t *weight = json_object_get(tl_json_at(general, "weights"), o->id.name);
            tl_check(ctx, !e->training || !weight || is_near(json_number_value(weight), 1),
                     "Anemoi cannot weigh the parameter %s, since a renamed variable has that name; set its "
                     "weight "
                     "to 1 under loss.weights",
                     o->id.name);
            json_object_del(tl_json_at(general, "weights"), o->id.name);
        }
    }
}

/* anemoi-training goes by the first dataset's own metadata, not by the checkpoint's. */
static output output_of(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v)
{
    const tl_part *parts = e->domain->layout.grid->parts;
    const tl_dataset *dataset = parts[parts[TL_REGION].dataset ? TL_REGION : TL_GLOBE].dataset;
    const tl_field *field = tl_export_field(e, v);
    const json_t *stated =
        field ? json_object_get(tl_json_at(dataset->attributes, "variables_metadata"), field->name) : NULL;
    return (output){.id = tl_import_identify(ctx, e->variables_metadata, v->name), .listed = stated != NULL};
}

/* Returns the set of these weights, which are by output of the model. It adds the set if it is new. */
static int set_of(tl_ctx *ctx, weighing *w, const tl_exporter *e, const double *weights)
{
    const tl_variable *outputs = e->config->variables.items + e->config->variables.n_forcings;
    output *o = w->outputs;
    for (size_t i = 0; i < e->count; i++)
        if (tl_export_vector_has(TL_OUTPUT_VECTOR, e->variables[i]->role))
            (o++)->weights[w->n_sets] = weights[e->variables[i] - outputs];

    for (int set = 0; set < w->n_sets; set++) {
        bool is_same = true;
        for (o = w->outputs; o < w->end; o++)
            is_same &= o->weights[set] == o->weights[w->n_sets];
        if (is_same)
            return set;
    }

    int set = w->n_sets++;
    w->names[set] = tl_json_own(ctx, json_array());
    add_scaler(ctx, w, set, "general_variable",
               tl_template(ctx, "{'_target_': '" TL_SCALERS
                                "GeneralVariableLossScaler', 'weights': {'default': 1.0}}"));
    json_array_append_new(w->names[set], json_string("pressure_level"));
    return set;
}

static bool has_named_groups(const json_t *groups)
{
    return json_object_size(groups) > 2;
}

bool tl_export_scalers(tl_ctx *ctx, const tl_exporter *e, tl_variable_scalers *scalers)
{
    weighing w = {.outputs = TL_NEW(ctx, output, e->count),
                  .groups = tl_template(ctx, "{'default': 'sfc', 'pl': []}"),
                  .scalers = tl_template(
                      ctx, "{'pressure_level': {'_target_': '" TL_SCALERS
                           "ReluVariableLevelScaler', 'group': 'pl', 'y_intercept': 0.2, 'slope': 0.001}}")};
    w.end = w.outputs;
    for (size_t i = 0; i < e->count; i++)
        if (tl_export_vector_has(TL_OUTPUT_VECTOR, e->variables[i]->role))
            *w.end++ = output_of(ctx, e, e->variables[i]);

    *scalers = (tl_variable_scalers){.groups = w.groups, .scalers = w.scalers};
    for (int i = 0; i < e->loss.n_parts; i++) {
        int set = set_of(ctx, &w, e, e->loss.parts[i].weights);
        scalers->of_part[i] = w.names[set];
    }

    const char *unstated = NULL;
    json_t *done = tl_json_own(ctx, json_object());
    for (const output *o = w.outputs; !unstated && o < w.end; o++) {
        if (!json_object_get(done, o->id.param))
            unstated = weigh_parameter(ctx, &w, o);
        json_object_set_new(done, o->id.param, json_true());
    }

    leave_out_swapped(ctx, e, &w);
    tl_check(ctx, !e->training || !unstated,
             "Anemoi cannot give %s another loss weight than its parameter has at the surface; set both "
             "under loss.weights",
             unstated);
    for (const output *o = w.outputs; e->training && has_named_groups(w.groups) && o < w.end; o++)
        tl_check(ctx, o->listed,
                 "Anemoi can weigh levels one by one only if variables_metadata lists every output, and the "
                 "dataset's lacks %s; add it there, or give whole parameters under loss.weights%s",
                 o->id.name, e->loss.is_elaborate ? " and set loss.tendency=none" : "");
    return !unstated;
}
