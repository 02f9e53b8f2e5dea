#include "job/variables.h"

#include "base/text.h"
#include "dataset/variable_map.h"
#include "model/config.h"

#include <fnmatch.h>
#include <strings.h>

typedef struct {
    const tl_recipe *recipe;
    const tl_dataset *const *datasets;
    size_t n_datasets;
    json_t *variables, *bounds;
    json_t *offered; /* the names of the other fields */
    int64_t timestep;
    bool from_scratch;
} editor;

double tl_level_weight(int level)
{
    return level < 0 ? 1 : fmax(0.2, level / 1000.0);
}

static const char *text_at(const json_t *list, size_t index)
{
    const json_t *item = json_array_get(list, index);
    return json_is_string(item) ? json_string_value(item) : tl_json_string(item, "name", "");
}

/* The variable with this value under the key, or NULL. */
static json_t *find(const editor *e, const char *key, const char *name)
{
    for (size_t i = 0; i < json_array_size(e->variables); i++)
        if (tl_json_has(tl_json_at(json_array_get(e->variables, i), key), name))
            return json_array_get(e->variables, i);
    return NULL;
}

static void add_mlpp47(tl_ctx *ctx, json_t *names)
{
    static const char *const single[] = {"10u",
                                         "10v",
                                         "2d",
                                         "2t",
                                         "msl",
                                         "sp",
                                         "skt",
                                         "tp",
                                         "lsm",
                                         "z",
                                         "insolation",
                                         "cos_julian_day",
                                         "sin_julian_day",
                                         "cos_latitude",
                                         "sin_latitude",
                                         "cos_local_time",
                                         "sin_local_time",
                                         "cos_longitude",
                                         "sin_longitude"};
    static const int levels[] = {50, 100, 150, 200, 250, 300, 400, 500, 700, 850, 925, 1000};
    for (size_t i = 0; i < TL_COUNT(single); i++)
        json_array_append_new(names, json_string(single[i]));
    for (const char *parameter = "qtuvz"; *parameter; parameter++)
        for (size_t i = 0; i < TL_COUNT(levels); i++)
            json_array_append_new(names, json_string(tl_format(ctx, "%c_%d", *parameter, levels[i])));
}

static size_t add_matches(const editor *e, const char *pattern, int flags, json_t *names)
{
    size_t count = 0;
    const json_t *lists[] = {e->variables, e->offered};
    for (size_t l = 0; l < TL_COUNT(lists); l++) {
        for (size_t i = 0; i < json_array_size(lists[l]); i++) {
            const char *name = text_at(lists[l], i);
            bool matches = fnmatch(pattern, name, flags) == 0;
            count += matches;
            if (matches && !tl_json_has(names, name))
                json_array_append_new(names, json_string(name));
        }
    }
    return count;
}

/* The name of the field that its files called so, or NULL. */
static const char *name_for_alias(const editor *e, const char *alias)
{
    for (size_t d = 0; d < e->n_datasets; d++) {
        int field = tl_dataset_field(e->datasets[d], alias);
        if (field >= 0)
            return e->datasets[d]->fields[field].name;
    }
    return NULL;
}

/* An entry is the set MLPP-47, a name, a pattern, or a parameter that stands for its levels. */
static json_t *expand(tl_ctx *ctx, const editor *e, const char *key, const json_t *entries)
{
    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(entries); i++) {
        const char *entry = text_at(entries, i);
        if (strcasecmp(entry, "mlpp-47") == 0 || strcasecmp(entry, "mlpp47") == 0)
            add_mlpp47(ctx, names);
        else if (add_matches(e, entry, 0, names) || add_matches(e, entry, FNM_CASEFOLD, names) ||
                 add_matches(e, tl_format(ctx, "%s_[0-9]*", entry), FNM_CASEFOLD, names))
            continue;
        else if (name_for_alias(e, entry))
            json_array_append_new(names, json_string(name_for_alias(e, entry)));
        else if (tl_require(ctx, tl_forcing_named(entry),
                            "variables.%s names %s, which neither the model nor %s has; tl-inspect lists "
                            "their variables",
                            key, entry, e->n_datasets > 1 ? "any dataset" : e->datasets[0]->path))
            json_array_append_new(names, json_string(entry));
    }
    return names;
}

static bool is_unit_range(const char *name)
{
    return tl_equal(name, "lsm") || tl_forcing_named(name);
}

/* From scratch, a list that is given is complete. */
static tl_role natural_role(const editor *e, const tl_field *field)
{
    if (!(e->from_scratch && e->recipe->variables.forcing) &&
        (field->forcing || is_unit_range(field->name) || tl_among(field->name, "z orog sdor slor")))
        return TL_FORCING;
    return !(e->from_scratch && e->recipe->variables.diagnostic) &&
                   (field->meaning.period > 0 || tl_is_precipitation(field->name))
               ? TL_DIAGNOSTIC
               : TL_PROGNOSTIC;
}

static tl_variable design(tl_ctx *ctx, const editor *e, const tl_dataset *dataset, const tl_field *field)
{
    tl_meaning meaning = field->meaning;
    int64_t own = meaning.period > 0 || !tl_has_period(field->name, meaning)
                      ? meaning.period
                      : e->recipe->data.accumulated_over;
    if (own > 0 && own < e->timestep && dataset->frequency <= own && meaning.process != TL_OTHER_PROCESS)
        meaning.period = e->timestep;
    else if (field->unstated)
        meaning.period = own;
    tl_statistics s = tl_statistics_over(field, meaning.period > 0 ? own : 0, meaning.period);
    tl_check(ctx, isfinite(s.mean + s.stdev),
             "%s has no finite statistics for %s; list it under variables.drop", dataset->path, field->name);
    int level;
    tl_split_level(field->name, &level);
    /* A constant field has no deviation but rounding. Precipitation keeps its zero, so that it can be bounded
     * there. */
    bool as_it_is = is_unit_range(field->name);
    double scale = as_it_is ? 1 : s.stdev > 1e-6 * fabs(s.mean) ? s.stdev : fmax(fabs(s.mean), 1);
    double centre = as_it_is || tl_is_precipitation(field->name) ? 0 : s.mean;
    return (tl_variable){.name = field->name,
                         .role = natural_role(e, field),
                         .mul = (float)(1 / scale),
                         .add = (float)(-centre / scale),
                         .mean = s.mean,
                         .stdev = s.stdev,
                         .fill = NAN,
                         .regional = dataset != e->datasets[0],
                         .loss_weight = tl_level_weight(level),
                         .meaning = meaning};
}

static void add_variable(tl_ctx *ctx, const editor *e, const char *name)
{
    if (find(e, "name", name))
        return;
    if (find(e, "former_name", name))
        tl_fail_usage(ctx, "%s cannot be added, since it is the former name of %s; use that name", name,
                      tl_json_string(find(e, "former_name", name), "name", ""));
    size_t d = 0;
    while (d < e->n_datasets && tl_dataset_field(e->datasets[d], name) < 0)
        d++;
    tl_variable variable = {name,         .role = TL_FORCING, .mul = 1,       .mean = NAN,
                            .stdev = NAN, .fill = NAN,        .meaning = {""}};
    if (d < e->n_datasets)
        variable =
            design(ctx, e, e->datasets[d], &e->datasets[d]->fields[tl_dataset_field(e->datasets[d], name)]);
    else
        tl_check(
            ctx, tl_forcing_named(name),
            "variables.set or variables.add asks for %s, which no dataset has; list it under variables.drop",
            name);
    json_array_append_new(e->variables, tl_variable_json(&variable));
    if (variable.role != TL_FORCING && tl_is_precipitation(variable.name))
        json_array_append_new(e->bounds, tl_bound_json(tl_json_own(ctx, json_pack("[s]", variable.name)), 0,
                                                       INFINITY, false, NULL));
}

static void rename_variables(tl_ctx *ctx, const editor *e)
{
    const char *before;
    json_t *after;
    json_object_foreach ((json_t *)e->recipe->variables.rename, before, after) {
        json_t *variable = find(e, "name", before), *taken = find(e, "name", json_string_value(after));
        if (!variable && tl_json_has(tl_json_at(taken, "former_name"), before))
            continue;
        if (!variable || (taken && taken != variable))
            tl_fail_usage(ctx,
                          "variables.rename.%s: the model has %s%s; write the model's name, then one that it "
                          "does not have",
                          before, taken ? json_string_value(after) : "no ", taken ? " already" : before);
        json_object_set(variable, "former_name", tl_json_at(variable, "name"));
        json_object_set(variable, "name", after);
    }
}

/* The present name of an output, or NULL if there is none any more. */
static json_t *output_for(const editor *e, const char *name)
{
    const json_t *variable = find(e, "name", name) ? find(e, "name", name) : find(e, "former_name", name);
    return tl_json_has(tl_json_at(variable, "role"), tl_role_names[TL_FORCING])
               ? NULL
               : tl_json_at(variable, "name");
}

static void mend_bounds(tl_ctx *ctx, const editor *e)
{
    for (size_t b = json_array_size(e->bounds); b-- > 0;) {
        json_t *bound = json_array_get(e->bounds, b), *names = json_array();
        for (size_t i = 0; i < json_array_size(tl_json_at(bound, "variables")); i++)
            json_array_append(names, output_for(e, text_at(tl_json_at(bound, "variables"), i)));
        json_object_set_new(bound, "variables", names);
        const char *total = tl_json_string(bound, "total", NULL);
        if (json_array_size(names) == 0)
            json_array_remove(e->bounds, b);
        else if (total && json_object_set(bound, "total", output_for(e, total)) != 0)
            tl_fail_usage(
                ctx, "%s is forecast as a fraction of %s, which would be no output; drop both or neither",
                text_at(names, 0), total);
    }
}

static void set_roles(tl_ctx *ctx, const editor *e)
{
    const json_t *lists[TL_ROLES] = {e->recipe->variables.forcing, e->recipe->variables.prognostic,
                                     e->recipe->variables.diagnostic};
    for (tl_role role = 0; role < TL_ROLES; role++) {
        const json_t *given = lists[role], *names = expand(ctx, e, tl_role_names[role], given);
        lists[role] = names;
        for (size_t i = 0; i < json_array_size(names); i++) {
            for (tl_role other = 0; other < role; other++)
                if (tl_json_has(lists[other], text_at(names, i)))
                    tl_fail_usage(ctx, "%s is under both variables.%s and variables.%s; remove one",
                                  text_at(names, i), tl_role_names[other], tl_role_names[role]);
            json_t *variable = find(e, "name", text_at(names, i));
            if (!variable && tl_json_has(given, text_at(names, i)) &&
                !tl_json_has(e->recipe->variables.drop, text_at(names, i)))
                tl_fail_usage(
                    ctx,
                    "variables.%s names %s, which the model does not have; list it under variables.add too",
                    tl_role_names[role], text_at(names, i));
            json_object_set_new(variable, "role", json_string(tl_role_names[role]));
        }
    }
}

/* The variable's field in the first dataset that has one; or NULL. */
static const tl_field *field_for(const editor *e, const tl_variable *variable)
{
    for (size_t d = 0; d < e->n_datasets; d++) {
        int field = tl_field_of(e->datasets[d], variable);
        if (field >= 0)
            return &e->datasets[d]->fields[field];
    }
    return NULL;
}

/* Where a base does not say what a variable means, the data does. */
static void complete_meaning(tl_ctx *ctx, const editor *e, json_t *json)
{
    tl_variable variable = {.name = tl_json_string(json, "name", ""),
                            .former_name = tl_json_string(json, "former_name", NULL)};
    const tl_field *field = field_for(e, &variable);
    tl_meaning found = field ? field->meaning : (tl_meaning){0};
    if (!tl_json_at(json, "level_type") && found.level_type)
        json_object_set_new(json, "level_type", json_string(found.level_type));

    bool has_period = tl_json_int(json, "period_seconds", 0) > 0,
         accumulates = tl_is_accumulation(variable.name) ||
                       (variable.former_name && tl_is_accumulation(variable.former_name)),
         processed = found.period > 0 || found.process != TL_SUM;
    /* A temperature or a wind without a period is that of an instant, whatever other data may hold. */
    if (tl_json_at(json, "process") || !(processed || accumulates) ||
        (!has_period && tl_is_state(tl_parameter_of(ctx, variable.name, NULL))))
        return;
    if (processed || has_period)
        json_object_set_new(json, "process", json_string(tl_process_names[found.process]));
    if (!has_period && !accumulates)
        json_object_set_new(json, "period_seconds", json_integer(found.period));
}

/* Leaves out the fields that feed the model already, perhaps in another letter case. */
static void offer(const editor *e, const tl_dataset *dataset)
{
    bool taken[TL_MAX_VARIABLES] = {0};
    for (size_t i = 0; i < json_array_size(e->variables); i++) {
        int field = tl_dataset_field(dataset, text_at(e->variables, i));
        if (field >= 0)
            taken[field] = true;
    }
    for (size_t f = 0; f < dataset->n_fields; f++)
        if (!taken[f])
            json_array_append_new(e->offered, json_string(dataset->fields[f].name));
}

/* All the usual ones or, if variables.forcing is given, those among them that it names. */
static void add_forcings(tl_ctx *ctx, const editor *e, json_t *names)
{
    const json_t *given = e->recipe->variables.forcing;
    json_t *usual = tl_json_own(ctx, json_array());
    for (int i = 0; i < TL_USUAL_FORCINGS; i++)
        json_array_append_new(usual, json_string(tl_usual_forcing(i)));
    json_array_extend(e->offered, usual);
    const json_t *wanted = given ? expand(ctx, e, "forcing", given) : usual;
    for (int i = 0; !e->recipe->variables.set && i < TL_USUAL_FORCINGS; i++)
        if (tl_json_has(wanted, tl_usual_forcing(i)))
            json_array_append_new(names, json_string(tl_usual_forcing(i)));
}

void tl_edit_variables(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *const *datasets, size_t count,
                       json_t *model)
{
    editor e = {recipe,
                datasets,
                count,
                tl_json_at(model, "variables"),
                tl_json_at(model, "bounds"),
                tl_json_own(ctx, json_array()),
                tl_json_int(model, "timestep_seconds", 0),
                false};
    e.from_scratch = json_array_size(e.variables) == 0;
    json_t *first = tl_json_own(ctx, json_array());
    for (size_t d = 0; d < count; d++) {
        offer(&e, datasets[d]);
        if (d == 0 && e.from_scratch && !recipe->variables.set)
            json_array_extend(first, e.offered);
    }
    if (e.from_scratch && datasets[0]->lacks_forcings)
        add_forcings(ctx, &e, first);
    if (!e.from_scratch)
        rename_variables(ctx, &e);
    json_t *set = expand(ctx, &e, "set", recipe->variables.set),
           *drop = expand(ctx, &e, "drop", recipe->variables.drop);
    json_array_extend(first, set);
    json_array_extend(first, expand(ctx, &e, "add", recipe->variables.add));
    for (size_t i = json_array_size(e.variables); i-- > 0;) {
        const json_t *variable = json_array_get(e.variables, i);
        bool listed = tl_json_has(first, text_at(e.variables, i));
        if (tl_json_has(drop, text_at(e.variables, i)) ||
            tl_json_has(drop, tl_json_string(variable, "former_name", "")) ||
            (recipe->variables.set && !listed))
            json_array_remove(e.variables, i);
    }
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(first); i++)
        if (!tl_json_has(drop, text_at(first, i)))
            add_variable(ctx, &e, text_at(first, i));
    if (e.from_scratch)
        rename_variables(ctx, &e);
    for (size_t i = 0; i < json_array_size(e.variables); i++)
        complete_meaning(ctx, &e, json_array_get(e.variables, i));
    set_roles(ctx, &e);
    mend_bounds(ctx, &e);
}
