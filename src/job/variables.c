#include "job/variables.h"

#include "base/text.h"
#include "dataset/derived/derivation.h"
#include "dataset/variable_map.h"
#include "dataset/variable_sets.h"
#include "job/lacking.h"
#include "recipe/table.h"

#include <fnmatch.h>

/* Lists of names are JSON arrays, as a recipe has them. */
typedef struct {
    const tl_recipe *recipe;
    const tl_dataset *const *datasets;
    size_t n_datasets;
    tl_variable *variables; /* in the order of the weights */
    size_t count, capacity;
    tl_named_bounds bounds;
    json_t *offered; /* the names of the fields that are no variables of the base */
    int64_t timestep;
    bool from_scratch;
} editor;

static const char *name_at(const json_t *names, size_t index)
{
    const char *name = json_string_value(json_array_get(names, index));
    return name ? name : "";
}

static void append_name(json_t *names, const char *name)
{
    json_array_append_new(names, json_string(name));
}

/* These two return NULL if there is no such variable. */
static tl_variable *named(const editor *e, const char *name)
{
    for (size_t i = 0; i < e->count; i++)
        if (tl_equal(e->variables[i].name, name))
            return &e->variables[i];
    return NULL;
}

static tl_variable *formerly_named(const editor *e, const char *name)
{
    for (size_t i = 0; i < e->count; i++)
        if (e->variables[i].former_name && tl_equal(e->variables[i].former_name, name))
            return &e->variables[i];
    return NULL;
}

/* Adds the variables and the offered fields that fit the pattern. Returns whether there are any. */
static bool add_matches(const editor *e, const char *pattern, int flags, json_t *names)
{
    bool found = false;
    for (size_t i = 0; i < e->count + json_array_size(e->offered); i++) {
        const char *name = i < e->count ? e->variables[i].name : name_at(e->offered, i - e->count);
        if (fnmatch(pattern, name, flags) != 0)
            continue;
        found = true;
        if (!tl_json_has(names, name))
            append_name(names, name);
    }
    return found;
}

/* A field and its dataset; both are NULL if there is none. */
typedef struct {
    const tl_dataset *dataset;
    const tl_field *field;
} found_field;

/* In the first dataset that has one. The name may also be what the field's files called it. */
static found_field find_field(const editor *e, const char *name)
{
    for (size_t d = 0; d < e->n_datasets; d++) {
        int field = tl_dataset_field(e->datasets[d], name);
        if (field >= 0)
            return (found_field){e->datasets[d], &e->datasets[d]->fields[field]};
    }
    return (found_field){0};
}

/* Adds what any dataset could derive for the entry, in which "w_*" counts as "w". Returns whether there is
 * any. */
static bool add_derivable(tl_ctx *ctx, const editor *e, const char *entry, json_t *names)
{
    const char *levels = strstr(entry, "_*");
    const char *parameter =
        levels && !levels[2] ? tl_format(ctx, "%.*s", (int)(levels - entry), entry) : entry;
    size_t before = json_array_size(names);
    for (size_t d = 0; d < e->n_datasets; d++)
        json_array_extend(names, tl_derivation_names(ctx, e->datasets[d], parameter));
    return json_array_size(names) > before;
}

/* An entry is the set MLPP-47, a name, a pattern, or a parameter that stands for its levels. */
static void expand_entry(tl_ctx *ctx, const editor *e, const char *key, const char *entry, json_t *names)
{
    if (json_array_extend(names, (json_t *)tl_variable_set(ctx, entry)) == 0)
        return;
    if (add_matches(e, entry, 0, names))
        return;
    if (add_matches(e, entry, FNM_CASEFOLD, names))
        return;
    if (add_matches(e, tl_format(ctx, "%s_[0-9]*", entry), FNM_CASEFOLD, names))
        return;

    if (add_derivable(ctx, e, entry, names))
        return;

    const tl_field *field = find_field(e, entry).field;
    tl_check(ctx, field || tl_forcing_named(entry),
             "variables.%s names %s, which neither the model nor %s has; tl-inspect lists their variables",
             key, entry, e->n_datasets > 1 ? "any dataset" : e->datasets[0]->path);
    append_name(names, field ? field->name : entry);
}

/* The names that the entries under variables.<key> stand for. */
static json_t *expand(tl_ctx *ctx, const editor *e, const char *key, const json_t *entries)
{
    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(entries); i++)
        expand_entry(ctx, e, key, name_at(entries, i), names);
    return names;
}

static bool is_unit_range(const char *name)
{
    return tl_equal(name, "lsm") || tl_forcing_named(name);
}

/* From scratch, a list of forcings or diagnostics that the recipe gives is complete. */
static tl_role natural_role(const editor *e, const tl_field *field)
{
    bool forcings_listed = e->from_scratch && e->recipe->variables.forcing,
         diagnostics_listed = e->from_scratch && e->recipe->variables.diagnostic;
    bool is_given = field->forcing || is_unit_range(field->name) || tl_among(field->name, "z orog sdor slor");
    if (is_given && !forcings_listed)
        return TL_FORCING;

    bool is_over_a_period = field->meaning.period > 0 || tl_is_precipitation(field->name);
    return is_over_a_period && !diagnostics_listed ? TL_DIAGNOSTIC : TL_PROGNOSTIC;
}

/* By variables.normaliser. Otherwise precipitation keeps its zero, so that it can be bounded there. */
static const char *normaliser_of(tl_ctx *ctx, const editor *e, const char *name)
{
    const json_t *methods = e->recipe->variables.normaliser;
    const char *key = json_object_get(methods, name) ? name : "default";
    const char *method = json_string_value(json_object_get(methods, key));
    if (method && !tl_among(method, TL_NORMALISERS))
        tl_fail_usage(ctx, "variables.normaliser.%s is '%s'; give one of: " TL_NORMALISERS, key, method);
    if (method)
        return method;
    if (is_unit_range(name))
        return "none";
    return tl_is_precipitation(name) ? "std" : "mean-std";
}

/* normalised = (value - centre) / scale */
typedef struct {
    double centre, scale;
} normalisation;

static normalisation normalisation_of(const char *method, tl_statistics s)
{
    /* A constant field has no deviation but rounding. */
    double deviation = s.stdev > 1e-6 * fabs(s.mean) ? s.stdev : fmax(fabs(s.mean), 1);
    if (tl_equal(method, "mean-std"))
        return (normalisation){s.mean, deviation};
    if (tl_equal(method, "std"))
        return (normalisation){0, deviation};
    if (tl_equal(method, "max"))
        return (normalisation){0, s.maximum != 0 ? s.maximum : 1};
    if (tl_equal(method, "min-max"))
        return (normalisation){s.minimum, s.maximum > s.minimum ? s.maximum - s.minimum : 1};
    return (normalisation){0, 1};
}

/* The field whose statistics a new variable gets: its own or, if the recipe says so, the first region's. */
static const tl_field *source_of_statistics(const editor *e, const tl_field *field)
{
    bool of_region = tl_equal(e->recipe->variables.statistics, "region") && e->n_datasets > 1;
    int index = of_region ? tl_dataset_field(e->datasets[1], field->name) : -1;
    const tl_field *regional = index >= 0 ? &e->datasets[1]->fields[index] : NULL;
    bool is_alike = regional && tl_equal(regional->meaning.units, field->meaning.units) &&
                    regional->meaning.period == field->meaning.period;
    return is_alike ? regional : field;
}

static tl_variable variable_of_field(tl_ctx *ctx, const editor *e, found_field found)
{
    const tl_field *field = found.field;
    tl_meaning meaning = field->meaning;
    bool lacks_period = meaning.period <= 0 && tl_meaning_has_period(field->name, meaning);
    int64_t stored_period = lacks_period ? e->recipe->data.accumulated_over : meaning.period;

    /* Values over shorter periods are combined into one over the model's step. */
    bool is_combined = stored_period > 0 && stored_period < e->timestep &&
                       found.dataset->frequency <= stored_period && meaning.process != TL_OTHER_PROCESS;
    if (is_combined)
        meaning.period = e->timestep;
    else if (field->period_unknown)
        meaning.period = stored_period;

    tl_statistics s = tl_field_statistics_over(source_of_statistics(e, field),
                                               meaning.period > 0 ? stored_period : 0, meaning.period);
    normalisation norm = normalisation_of(normaliser_of(ctx, e, field->name), s);
    tl_check(ctx, isfinite(s.mean + s.stdev + norm.centre + norm.scale),
             "%s has no finite statistics for %s; list it under variables.drop", found.dataset->path,
             field->name);

    int level;
    tl_split_level(field->name, &level);
    return (tl_variable){.name = field->name,
                         .role = natural_role(e, field),
                         .mul = (float)(1 / norm.scale),
                         .add = (float)(-norm.centre / norm.scale),
                         .mean = s.mean,
                         .stdev = s.stdev,
                         .fill = NAN,
                         .regional = found.dataset != e->datasets[0],
                         .loss_weight = tl_setting_level_weight(level),
                         .meaning = meaning,
                         .process_is_stated = meaning.period > 0 || meaning.process != TL_SUM};
}

static tl_variable computed_forcing(tl_ctx *ctx, const char *name)
{
    tl_check(ctx, tl_forcing_named(name),
             "variables.set or variables.add asks for %s, which no dataset has; list it under variables.drop",
             name);
    return (tl_variable){.name = name,
                         .role = TL_FORCING,
                         .mul = 1,
                         .mean = NAN,
                         .stdev = NAN,
                         .fill = NAN,
                         .meaning = {.units = ""}};
}

static void add_variable(tl_ctx *ctx, editor *e, const char *name)
{
    if (named(e, name))
        return;
    const tl_variable *renamed = formerly_named(e, name);
    if (renamed)
        tl_fail_usage(ctx, "%s cannot be added, since it is the former name of %s; use that name", name,
                      renamed->name);

    found_field found = find_field(e, name);
    tl_variable variable = found.field ? variable_of_field(ctx, e, found) : computed_forcing(ctx, name);
    e->variables = tl_make_room(ctx, e->variables, &e->capacity, e->count, sizeof variable);
    e->variables[e->count++] = variable;

    if (variable.role != TL_FORCING && tl_is_precipitation(variable.name)) {
        tl_named_bound not_negative = {
            .names = TL_NEW(ctx, const char *, 1), .count = 1, .low = 0, .high = INFINITY};
        not_negative.names[0] = variable.name;
        tl_named_bounds_add(ctx, &e->bounds, not_negative);
    }
}

static void rename_variable(tl_ctx *ctx, const editor *e, const char *before, const char *after)
{
    static const char remedy[] = "write the model's name, then one that it does not have";
    tl_variable *variable = named(e, before), *taken = named(e, after);
    bool is_done = !variable && taken && taken->former_name && tl_equal(taken->former_name, before);
    if (is_done)
        return;

    if (taken && taken != variable) {
        tl_fail_usage(ctx, "variables.rename.%s: the model has %s already; %s", before, after, remedy);
    } else if (!variable) {
        tl_fail_usage(ctx, "variables.rename.%s: the model has no %s; %s", before, before, remedy);
    } else {
        variable->former_name = variable->name;
        variable->name = after;
    }
}

static void rename_variables(tl_ctx *ctx, const editor *e)
{
    const char *before;
    json_t *after;
    json_object_foreach ((json_t *)e->recipe->variables.rename, before, after)
        rename_variable(ctx, e, before, json_string_value(after));
}

static const tl_variable *named_now_or_formerly(const editor *e, const char *name)
{
    return named(e, name) ? named(e, name) : formerly_named(e, name);
}

/* The present name of an output, or NULL if it is none any more. */
static const char *output_for(const editor *e, const char *name)
{
    const tl_variable *variable = named_now_or_formerly(e, name);
    return variable && variable->role != TL_FORCING ? variable->name : NULL;
}

/* Gives the bounds the outputs' present names, and removes those that are left without outputs. */
static void mend_bounds(tl_ctx *ctx, editor *e)
{
    size_t kept = 0;
    for (size_t b = 0; b < e->bounds.count; b++) {
        tl_named_bound bound = e->bounds.items[b];
        size_t listed = bound.count;
        bound.count = 0;
        for (size_t i = 0; i < listed; i++) {
            const char *name = output_for(e, bound.names[i]);
            if (name)
                bound.names[bound.count++] = name;
        }
        if (bound.count == 0)
            continue;

        const char *total = bound.total ? output_for(e, bound.total) : NULL;
        if (bound.total && !total)
            tl_fail_usage(
                ctx, "%s is forecast as a fraction of %s, which would be no output; drop both or neither",
                bound.names[0], bound.total);
        bound.total = total;
        e->bounds.items[kept++] = bound;
    }
    e->bounds.count = kept;
}

/* The same for the post-processors. */
static tl_post_processors mended_post_processors(tl_ctx *ctx, const editor *e, tl_post_processors before)
{
    tl_post_processors post = {.items = TL_NEW(ctx, tl_post_processor, before.count)};
    for (size_t i = 0; i < before.count; i++) {
        const tl_post_processor *old = &before.items[i];
        tl_post_processor p = *old;
        p.ranges = TL_NEW(ctx, tl_post_range, old->count);
        p.count = 0;
        for (const tl_post_range *range = old->ranges; range < old->ranges + old->count; range++)
            if (output_for(e, range->name))
                p.ranges[p.count++] = (tl_post_range){output_for(e, range->name), range->low, range->high};
        if (p.count == 0)
            continue;

        p.condition = old->condition ? output_for(e, old->condition) : NULL;
        if (old->condition && !p.condition)
            tl_fail_usage(
                ctx,
                "the forecast of %s depends on that of %s, which would be no output; drop both or neither",
                p.ranges[0].name, old->condition);
        post.items[post.count++] = p;
    }
    return post;
}

/* Gives the imputers that copy a variable its present name. */
static void mend_copies(tl_ctx *ctx, const editor *e)
{
    for (tl_variable *v = e->variables; v < e->variables + e->count; v++) {
        if (!v->fill_from)
            continue;
        const tl_variable *source = named_now_or_formerly(e, v->fill_from);
        if (source)
            v->fill_from = source->name;
        else
            tl_fail_usage(
                ctx, "the gaps of %s are filled with %s, which the model would lack; drop both or neither",
                v->name, v->fill_from);
    }
}

static void set_roles(tl_ctx *ctx, const editor *e)
{
    const json_t *given[TL_ROLES] = {[TL_FORCING] = e->recipe->variables.forcing,
                                     [TL_PROGNOSTIC] = e->recipe->variables.prognostic,
                                     [TL_DIAGNOSTIC] = e->recipe->variables.diagnostic};
    const json_t *expanded[TL_ROLES];
    for (tl_role role = 0; role < TL_ROLES; role++) {
        expanded[role] = expand(ctx, e, tl_role_names[role], given[role]);
        for (size_t i = 0; i < json_array_size(expanded[role]); i++) {
            const char *name = name_at(expanded[role], i);
            for (tl_role other = 0; other < role; other++)
                if (tl_json_has(expanded[other], name))
                    tl_fail_usage(ctx, "%s is under both variables.%s and variables.%s; remove one", name,
                                  tl_role_names[other], tl_role_names[role]);

            /* A pattern may well fit fields that the model does not have. */
            tl_variable *variable = named(e, name);
            if (variable)
                variable->role = role;
            else if (tl_json_has(given[role], name) && !tl_json_has(e->recipe->variables.drop, name))
                tl_fail_usage(
                    ctx,
                    "variables.%s names %s, which the model does not have; list it under variables.add too",
                    tl_role_names[role], name);
        }
    }
}

/* What the first dataset that has the variable says of it; all zero if none has it. */
static tl_meaning meaning_in_data(const editor *e, const tl_variable *variable)
{
    for (size_t d = 0; d < e->n_datasets; d++) {
        int field = tl_variable_map_find_field(e->datasets[d], variable);
        if (field >= 0)
            return e->datasets[d]->fields[field].meaning;
    }
    return (tl_meaning){0};
}

/* Where a base does not say what a variable means, the data does. */
static void complete_meaning(tl_ctx *ctx, const editor *e, tl_variable *v)
{
    tl_meaning found = meaning_in_data(e, v);
    if (!v->meaning.level_type)
        v->meaning.level_type = found.level_type;

    bool has_period = v->meaning.period > 0, data_has_process = found.period > 0 || found.process != TL_SUM;
    bool accumulates = tl_is_accumulation(v->name) || (v->former_name && tl_is_accumulation(v->former_name));
    if (v->process_is_stated || (!data_has_process && !accumulates))
        return;
    /* A temperature or a wind without a period is that of an instant, whatever other data may hold. */
    if (!has_period && tl_is_state(tl_parameter_of(ctx, v->name, NULL)))
        return;

    if (data_has_process || has_period) {
        v->meaning.process = found.process;
        v->process_is_stated = true;
    }
    if (!has_period && !accumulates)
        v->meaning.period = found.period;
}

/* Leaves out the fields that feed the model already, perhaps in another letter case. */
static void offer_fields(const editor *e, const tl_dataset *dataset)
{
    bool taken[TL_MAX_VARIABLES] = {0};
    for (size_t i = 0; i < e->count; i++) {
        int field = tl_dataset_field(dataset, e->variables[i].name);
        if (field >= 0)
            taken[field] = true;
    }
    for (size_t f = 0; f < dataset->n_fields; f++)
        if (!taken[f])
            append_name(e->offered, dataset->fields[f].name);
}

/* Offers the usual computed forcings. Unless variables.set is given, it also adds them to the names: all of
 * them, or those that variables.forcing names. */
static void offer_forcings(tl_ctx *ctx, const editor *e, json_t *names)
{
    json_t *usual = tl_json_own(ctx, json_array());
    for (int i = 0; i < TL_USUAL_FORCINGS; i++)
        append_name(usual, tl_forcing_usual_name(i));
    json_array_extend(e->offered, usual);

    const json_t *given = e->recipe->variables.forcing;
    const json_t *wanted = given ? expand(ctx, e, "forcing", given) : usual;
    for (int i = 0; !e->recipe->variables.set && i < TL_USUAL_FORCINGS; i++)
        if (tl_json_has(wanted, tl_forcing_usual_name(i)))
            append_name(names, tl_forcing_usual_name(i));
}

/* Fills e->offered. Returns the names that a model from scratch has without being asked. */
static json_t *offer_all(tl_ctx *ctx, const editor *e)
{
    json_t *names = tl_json_own(ctx, json_array());
    offer_fields(e, e->datasets[0]);
    if (e->from_scratch && !e->recipe->variables.set)
        json_array_extend(names, e->offered);
    for (size_t d = 1; d < e->n_datasets; d++)
        offer_fields(e, e->datasets[d]);
    if (e->from_scratch && e->datasets[0]->lacks_forcings)
        offer_forcings(ctx, e, names);
    return names;
}

/* Applies variables.set, variables.drop and variables.add. `wanted` gains the names of the first and last. */
static void select_variables(tl_ctx *ctx, editor *e, json_t *wanted)
{
    json_array_extend(wanted, expand(ctx, e, "set", e->recipe->variables.set));
    const json_t *dropped = expand(ctx, e, "drop", e->recipe->variables.drop);
    json_array_extend(wanted, expand(ctx, e, "add", e->recipe->variables.add));

    size_t kept = 0;
    for (size_t i = 0; i < e->count; i++) {
        const tl_variable *v = &e->variables[i];
        bool is_dropped =
            tl_json_has(dropped, v->name) || (v->former_name && tl_json_has(dropped, v->former_name));
        bool is_left_out = e->recipe->variables.set && !tl_json_has(wanted, v->name);
        if (!is_dropped && !is_left_out)
            e->variables[kept++] = *v;
    }
    e->count = kept;

    json_t *added = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < json_array_size(wanted); i++)
        if (!tl_json_has(dropped, name_at(wanted, i)) && !named(e, name_at(wanted, i)))
            append_name(added, name_at(wanted, i));
    tl_lacking_derive(ctx, e->recipe, e->datasets, e->n_datasets,
                      &(tl_variables){.items = e->variables, .count = (int)e->count}, added);
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(added); i++)
        add_variable(ctx, e, name_at(added, i));
}

void tl_variables_edit(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *const *datasets, size_t count,
                       tl_model_config *config)
{
    editor e = {.recipe = recipe,
                .datasets = datasets,
                .n_datasets = count,
                .variables = tl_model_config_variables(ctx, config),
                .count = (size_t)config->variables.count,
                .capacity = (size_t)config->variables.count,
                .bounds = tl_model_config_bounds(ctx, config),
                .offered = tl_json_own(ctx, json_array()),
                .timestep = config->timestep,
                .from_scratch = config->variables.count == 0};

    /* A base's variables are renamed before the selection, and new ones after it. */
    json_t *wanted = offer_all(ctx, &e);
    if (!e.from_scratch)
        rename_variables(ctx, &e);
    select_variables(ctx, &e, wanted);
    if (e.from_scratch)
        rename_variables(ctx, &e);

    for (size_t i = 0; i < e.count; i++)
        complete_meaning(ctx, &e, &e.variables[i]);
    set_roles(ctx, &e);
    mend_bounds(ctx, &e);
    mend_copies(ctx, &e);
    config->post = mended_post_processors(ctx, &e, config->post);
    tl_model_config_set_variables(ctx, config, e.variables, e.count, e.bounds);
}

bool tl_variables_base_has(const tl_variables *of_base, const tl_variable *variable)
{
    int index = tl_variables_find(of_base, variable->name);
    if (index < 0 && variable->former_name)
        index = tl_variables_find(of_base, variable->former_name);
    return index >= 0 && of_base->items[index].role == variable->role;
}
