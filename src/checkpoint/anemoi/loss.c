/* Anemoi's loss, as the settings of a recipe. What tlkit cannot reproduce of it stops training, but not
 * forecasts. */
#include "base/text.h"
#include "checkpoint/anemoi/kinds.h"
#include "checkpoint/anemoi/scalers.h"

/* The class of MET Norway's fork, with which Bris was trained. */
#define BRIS_FFT "AFCRPSFFTLoss"
/* The classes of the CRPS up to anemoi-training 0.12. */
#define KERNEL_CRPS "KernelCRPS AlmostFairKernelCRPS"

// clang-format off
static const tl_rule loss_rules[] = {
    {"scalers scalars predicted_variables target_variables", TL_ANY},
    {"backend no_autocast ignore_nans check_variables_compatibility", TL_ANY},
    {0},
};
static const char spectral_arguments[] =
    "transform x_dim y_dim apply_filter subgrid nodes_slice nlat grid truncation use_graphed_rfft coefficient_magnitude";
// clang-format on

typedef struct {
    const tl_anemoi_part *anemoi;
    const char *class;
    const tl_loss_kind *kind; /* NULL if tlkit lacks it for this model */
    tl_scaling scaling;
    const char *key; /* what its keys in the recipe start with */
    double weight;
} part;

typedef struct {
    const tl_import *import;
    tl_scaled_variables variables;
    part parts[TL_MAX_LOSS_PARTS];
    size_t count;
    bool of_ensemble;  /* a sample has several members */
    const part *first; /* the one that loss.function stands for */
} reading;

/* Takes a new reference. */
static void set(tl_ctx *ctx, const reading *r, const part *p, const char *key, json_t *value)
{
    json_object_set_new(r->import->recipe, tl_format(ctx, "%s%s", p->key, key), value);
}

static void refuse(tl_ctx *ctx, const reading *r, const part *p, const char *key, const char *value)
{
    tl_loss_parts_refuse(ctx, r->import, tl_format(ctx, "%s.%s", p->anemoi->path, key), value);
}

/* Functions */

/* Anemoi can train an ensemble model on one member, with a loss for single forecasts. */
static bool trains_ensemble(const tl_import *import, const part *parts, size_t count)
{
    if (!tl_import_is_ensemble(import))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!parts[i].kind || parts[i].kind->of_ensemble)
            return true;
    if (tl_import_layout_of(import).members != 1)
        return true;
    json_object_set_new(import->recipe, "ensemble.members", json_integer(1));
    return false;
}

static const tl_rule *argument_rules(tl_ctx *ctx, const part *p)
{
    if (!p->kind)
        return tl_import_argument_rules(ctx, "*", NULL);
    const tl_rule *rules = tl_import_argument_rules(ctx, p->kind->kind.anemoi_arguments, loss_rules);
    if (tl_equal(p->class, "KernelCRPS"))
        rules = tl_import_argument_rules(ctx, "fair", rules);
    if (p->kind->of_spectra)
        rules = tl_import_argument_rules(ctx, tl_equal(p->class, BRIS_FFT) ? "xdim ydim" : spectral_arguments,
                                         rules);
    return p->kind->parameter.key ? tl_import_argument_rules(ctx, tl_last_part(p->kind->parameter.key), rules)
                                  : rules;
}

/* The first part has to suit the number of members. The others of an ensemble may be for single forecasts. */
static void check_function(tl_ctx *ctx, const reading *r, part *p)
{
    if (tl_rule_is_empty(p->anemoi->settings)) {
        tl_loss_parts_refuse(ctx, r->import, p->anemoi->path, "missing");
        return;
    }

    const char *classes = "";
    for (size_t i = 0; i < tl_loss_kinds.count; i++) {
        const tl_loss_kind *kind = (const tl_loss_kind *)tl_loss_kinds.rows[i];
        if (kind->of_ensemble == r->of_ensemble || (r->of_ensemble && p != r->first))
            classes = tl_import_add_classes(ctx, classes, &kind->kind);
        else if (p->kind == kind)
            p->kind = NULL;
    }
    tl_rule_check(ctx, r->import, p->anemoi->path, p->anemoi->settings,
                  &(tl_rule){"", TL_ONLY(classes), argument_rules(ctx, p)}, TL_BEARS_ON_TRAINING);

    /* Anemoi takes such a loss over all samples of a device at once, and tlkit over each. */
    if (p->kind && p->kind->of_fields &&
        tl_json_number(r->import->config, "dataloader.batch_size.training", NAN) != 1)
        tl_loss_parts_refuse(
            ctx, r->import, p->anemoi->path,
            tl_format(ctx, "%s over a batch of several samples (dataloader.batch_size.training)", p->class));
}

static double parameter_of(const part *p)
{
    const json_t *settings = p->anemoi->settings;
    if (tl_equal(p->class, "KernelCRPS"))
        return json_is_false(tl_json_at(settings, "fair")) ? 0 : 1;

    const char *argument = tl_last_part(p->kind->parameter.key);
    if (tl_json_at(settings, argument))
        return tl_json_number(settings, argument, NAN);
    bool is_fair_by_default = p->kind->of_ensemble && !tl_equal(p->class, "CRPS");
    return is_fair_by_default ? 1 : p->kind->parameter.initial;
}

static void read_parameter(tl_ctx *ctx, const reading *r, const part *p)
{
    const tl_loss_parameter *parameter = &p->kind->parameter;
    const char *argument = tl_last_part(parameter->key);
    double value = parameter_of(p);
    if (!(value >= parameter->low && value <= parameter->high))
        refuse(ctx, r, p, argument,
               tl_format(ctx, "not a number from %g to %g", parameter->low, parameter->high));
    else if (p == r->first)
        json_object_set_new(r->import->recipe, parameter->key, json_real(value));
    else
        set(ctx, r, p, argument, json_real(value));
}

/* Variables */

static bool is_list_of_names(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)) || i == TL_MAX_VARIABLES)
            return false;
    return json_is_array(list);
}

/* A FilteringLossWrapper looks for a target among the outputs at the place that it has in the dataset. That
 * is the right place only if no forcing comes before it. */
static bool wrapper_finds(const reading *r, const json_t *target)
{
    const json_t *names =
        tl_json_at(tl_import_setting(r->import, r->import->metadata, "dataset"), "variables");
    for (size_t i = 0; i < json_array_size(names) && !json_equal(json_array_get(names, i), target); i++)
        for (size_t v = 0; v < r->variables.count; v++)
            if (r->variables.items[v].role == TL_FORCING &&
                tl_json_has(json_array_get(names, i), r->variables.items[v].name))
                return false;
    return true;
}

static size_t count_outputs(const reading *r, const json_t *among)
{
    size_t count = 0;
    for (const tl_variable *v = r->variables.items; v < r->variables.items + r->variables.count; v++)
        count += v->role != TL_FORCING && (!among || tl_json_has(among, v->name));
    return count;
}

static json_t *all_outputs(tl_ctx *ctx, const reading *r)
{
    json_t *names = tl_json_own(ctx, json_array());
    for (const tl_variable *v = r->variables.items; v < r->variables.items + r->variables.count; v++)
        if (v->role != TL_FORCING)
            json_array_append_new(names, json_string(v->name));
    return names;
}

static void read_variables(tl_ctx *ctx, const reading *r, part *p)
{
    json_t *predicted = tl_json_at(p->anemoi->settings, "predicted_variables"),
           *targets = tl_json_at(p->anemoi->settings, "target_variables");
    if (json_array_size(predicted) == 0)
        predicted = json_array_size(targets) > 0 ? all_outputs(ctx, r) : NULL;
    if (tl_among(p->class, KERNEL_CRPS) && tl_loss_parts_release(r->import) < 12)
        p->weight *= (double)TL_MAX(count_outputs(r, predicted), 1); /* it was a sum over the variables */
    if (!predicted || r->variables.count == 0)
        return;

    if (!is_list_of_names(predicted) || count_outputs(r, predicted) != json_array_size(predicted)) {
        refuse(ctx, r, p, "predicted_variables", "not a list of different outputs");
        return;
    }
    set(ctx, r, p, "variables", json_deep_copy(predicted));
    if (json_array_size(targets) == 0)
        return;

    for (size_t i = 0; p->anemoi->filtered && i < TL_MIN(json_array_size(targets), TL_MAX_VARIABLES); i++)
        if (!wrapper_finds(r, json_array_get(targets, i)))
            refuse(ctx, r, p, "target_variables",
                   "a list for which this release takes other variables, since forcings precede them");
    if (!is_list_of_names(targets) || json_array_size(targets) != json_array_size(predicted))
        refuse(ctx, r, p, "target_variables", "not one name for each of predicted_variables");
    else if (!json_equal(targets, predicted))
        set(ctx, r, p, "targets", json_deep_copy(targets));
}

/* Points and spectra */

static void read_points(tl_ctx *ctx, const reading *r, part *p, const json_t *nodes)
{
    const tl_graph *graph = r->import->checkpoint->graphs;
    tl_loss_points points = p->scaling.points;
    if (p->scaling.nodes && !json_equal(p->scaling.nodes, nodes))
        refuse(ctx, r, p, "scalers", "a list with other weights of the points than the other parts have");

    /* A loss without any scaler is a sum over the points. */
    bool is_sum = !p->scaling.nodes && json_array_size(p->anemoi->scalers) == 0 && graph->points.count > 0 &&
                  !graph->output_mask && !p->kind->of_fields;
    if (is_sum) {
        points = TL_EQUAL_POINTS;
        p->weight *= (double)graph->points.count;
    } else if (!p->scaling.nodes) {
        tl_loss_parts_refuse(ctx, r->import, "loss", "not weighted by areas that sum to 1");
    }
    if (points != TL_ALL_POINTS)
        set(ctx, r, p, "points", json_string(tl_loss_points_names[points]));
}

/* The low-pass filter was on by default up to anemoi-models 0.15. */
static bool has_lowpass(const reading *r, const part *p)
{
    const json_t *stated = tl_json_at(p->anemoi->settings, "apply_filter");
    int models = tl_import_release(r->import, "anemoi.models");
    if (stated || tl_equal(p->class, BRIS_FFT))
        return !stated || json_is_true(stated);
    return models > 0 ? models < 16 : tl_loss_parts_release(r->import) < 14;
}

/* Whether the points that the settings transform are the region, or all of a graph that has none. */
static bool is_whole_plane(const reading *r, const part *p, int64_t count)
{
    const tl_graph *graph = r->import->checkpoint->graphs;
    const json_t *run = tl_json_at(p->anemoi->settings, "subgrid");
    run = run ? run : tl_json_at(p->anemoi->settings, "nodes_slice");
    if (json_integer_value(json_array_get(run, 0)) != 0)
        return false;
    return graph->points.count == 0 ||
           (size_t)count == (graph->n_regional > 0 ? graph->n_regional : graph->points.count);
}

static tl_transform read_plane(tl_ctx *ctx, const reading *r, const part *p, tl_transform_kind kind)
{
    const json_t *settings = p->anemoi->settings;
    bool is_bris = tl_equal(p->class, BRIS_FFT);
    tl_transform plane = {.kind = kind,
                          .rows = tl_json_int(settings, is_bris ? "ydim" : "y_dim", 0),
                          .columns = tl_json_int(settings, is_bris ? "xdim" : "x_dim", 0)};
    if (plane.rows < 1 || plane.columns < 1 || !is_whole_plane(r, p, plane.rows * plane.columns)) {
        refuse(ctx, r, p, is_bris ? "xdim" : "x_dim", "that of other points than the whole region");
        return (tl_transform){.kind = kind, .rows = 1, .columns = 1};
    }

    set(ctx, r, p, "shape", json_sprintf("%lldx%lld", (long long)plane.rows, (long long)plane.columns));
    if (kind == TL_FFT && has_lowpass(r, p))
        set(ctx, r, p, "lowpass", json_true());
    return plane;
}

static tl_transform read_sphere(tl_ctx *ctx, const reading *r, const part *p)
{
    enum { CIRCLES_OF_N320 = 640 };
    const json_t *settings = p->anemoi->settings;
    bool is_reduced = tl_json_has(tl_json_at(settings, "transform"), "reduced_sht");
    int circles = is_reduced ? CIRCLES_OF_N320 : tl_json_int(settings, "nlat", 0),
        stated = tl_json_int(settings, "truncation", 0);
    if (circles < 4 || circles > TL_MAX_NODES || stated < 0 || stated > circles) {
        refuse(ctx, r, p, "nlat", "missing, or below the truncation");
        return (tl_transform){.kind = TL_SHT};
    }

    if (stated > 0)
        set(ctx, r, p, "truncation", json_integer(stated));
    return (tl_transform){.kind = TL_SHT, .truncation = stated > 0 ? stated : circles / 2 - 1};
}

/* A released class sums over the spectrum, where tlkit and Bris's class take the mean. The transform is left
 * to tlkit where that finds the same, so that the loss can move between the globe and a region. */
static void read_spectra(tl_ctx *ctx, const reading *r, part *p)
{
    const json_t *settings = p->anemoi->settings;
    const char *name = tl_json_string(settings, "transform", "fft2d");
    bool is_bris = tl_equal(p->class, BRIS_FFT), on_sphere = tl_among(name, "reduced_sht octahedral_sht");
    if (!on_sphere && (p->kind->by_bands || !tl_among(name, "fft2d dct2d"))) {
        refuse(ctx, r, p, "transform", name);
        return;
    }

    tl_transform transform =
        on_sphere ? read_sphere(ctx, r, p) : read_plane(ctx, r, p, tl_equal(name, "dct2d") ? TL_DCT : TL_FFT);
    if (transform.kind == TL_DCT)
        set(ctx, r, p, "transform", json_string(tl_transform_names[TL_DCT]));
    if (!is_bris)
        p->weight *= (double)(p->kind->by_bands ? tl_transform_bands(&transform)
                                                : tl_transform_coefficients(&transform));
    if (json_is_true(tl_json_at(settings, "coefficient_magnitude")) && !p->kind->by_bands &&
        tl_loss_parts_release(r->import) >= 17)
        set(ctx, r, p, "magnitude", json_true());

    /* Up to anemoi-training 0.15, the released classes ignore the scalers of the points. */
    if (p->scaling.node_scaler && (is_bris || tl_import_release(r->import, "anemoi.training") >= 16))
        tl_loss_parts_refuse(ctx, r->import, p->scaling.node_scaler, "a scaler of points, on a spectrum");
    p->scaling.masks_imputed = false;
}

/* Weights */

/* Anemoi's scalers leave out the first variable of the dataset. */
static const char *unscaled_variable(const reading *r)
{
    const json_t *names =
        tl_json_at(tl_import_setting(r->import, r->import->metadata, "dataset"), "variables");
    const tl_variable *first = r->variables.items;
    bool is_first = r->variables.count > 0 && (!names || tl_json_has(json_array_get(names, 0), first->name));
    return is_first && first->role == TL_PROGNOSTIC ? first->name : NULL;
}

/* From anemoi-training 0.12 on, a scaler writes each output's weight at its place among the model's outputs,
 * and the loss reads it at its place among those and data.target. This is how far apart the two are. */
static size_t shift_of(const reading *r, size_t variable)
{
    const tl_variables *targets = &r->import->model->loss.targets;
    if (tl_loss_parts_release(r->import) < 12 || r->variables.items[variable].role == TL_FORCING)
        return 0;
    size_t shift = 0;
    for (int t = 0; t < targets->count; t++)
        shift += (size_t)targets->items[t].position <= variable;
    return shift;
}

static bool shifts_weights(const reading *r)
{
    for (size_t i = 0; i < r->variables.count; i++)
        if (shift_of(r, i) > 0)
            return true;
    return false;
}

/* Gives each output the weight that Anemoi reads for it. Past the last output, a general scaler has memory
 * that was never written, which counts as 0 here. */
static void shift_weights(tl_ctx *ctx, const reading *r, const part *p)
{
    const char *first_changed = NULL;
    double *weights = p->scaling.weights;
    for (size_t i = 0; i < r->variables.count; i++) {
        size_t from = i, left = shift_of(r, i);
        while (left > 0 && ++from < r->variables.count)
            left -= r->variables.items[from].role != TL_FORCING;
        double past_the_end = p->scaling.is_general ? 0 : 1, read = left > 0 ? past_the_end : weights[from];
        if (read != weights[i] && !first_changed)
            first_changed = r->variables.items[i].name;
        weights[i] = read;
    }

    if (first_changed && !tl_json_at(r->import->checkpoint->description, TL_LOSS_WARNING))
        json_object_set_new(
            r->import->checkpoint->description, TL_LOSS_WARNING,
            json_string(tl_format(
                ctx,
                "with data.target, Anemoi gives the outputs from %s on the loss weights of later ones, and "
                "may give the last none; tlkit keeps those weights, and loss.weights sets others",
                first_changed)));
}

/* A recipe has the first and the second power. Several scalers give more, which goes into the weights, as all
 * of it does if those are shifted. */
static void read_tendencies(tl_ctx *ctx, const reading *r, part *p)
{
    static const char *const names[] = {"none", "stdev", "variance"};
    int power = p->scaling.tendency_power, stated = shifts_weights(r) ? 0 : TL_MIN(power, 2);
    const char *unscaled = unscaled_variable(r);
    if (power > 0 || r->first->scaling.tendency_power > 0)
        set(ctx, r, p, "tendency", json_string(names[stated]));
    if (power > 0 && unscaled)
        json_object_set_new(r->import->recipe, "loss.tendency_except", json_pack("[s]", unscaled));

    for (size_t i = 0; power > stated && i < r->variables.count; i++) {
        const tl_variable *v = &r->variables.items[i];
        if (v->role != TL_PROGNOSTIC || v->name == unscaled)
            continue;
        if (v->tendency_ratio > 0)
            p->scaling.weights[i] *= pow(v->tendency_ratio, power - stated);
        else
            refuse(ctx, r, p, "scalers",
                   "a list with several scalers of tendencies, or with one and data.target, without their "
                   "statistics");
    }
}

static bool has_imputer(const tl_import *import)
{
    const char *name;
    json_t *processor;
    json_object_foreach (tl_import_processors(import), name, processor)
        if (strstr(tl_import_class(processor), "Imputer"))
            return true;
    return false;
}

static void read_weights(tl_ctx *ctx, const reading *r, const part *p, bool any_masks)
{
    double weight = p->weight * p->scaling.factor;
    if (!(weight <= TL_MAX_LOSS_WEIGHT))
        tl_loss_parts_refuse(ctx, r->import, p->anemoi->path, "weighted too heavily");
    else if (weight != 1 || p != r->first)
        set(ctx, r, p, "weight", json_real(weight));

    bool differs = false;
    for (size_t i = 0; i < r->variables.count; i++)
        differs |=
            r->variables.items[i].role != TL_FORCING && p->scaling.weights[i] != r->first->scaling.weights[i];
    for (size_t i = 0; differs && i < r->variables.count; i++)
        if (r->variables.items[i].role != TL_FORCING)
            set(ctx, r, p, tl_format(ctx, "weights.%s", r->variables.items[i].name),
                tl_json_real(p->scaling.weights[i]));

    /* A checkpoint's model fills all targets if no part masks them, and a config has to say so. */
    if (has_imputer(r->import) && (any_masks || !r->import->file))
        set(ctx, r, p, "missing",
            json_string(
                tl_loss_missing_names[p->scaling.masks_imputed ? TL_SKIP_INPUT_GAPS : TL_IMPUTE_MISSING]));
}

/* A further part is named after its function, with a number if an earlier one has that name. */
static void name_part(tl_ctx *ctx, const reading *r, part *p)
{
    p->key = "loss.";
    if (p == r->first)
        return;
    int number = 1 + (r->first->kind == p->kind);
    for (const part *other = r->parts; other < p; other++)
        number += other != r->first && other->kind == p->kind;

    const char *function = p->kind->kind.name;
    p->key = number > 1 ? tl_format(ctx, "loss.parts.%s_%d.", function, number)
                        : tl_format(ctx, "loss.parts.%s.", function);
    set(ctx, r, p, "function", json_string(function));
}

static void list_parts(tl_ctx *ctx, reading *r, const tl_anemoi_parts *anemoi)
{
    r->count = TL_MAX(anemoi->count, 1);
    bool scales_by_tendencies = false;
    for (size_t i = 0; i < r->count; i++) {
        const tl_anemoi_part *given = &anemoi->items[i];
        const char *class = json_is_object(given->settings) ? tl_rule_spelling(ctx, given->settings) : "";
        r->parts[i] = (part){.anemoi = given,
                             .class = class,
                             .kind = tl_import_kind(&tl_loss_kinds, class),
                             .scaling = tl_scalers_read(ctx, r->import, given, r->variables),
                             .weight = given->weight};
        scales_by_tendencies |= r->parts[i].scaling.tendency_power > 0;
    }
    if (scales_by_tendencies && !tl_scalers_read_tendencies(ctx, r->import, r->variables))
        for (size_t i = 0; i < r->count; i++)
            r->parts[i].scaling.tendency_power = 0;

    r->of_ensemble = trains_ensemble(r->import, r->parts, r->count);
    r->first = r->parts;
    for (size_t i = r->count; i > 0; i--)
        if (r->parts[i - 1].kind && r->parts[i - 1].kind->of_ensemble == r->of_ensemble)
            r->first = &r->parts[i - 1];
}

/* The graph has one set of weights: those of the first part that weighs points. */
static const json_t *nodes_of(const reading *r)
{
    for (const part *p = r->parts; p < r->parts + r->count; p++)
        if (p->scaling.nodes && !(p->kind && p->kind->of_spectra))
            return p->scaling.nodes;
    return NULL;
}

void tl_import_loss(tl_ctx *ctx, const tl_import *import, const json_t *metadata, tl_variable *variables,
                    size_t count)
{
    tl_anemoi_parts anemoi = tl_loss_parts_import(ctx, import);
    reading r = {.import = import, .variables = {.metadata = metadata, .items = variables, .count = count}};
    list_parts(ctx, &r, &anemoi);
    for (part *p = r.parts; p < r.parts + r.count; p++)
        check_function(ctx, &r, p);

    bool any_masks = false;
    for (part *p = r.parts; p < r.parts + r.count; p++) {
        if (p->kind) {
            name_part(ctx, &r, p);
            if (p->kind->parameter.key)
                read_parameter(ctx, &r, p);
            read_variables(ctx, &r, p);
            if (p->kind->of_spectra)
                read_spectra(ctx, &r, p);
            else
                read_points(ctx, &r, p, nodes_of(&r));
            read_tendencies(ctx, &r, p);
            shift_weights(ctx, &r, p);
        }
        any_masks |= p->scaling.masks_imputed;
    }
    for (const part *p = r.parts; p < r.parts + r.count; p++)
        if (p->kind)
            read_weights(ctx, &r, p, any_masks);

    for (size_t i = 0; i < count; i++)
        variables[i].loss_weight = r.first->scaling.weights[i];
    import->model->fill_targets = !any_masks;
    import->model->loss.kind = r.first->kind ? r.first->kind : tl_loss_kind_default(r.of_ensemble);
    tl_scalers_weigh_points(ctx, import, nodes_of(&r));
}
