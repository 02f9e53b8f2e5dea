/* It takes the steps of a warm start, without the graph, and goes on past each variable that would stop it.
 */
#include "inspect/mapping.h"

#include "base/lists.h"
#include "base/path.h"
#include "base/yaml.h"
#include "catalog/files.h"
#include "checks/scale.h"
#include "dataset/derived/derivation.h"
#include "inspect/inspect.h"
#include "job/datasets.h"
#include "job/inherit.h"
#include "job/locate.h"
#include "job/model_config.h"
#include "job/points.h"
#include "recipe/command_line.h"
#include "recipe/domains.h"
#include "recipe/table.h"

static const char kind[] = "mapping";

/* The dataset, and the model that a warm start would make for it. */
typedef struct {
    const tl_dataset *dataset;
    const tl_variables *variables;
    tl_variable_map_rules rules;
} trial;

/* Settings and datasets */

/* The one that the settings name, or else the base's only one, whose settings then hold. */
static const char *domain_name(tl_ctx *ctx, const json_t *settings, const json_t *stored)
{
    const json_t *given = tl_domain_names(ctx, settings), *known = tl_domain_names(ctx, stored);
    if (json_array_size(given) > 1)
        tl_fail_usage(ctx, "the settings name several domains; give only those of the dataset's");
    if (json_array_size(given) > 0)
        return json_string_value(json_array_get(given, 0));
    return json_array_size(known) == 1 ? json_string_value(json_array_get(known, 0)) : "region";
}

/* The settings with the dataset under this key. */
static json_t *with_dataset(tl_ctx *ctx, const json_t *settings, const char *key, const char *dataset)
{
    const char *word = tl_format(ctx, "%s=%s", key, dataset);
    json_t *all = tl_json_own(ctx, json_copy((json_t *)settings));
    json_object_update(all, tl_command_line_settings(ctx, &word, 1));
    return all;
}

/* It has only the domain of this name, or none for NULL. NULL after an error. */
static tl_recipe *recipe_for(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings, const char *name)
{
    const json_t *stored = tl_json_at(base->description, "recipe");
    tl_recipe *recipe = tl_recipe_new(ctx, settings, stored, TL_OF_MODEL);
    if (!recipe || !tl_ok(ctx))
        return NULL;

    tl_domain_recipe *own = TL_NEW(ctx, tl_domain_recipe, 1);
    for (size_t d = 0; name && d < recipe->n_domains; d++)
        if (recipe->domains[d].name && tl_equal(recipe->domains[d].name, name))
            *own = recipe->domains[d];
    recipe->domains = own;
    recipe->n_domains = 1;

    /* A region can be looked at without the base's global dataset. */
    bool has_globe = json_object_get(settings, "global") ||
                     tl_locate_finds(ctx, json_object_get(stored, "global"), recipe->data.search);
    if (!has_globe || own->rim > 0)
        recipe->global = NULL;
    tl_inherit_datasets(ctx, recipe, base);
    return tl_ok(ctx) ? recipe : NULL;
}

/* Gives the globe its units, which a region follows. Its faults are not this dataset's. */
static void map_globe(tl_ctx *ctx, const trial *t, const tl_dataset *globe)
{
    tl_variable_map_rules rules = t->rules;
    rules.global = true;
    for (int v = 0; tl_ok(ctx) && v < t->variables->count; v++) {
        tl_variable_map_new(ctx, globe, &t->variables->items[v], rules);
        if (!tl_ok(ctx))
            tl_recover(ctx);
    }
}

/* `region` is NULL if the dataset is the global one. */
static trial design(tl_ctx *ctx, const tl_checkpoint *base, const tl_recipe *recipe, const json_t *settings,
                    const tl_dataset *region)
{
    const tl_dataset *globe = recipe->global ? tl_datasets_open_global(ctx, recipe) : NULL;
    const tl_dataset *datasets[] = {globe ? globe : region, region};
    const tl_model_config *config =
        tl_ok(ctx) ? tl_model_config_design(ctx, recipe, settings, base->config, datasets, region ? 2 : 1)
                   : NULL;
    if (!config)
        return (trial){0};

    trial t = {.dataset = region ? region : globe,
               .variables = &config->variables,
               .rules = tl_variable_map_rules_of(recipe, recipe->domains)};
    t.rules.timestep = config->timestep;
    t.rules.global = !region;
    if (region && globe) {
        map_globe(ctx, &t, globe);
        t.rules.globe = globe;
    }
    return t;
}

/* The dataset is a region, unless it covers the globe and the settings name neither a globe nor a domain. */
static trial prepare(tl_ctx *ctx, const tl_checkpoint *base, const char *dataset, const json_t *settings)
{
    const char *name = domain_name(ctx, settings, tl_json_at(base->description, "recipe"));
    const json_t *as_region = with_dataset(ctx, settings, tl_domain_dataset_key(ctx, name), dataset);
    const tl_recipe *recipe = recipe_for(ctx, base, as_region, name);
    const tl_dataset *region = recipe ? tl_datasets_open_regional(ctx, recipe->domains) : NULL;
    if (!region)
        return (trial){0};

    bool is_told = json_object_get(settings, "global") || json_array_size(tl_domain_names(ctx, settings)) > 0;
    if (is_told || !tl_points_cover_globe(ctx, region))
        return design(ctx, base, recipe, as_region, region);

    const json_t *as_globe = with_dataset(ctx, settings, "global", dataset);
    recipe = recipe_for(ctx, base, as_globe, NULL);
    return recipe ? design(ctx, base, recipe, as_globe, NULL) : (trial){0};
}

/* One variable */

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text && *text)
        json_object_set_new(object, key, json_string(text));
}

static const char *period_text(tl_ctx *ctx, int64_t seconds)
{
    return seconds > 0 ? tl_format(ctx, "%s", tl_duration_label((double)seconds).text) : NULL;
}

static const char *units_step(tl_ctx *ctx, const tl_field *field)
{
    tl_conversion to = field->conversion;
    const char *factor = to.scale != 1 ? tl_format(ctx, "times %g", to.scale) : "";
    if (to.offset == 0)
        return factor;
    return tl_format(ctx, "%s%s%s %g", factor, *factor ? ", " : "", to.offset > 0 ? "plus" : "minus",
                     fabs(to.offset));
}

/* All that happens to the values between the files and the model, in its order. */
static const char *conversion_text(tl_ctx *ctx, const trial *t, const tl_field *field, tl_variable_map map)
{
    const json_t *metadata =
        json_object_get(tl_json_at(t->dataset->attributes, "variables_metadata"), field->name);
    const char *steps[] = {
        field->derivation ? tl_format(ctx, "from %s", field->derivation) : "",
        json_is_true(tl_json_at(metadata, "turned_from_grid")) ? "turned from the grid's axes" : "",
        field->converted ? units_step(ctx, field) : "",
        map.terms > 1 ? tl_format(ctx, "%s of %d dates", tl_process_names[field->meaning.process], map.terms)
                      : ""};

    const char *text = "";
    for (size_t i = 0; i < TL_COUNT(steps); i++)
        text = tl_format(ctx, "%s%s%s", text, *text && *steps[i] ? "; " : "", steps[i]);
    return text;
}

/* What the dataset says of the field, before the model has changed its units. */
static void describe_field(tl_ctx *ctx, const tl_field *field, json_t *row)
{
    set_text(row, "field", field->name);
    if (json_array_size(field->aliases) > 0)
        json_object_set_new(row, "original_names", json_deep_copy(field->aliases));
    set_text(row, "units", field->meaning.units);
    if (field->meaning.period > 0 || field->period_unknown) {
        set_text(row, "period",
                 field->meaning.period > 0 ? period_text(ctx, field->meaning.period) : "unknown");
        set_text(row, "process", tl_process_names[field->meaning.process]);
    }
}

static void describe_map(tl_ctx *ctx, const trial *t, const tl_variable *variable, tl_variable_map map,
                         json_t *row)
{
    if (map.field < 0) {
        const char *absent = map.masked ? "masked" : "lacking";
        set_text(row, "source", map.compute ? "computed" : absent);
        if (!map.compute && !map.masked)
            set_text(row, "needs", tl_derivation_needs(ctx, variable->name));
        return;
    }

    const tl_field *field = &t->dataset->fields[map.field];
    tl_conversion to = field->converted ? field->conversion : TL_SAME_UNITS;
    set_text(row, "source", field->derivation ? "derived" : "stored");
    if (!*variable->meaning.units)
        set_text(row, "model_units", field->meaning.units);
    set_text(row, "model_period", period_text(ctx, map.period * map.terms));
    set_text(row, "conversion", conversion_text(ctx, t, field, map));
    json_object_set_new(row, "scale", tl_json_real(to.scale));
    json_object_set_new(row, "offset", tl_json_real(to.offset));
}

/* Returns a new reference to the variable's row. Its map is left without a field if it has a problem. */
static json_t *try_variable(tl_ctx *ctx, const trial *t, const tl_variable *variable, tl_variable_map *map)
{
    json_t *row = json_pack("{ss ss}", "name", variable->name, "role", tl_role_names[variable->role]);
    int field = tl_variable_map_find_field(t->dataset, variable);
    if (field >= 0)
        describe_field(ctx, &t->dataset->fields[field], row);
    set_text(row, "model_units", variable->meaning.units);
    set_text(row, "model_period", period_text(ctx, variable->meaning.period));

    *map = tl_variable_map_new(ctx, t->dataset, variable, t->rules);
    const char *problem = tl_ok(ctx) ? NULL : tl_recover(ctx);
    describe_map(ctx, t, variable, *map, row);
    set_text(row, "problem", problem);
    if (problem)
        map->field = -1;
    return row;
}

/* All variables */

static json_t *unused_fields(tl_ctx *ctx, const tl_dataset *dataset, const json_t *rows)
{
    json_t *names = json_array();
    for (const tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++) {
        bool used = false;
        for (size_t f = 0; f < dataset->n_fields; f++) {
            tl_words sources = tl_split(ctx, dataset->fields[f].derivation, ", ");
            for (size_t s = 0; s < sources.count; s++)
                used |= tl_equal(sources.items[s], field->name);
        }
        for (size_t r = 0; r < json_array_size(rows); r++)
            used |= tl_json_has(tl_json_at(json_array_get(rows, r), "field"), field->name);
        if (!used)
            json_array_append_new(names, json_string(field->name));
    }
    return names;
}

json_t *tl_inspect_mapping(tl_ctx *ctx, const char *path, const char *const *words, size_t count)
{
    const json_t *settings = tl_command_line_settings(ctx, words + 1, count - 1);
    const tl_checkpoint *base = tl_ok(ctx) ? tl_checkpoint_open(ctx, path) : NULL;
    if (!base || !tl_require(ctx, base->config && base->n_graphs > 0,
                             "%s is no model on a graph; give the base first, and then the dataset", path))
        return NULL;
    trial t = prepare(ctx, base, words[0], settings);
    if (!tl_ok(ctx) || !t.dataset)
        return NULL;

    json_t *rows = json_array(), *lacking = json_array();
    tl_variable_map *maps = TL_NEW(ctx, tl_variable_map, (size_t)t.variables->count);
    bool fits = true;
    for (int v = 0; v < t.variables->count; v++) {
        json_t *row = try_variable(ctx, &t, &t.variables->items[v], &maps[v]);
        if (tl_json_has(tl_json_at(row, "source"), "lacking"))
            json_array_append(lacking, tl_json_at(row, "name"));
        fits &= !tl_json_at(row, "problem");
        json_array_append_new(rows, row);
    }

    tl_scale_check(ctx, t.dataset, t.variables, maps, t.rules);
    const char *wrong_scale = tl_ok(ctx) ? NULL : tl_recover(ctx);

    json_t *report = tl_json_own(ctx, json_pack("{ss}", "kind", kind));
    set_text(report, "base", tl_scrub(tl_format(ctx, "%s", path)));
    set_text(report, "dataset", tl_scrub(tl_format(ctx, "%s", t.dataset->path)));
    set_text(report, "part", t.rules.global ? "globe" : "region");
    set_text(report, "frequency", period_text(ctx, t.dataset->frequency));
    set_text(report, "timestep", period_text(ctx, t.rules.timestep));
    json_object_set_new(report, "variables", rows);
    json_object_set_new(report, "unused", unused_fields(ctx, t.dataset, rows));
    json_object_set_new(report, "lacking", lacking);
    set_text(report, "wrong_scale", wrong_scale);
    json_object_set_new(report, "fits", json_boolean(fits && !wrong_scale && json_array_size(lacking) == 0));
    return report;
}

bool tl_inspect_takes_for_mapping(tl_ctx *ctx, const char *first, const char *second)
{
    size_t before_sign = strcspn(second, "=");
    bool is_setting = second[before_sign] && strcspn(second, "/{[") > before_sign && !tl_path_exists(second);
    bool is_run = tl_path_exists(tl_format(ctx, "%s/run.json", first));
    return !is_setting && (is_run || !(tl_files_hold_data(ctx, first) || tl_yaml_has_suffix(first)));
}

bool tl_inspect_is_mapping(const json_t *report)
{
    return tl_json_has(tl_json_at(report, "kind"), kind);
}

/* The text */

static const char *meaning_text(tl_ctx *ctx, const json_t *row, const char *units_key, const char *period_key)
{
    const char *units = tl_json_string(row, units_key, ""), *period = tl_json_string(row, period_key, NULL);
    return period ? tl_format(ctx, "%s%sover %s", units, *units ? " " : "", period) : units;
}

/* A new reference to the columns that fit a terminal. */
static json_t *short_row(tl_ctx *ctx, const json_t *row)
{
    const char *source = tl_json_string(row, "source", ""), *needs = tl_json_string(row, "needs", NULL);
    const char *field = tl_equal(source, "stored") ? tl_json_string(row, "field", "") : source;
    const char *original = json_string_value(json_array_get(tl_json_at(row, "original_names"), 0));
    if (original)
        field = tl_format(ctx, "%s (%s)", field, original);
    const char *conversion =
        needs ? tl_format(ctx, "follows from %s", needs) : tl_json_string(row, "conversion", "");
    return json_pack("{ss ss ss ss ss}", "name", tl_json_string(row, "name", ""), "field", field, "data",
                     meaning_text(ctx, row, "units", "period"), "model",
                     meaning_text(ctx, row, "model_units", "model_period"), "conversion", conversion);
}

void tl_inspect_print_mapping(FILE *out, const json_t *report)
{
    tl_ctx ctx = {0};
    json_t *shown = tl_json_own(&ctx, json_copy((json_t *)report)), *rows = json_array(),
           *problems = json_object();
    const json_t *variables = tl_json_at(report, "variables");
    for (size_t r = 0; r < json_array_size(variables); r++) {
        const json_t *row = json_array_get(variables, r);
        json_array_append_new(rows, short_row(&ctx, row));
        if (tl_json_at(row, "problem"))
            json_object_set(problems, tl_json_string(row, "name", ""), tl_json_at(row, "problem"));
    }

    json_object_del(shown, "kind");
    json_object_set_new(shown, "variables", rows);
    if (json_object_size(problems) > 0)
        json_object_set(shown, "problems", problems);
    json_decref(problems);
    tl_inspect_print(out, shown, false);
    tl_ctx_close(&ctx);
}
