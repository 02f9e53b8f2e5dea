#include "job/loss.h"

#include "base/text.h"
#include "dataset/variable_map.h"
#include "job/model_config.h"
#include "job/tendencies.h"
#include "job/transforms.h"
#include "recipe/loss_parts.h"
#include "recipe/table.h"

#include <fnmatch.h>
#include <stdlib.h>

/* NULL for auto. */
static const tl_loss_kind *named_in(const tl_recipe *recipe)
{
    return tl_kind_named(&tl_loss_kinds, recipe->loss.function);
}

static const tl_loss_kind *wanted_by(const tl_recipe *recipe, const tl_model_config *config)
{
    return named_in(recipe) ? named_in(recipe) : config->loss.kind;
}

static bool is_named_by_user(const tl_recipe *recipe, const json_t *settings)
{
    return json_object_get(settings, "loss.function") && named_in(recipe);
}

const tl_loss_kind *tl_job_loss_choose(const tl_recipe *recipe, const tl_model_config *config,
                                       bool of_ensemble)
{
    const tl_loss_kind *kind = wanted_by(recipe, config);
    return kind->of_ensemble == of_ensemble ? kind : tl_loss_kind_default(of_ensemble);
}

void tl_job_loss_check_given(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                             const tl_loss_kind *chosen)
{
    if (is_named_by_user(recipe, settings) && named_in(recipe) != chosen)
        tl_fail_usage(ctx, "loss.function is %s, but with ensemble.members=%d the loss is %s; change either",
                      recipe->loss.function, recipe->ensemble.members, chosen->kind.name);
}

void tl_job_loss_check_members(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                               const tl_model_config *config)
{
    tl_job_loss_check_given(ctx, recipe, settings,
                            tl_job_loss_choose(recipe, config, recipe->ensemble.members > 1));

    /* An ensemble learns the mean only if that is asked for. */
    if (tl_model_is_ensemble(config) && recipe->ensemble.members == 1 &&
        wanted_by(recipe, config)->of_ensemble)
        tl_fail_usage(ctx, "ensemble.members is 1, and the CRPS needs two; raise it, or set "
                           "loss.function=mse, which trains the spread away");
}

typedef struct {
    const tl_loss_request *request;
    tl_model_config *config;
    const tl_variable *outputs;
    tl_variables known_targets; /* the base's */
} designer;

static bool is_called(const tl_variable *v, const char *name)
{
    return tl_equal(v->name, name) || (v->former_name && tl_equal(v->former_name, name));
}

/* The index of the variable with this name or, failing that, with this former name. Else -1. */
static int find_among(const tl_variable *variables, int count, const char *name)
{
    int found = -1;
    for (int i = 0; i < count; i++)
        if (tl_equal(variables[i].name, name) || (found < 0 && is_called(&variables[i], name)))
            found = i;
    return found;
}

/* Marks the outputs that an entry of a list stands for: a name, a pattern, or a parameter with all its
 * levels. Returns whether there are any. */
static bool mark_outputs(tl_ctx *ctx, const designer *d, const char *entry, bool *marks)
{
    int count = d->config->variables.n_outputs, named = find_among(d->outputs, count, entry);
    if (named >= 0) {
        marks[named] = true;
        return true;
    }

    const char *levels = tl_format(ctx, "%s_[0-9]*", entry);
    bool found = false;
    for (int i = 0; i < count; i++)
        if (fnmatch(entry, d->outputs[i].name, 0) == 0 || fnmatch(levels, d->outputs[i].name, 0) == 0)
            marks[i] = found = true;
    return found;
}

static const char *name_at(const json_t *names, size_t index)
{
    return json_string_value(json_array_get(names, index));
}

static void choose_outputs(tl_ctx *ctx, const designer *d, const json_t *names, tl_loss_part *part)
{
    int count = d->config->variables.n_outputs;
    part->chosen = TL_NEW(ctx, bool, (size_t)count);
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!mark_outputs(ctx, d, name_at(names, i), part->chosen))
            tl_fail_usage(
                ctx, "%svariables has %s, which is no output of the model; tl-inspect lists the variables",
                part->key, name_at(names, i));

    for (int i = 0; i < count; i++) {
        part->chosen[i] |= json_array_size(names) == 0;
        part->n_chosen += part->chosen[i];
    }
}

/* A target that the base does not know gets the units and the normaliser of the output that it is held
 * against. */
static tl_variable new_target(tl_ctx *ctx, const designer *d, const tl_loss_part *part, const char *name,
                              const tl_variable *output)
{
    tl_variable target = {.name = name,
                          .role = TL_DIAGNOSTIC,
                          .mul = output->mul,
                          .add = output->add,
                          .mean = output->mean,
                          .stdev = output->stdev,
                          .fill = NAN,
                          .meaning = output->meaning,
                          .process_is_stated = output->process_is_stated};
    size_t first = 0;
    const tl_dataset *const *datasets = d->request->datasets;
    while (first < d->request->n_datasets &&
           (!datasets[first] || tl_variable_map_find_field(datasets[first], &target) < 0))
        first++;
    if (first == d->request->n_datasets)
        tl_fail_usage(ctx, "%stargets has %s, which no dataset has; tl-inspect lists their variables",
                      part->key, name);
    target.regional = first > 0 && datasets[0];
    return target;
}

/* Its column among the outputs and then the loss's own targets, to which it is added if need be. */
static int32_t target_column(tl_ctx *ctx, const designer *d, const tl_loss_part *part, const char *name,
                             int output)
{
    const tl_variables *variables = &d->config->variables;
    int column = find_among(d->outputs, variables->n_outputs, name);
    if (column >= 0)
        return column;
    if (find_among(variables->items, variables->n_forcings, name) >= 0)
        tl_fail_usage(ctx, "%stargets has the forcing %s; give an output, or a variable that the model lacks",
                      part->key, name);

    tl_variables *targets = &d->config->loss.targets;
    column = find_among(targets->items, targets->count, name);
    if (column < 0 && tl_require(ctx, variables->count + targets->count < TL_MAX_VARIABLES,
                                 "the model and its loss have over %d variables", TL_MAX_VARIABLES)) {
        int known = find_among(d->known_targets.items, d->known_targets.count, name);
        column = targets->count++;
        targets->items[column] =
            known >= 0 ? d->known_targets.items[known] : new_target(ctx, d, part, name, &d->outputs[output]);
    }
    return variables->n_outputs + column;
}

static void choose_targets(tl_ctx *ctx, const designer *d, const tl_loss_recipe *given, tl_loss_part *part)
{
    int count = d->config->variables.n_outputs;
    size_t pairs = json_array_size(given->targets);
    if (pairs == 0)
        return;

    /* The kernel that gathers the columns reads a whole run of their numbers. */
    part->targets = TL_NEW(ctx, int32_t, (size_t)count + TL_LANES);
    for (int i = 0; i < count; i++)
        part->targets[i] = i;
    bool is_paired = pairs == json_array_size(given->variables) && pairs == (size_t)part->n_chosen;
    for (size_t i = 0; is_paired && tl_ok(ctx) && i < pairs; i++) {
        int output = find_among(d->outputs, count, name_at(given->variables, i));
        is_paired = output >= 0;
        if (is_paired)
            part->targets[output] = target_column(ctx, d, part, name_at(given->targets, i), output);
    }
    if (!is_paired)
        tl_fail_usage(
            ctx,
            "%stargets needs one name for each under %svariables, which must be those of different outputs",
            part->key, part->key);
}

/* An inherited weight may be that of an output which has since been renamed or dropped. */
static double *own_weights(tl_ctx *ctx, const designer *d, const json_t *given, const char *key)
{
    tl_variables outputs = {.count = d->config->variables.n_outputs};
    outputs.items = TL_NEW(ctx, tl_variable, (size_t)outputs.count);
    json_t *named = tl_json_own(ctx, given ? json_deep_copy(given) : json_object());
    for (int i = 0; i < outputs.count; i++) {
        const tl_variable *v = &d->outputs[i];
        outputs.items[i] = *v;
        if (v->former_name && !json_object_get(named, v->name) && json_object_get(named, v->former_name))
            json_object_set(named, v->name, json_object_get(named, v->former_name));
    }

    const char *name;
    json_t *value, *unused = tl_model_config_weigh(ctx, named, &outputs);
    json_object_foreach (unused, name, value)
        if (json_object_get(d->request->settings, tl_format(ctx, "%sweights.%s", key, name)))
            tl_fail_usage(ctx, "%sweights.%s names no output of the model; tl-inspect lists the variables",
                          key, name);

    double *weights = TL_NEW(ctx, double, (size_t)outputs.count);
    for (int i = 0; i < outputs.count; i++)
        weights[i] = outputs.items[i].loss_weight;
    return weights;
}

static void scale_by_tendencies(tl_ctx *ctx, const designer *d, const tl_loss_recipe *given,
                                const tl_loss_part *part)
{
    if (tl_equal(given->tendency, "none"))
        return;
    const tl_variables *variables = &d->config->variables;
    tl_tendencies_complete(ctx, variables, d->config->timestep, d->request->datasets, d->request->n_datasets);

    bool *excepted = TL_NEW(ctx, bool, (size_t)variables->n_outputs);
    const char *key = tl_format(ctx, "%stendency_except", part->key);
    for (size_t i = 0; i < json_array_size(given->tendency_except); i++)
        if (!mark_outputs(ctx, d, name_at(given->tendency_except, i), excepted) &&
            json_object_get(d->request->settings, key))
            tl_fail_usage(ctx, "%s has %s, which is no output of the model; tl-inspect lists the variables",
                          key, name_at(given->tendency_except, i));

    for (int i = 0; i < variables->n_inputs - variables->n_forcings; i++)
        if (!excepted[i])
            part->weights[i] *=
                pow(d->outputs[i].tendency_ratio, tl_equal(given->tendency, "variance") ? 2 : 1);
}

static void parse_shape(tl_ctx *ctx, const char *shape, tl_loss_part *part)
{
    char *end;
    part->rows = strtoll(shape, &end, 10);
    part->columns = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (!*end && TL_MIN(part->rows, part->columns) > 0 && TL_MAX(part->rows, part->columns) <= TL_MAX_NODES)
        return;
    tl_fail_usage(ctx, "%sshape is '%.100s'; give rows and columns, such as 969x849", part->key, shape);
    part->rows = part->columns = 0;
}

/* Refuses the settings that the part's function would ignore, and a function that lacks its members. */
static void check_part(tl_ctx *ctx, const designer *d, const tl_loss_part *part)
{
    const char *function = part->kind->kind.name;
    bool shapes_spectra = !tl_equal(part->transform, "auto") || part->truncation > 0 || part->rows > 0 ||
                          part->lowpass || part->magnitude;
    if (!part->kind->of_spectra && shapes_spectra)
        tl_fail_usage(ctx,
                      "%s is no loss on spectra; leave out transform, truncation, shape, lowpass and "
                      "magnitude under %.*s",
                      function, (int)strlen(part->key) - 1, part->key);
    if (part->kind->of_spectra && part->points != TL_ALL_POINTS)
        tl_fail_usage(ctx, "%s is a loss on spectra, which weighs no points; leave out %spoints", function,
                      part->key);
    if (part->kind->by_bands && part->magnitude)
        tl_fail_usage(ctx, "%s compares bands of wavenumbers; leave out %smagnitude", function, part->key);
    if (part->kind->of_ensemble && !d->request->of_ensemble)
        tl_fail_usage(
            ctx, "%sfunction is %s, which needs several members; raise ensemble.members, or set %sweight=0",
            part->key, function, part->key);
}

static bool has_imputer(const designer *d)
{
    bool found = false;
    for (int i = 0; i < d->config->variables.n_outputs; i++)
        found |= !isnan(d->outputs[i].fill);
    for (int i = 0; i < d->known_targets.count; i++)
        found |= !isnan(d->known_targets.items[i].fill);
    return found;
}

/* A part whose weight is 0 is left out. */
static void add_part(tl_ctx *ctx, const designer *d, const tl_part_recipe *recipe)
{
    const tl_loss_recipe *given = &recipe->loss;
    if (!tl_ok(ctx) || given->weight == 0)
        return;

    tl_loss_part *part = &d->config->loss.parts[d->config->loss.n_parts++];
    const tl_loss_kind *kind = tl_kind_named(&tl_loss_kinds, given->function);
    *part = (tl_loss_part){.name = recipe->name,
                           .key = recipe->key,
                           .kind = kind,
                           .parameter = tl_setting_loss_parameter(given, kind),
                           .weight = given->weight,
                           .weights = own_weights(ctx, d, given->weights, recipe->key),

                           .tendency = given->tendency,
                           .transform = given->transform,
                           .truncation = given->truncation,
                           .lowpass = given->lowpass,
                           .magnitude = given->magnitude};
    while (part->points < TL_EQUAL_POINTS && !tl_equal(tl_loss_points_names[part->points], given->points))
        part->points++;
    while (has_imputer(d) && part->missing < TL_SKIP_INPUT_GAPS &&
           !tl_equal(tl_loss_missing_names[part->missing], given->missing))
        part->missing++;
    if (given->shape)
        parse_shape(ctx, given->shape, part);

    choose_outputs(ctx, d, given->variables, part);
    choose_targets(ctx, d, given, part);
    scale_by_tendencies(ctx, d, given, part);
    check_part(ctx, d, part);
}

/* The model's variables have loss.weights already. It is named after its function, unless another part is. */
static tl_part_recipe first_part(const tl_recipe *recipe, const tl_loss_kind *kind, tl_part_recipes others)
{
    tl_part_recipe first = {.name = kind->kind.name, .key = "loss.", .loss = recipe->loss};
    first.loss.function = kind->kind.name;
    first.loss.weights = NULL;
    for (size_t i = 0; i < others.count; i++)
        if (tl_equal(others.items[i].name, kind->kind.name))
            first.name = "loss.function";
    return first;
}

static bool is_plain(const tl_loss_config *loss, int n_outputs)
{
    const tl_loss_part *part = loss->parts;
    return loss->n_parts == 1 && tl_equal(part->key, "loss.") && part->weight == 1 &&
           part->n_chosen == n_outputs && !part->targets && part->points == TL_ALL_POINTS &&
           part->missing == TL_SKIP_MISSING && tl_equal(part->tendency, "none");
}

void tl_job_loss_design(tl_ctx *ctx, const tl_loss_request *request, tl_model_config *config)
{
    tl_recipe *recipe = request->recipe;
    const tl_loss_kind *kind = tl_job_loss_choose(recipe, config, request->of_ensemble);
    bool is_replaced = is_named_by_user(recipe, request->settings) || kind != wanted_by(recipe, config);
    if (is_replaced && !request->resumes)
        tl_loss_parts_forget(ctx, recipe, request->settings);
    if (request->new_graph)
        tl_loss_parts_forget_shapes(ctx, recipe, request->settings);
    if (named_in(recipe))
        recipe->loss.function = kind->kind.name;

    designer d = {.request = request,
                  .config = config,
                  .outputs = config->variables.items + config->variables.n_forcings,
                  .known_targets = config->loss.targets};
    config->loss = (tl_loss_config){.kind = kind,
                                    .targets.items = TL_NEW(ctx, tl_variable, TL_MAX_VARIABLES),
                                    .parts = TL_NEW(ctx, tl_loss_part, TL_MAX_LOSS_PARTS)};
    tl_part_recipes others = tl_loss_parts_parse(ctx, recipe);
    tl_part_recipe first = first_part(recipe, kind, others);
    add_part(ctx, &d, &first);
    for (size_t i = 0; i < others.count; i++)
        add_part(ctx, &d, &others.items[i]);

    if (config->loss.n_parts == 0)
        tl_fail_usage(ctx, "loss.weight is 0, and the loss has no other part; raise it");
    config->loss.is_elaborate = tl_ok(ctx) && !is_plain(&config->loss, config->variables.n_outputs);
}

tl_loss tl_job_loss_on(tl_ctx *ctx, const tl_loss_config *loss, const tl_layout *layout)
{
    tl_loss on = {.terms = TL_NEW(ctx, tl_loss_term, (size_t)loss->n_parts), .count = loss->n_parts};
    for (int i = 0; i < on.count; i++) {
        const tl_loss_part *part = &loss->parts[i];
        on.terms[i].part = part;
        if (part->kind->of_spectra && tl_ok(ctx))
            on.terms[i].transform = tl_job_transform(ctx, part, layout);
        if (part->points == TL_REGION_POINTS && layout->graph->n_regional == 0)
            tl_fail_usage(ctx, "%spoints is region, and the model has none; set it to all", part->key);
    }
    return on;
}

const tl_variables *tl_job_loss_variables(tl_ctx *ctx, const tl_model_config *config)
{
    const tl_variables *own = &config->variables, *targets = &config->loss.targets;
    if (config->loss.n_parts == 0 || targets->count == 0)
        return own;

    tl_variables *all = TL_NEW(ctx, tl_variables, 1);
    *all = *own;
    all->count += targets->count;
    all->items = TL_NEW(ctx, tl_variable, (size_t)all->count);
    for (int i = 0; i < all->count; i++)
        all->items[i] = i < own->count ? own->items[i] : targets->items[i - own->count];
    return all;
}

static const char *transform_text(tl_ctx *ctx, const tl_transform *transform)
{
    if (transform->kind == TL_SHT)
        return tl_format(ctx, ", on spherical harmonics up to degree %d", transform->truncation);
    return tl_format(ctx, ", on the %s%s of %lldx%lld points", transform->lowpass ? "low-pass " : "",
                     transform->kind == TL_FFT ? "FFT" : "DCT", (long long)transform->rows,
                     (long long)transform->columns);
}

static const char *term_text(tl_ctx *ctx, const tl_loss_term *term, int n_outputs)
{
    const tl_loss_part *part = term->part;
    const char *text = part->kind->kind.name;
    if (part->weight != 1)
        text = tl_format(ctx, "%g times %s", part->weight, text);
    if (part->kind->parameter.key)
        text =
            tl_format(ctx, "%s with %s %g", text, tl_last_part(part->kind->parameter.key), part->parameter);
    if (part->n_chosen < n_outputs)
        text = tl_format(ctx, "%s, of %d of the outputs", text, part->n_chosen);
    if (part->targets)
        text = tl_format(ctx, "%s, against %stargets", text, part->key);
    if (!tl_equal(part->tendency, "none"))
        text = tl_format(ctx, "%s, scaled by the %s of tendencies", text, part->tendency);
    if (part->missing != TL_SKIP_MISSING)
        text = tl_format(ctx, "%s, with missing=%s", text, tl_loss_missing_names[part->missing]);
    if (part->points != TL_ALL_POINTS)
        text = tl_format(ctx, "%s, with points=%s", text, tl_loss_points_names[part->points]);
    return part->kind->of_spectra ? tl_format(ctx, "%s%s", text, transform_text(ctx, &term->transform))
                                  : text;
}

/* Whether the graph weighs points outside its region, and every part looks at the region alone. */
static bool ignores_outside(const tl_model *model)
{
    const tl_graph *graph = model->graph;
    bool weighs_outside = false;
    for (size_t point = graph->n_regional; graph->n_regional > 0 && point < graph->points.count; point++)
        weighs_outside |= graph->weights[point] > 0;
    for (const tl_loss_term *term = model->loss.terms; term < model->loss.terms + model->loss.count; term++)
        weighs_outside &= term->part->kind->of_spectra != NULL;
    return weighs_outside && model->loss.count > 0;
}

void tl_job_loss_note(tl_ctx *ctx, const tl_model *model)
{
    const tl_loss_config *loss = &model->config->loss;
    if (!loss->is_elaborate && loss->kind == tl_loss_kind_default(loss->kind->of_ensemble))
        return;
    for (const tl_loss_term *term = model->loss.terms; term < model->loss.terms + model->loss.count; term++) {
        const char *text = term_text(ctx, term, model->config->variables.n_outputs);
        if (model->loss.count > 1)
            text = tl_format(ctx, "%s: %s", term->part->name, text);
        tl_note(ctx, "loss        %s%s%s", model->graph->domain ? model->graph->domain : "",
                model->graph->domain ? ": " : "", text);
    }
    if (ignores_outside(model))
        tl_note(
            ctx,
            "warning     the loss sees only the region; add loss.parts.%s.points=outside to train the rest",
            tl_loss_kind_default(loss->kind->of_ensemble)->kind.name);
}
