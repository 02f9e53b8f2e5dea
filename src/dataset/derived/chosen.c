#include "dataset/derived/chosen.h"

#include "dataset/derived/derivation.h"
#include "dataset/derived/derived.h"
#include "dataset/variable_sets.h"
#include "dataset/views/reader.h"

#include <stdlib.h>

/* All that the files have, as fields without points or dates. Field f is the catalog's series f. */
static const tl_dataset *outline_of(tl_ctx *ctx, tl_catalog *catalog, const char *path,
                                    const tl_from_files_options *choices)
{
    tl_dataset *outline = TL_NEW(ctx, tl_dataset, 1);
    *outline = (tl_dataset){
        .path = path, .n_fields = catalog->n_series, .fields = TL_NEW(ctx, tl_field, catalog->n_series)};
    for (size_t s = 0; s < catalog->n_series; s++) {
        const tl_field_identity *identity = &catalog->series[s].identity;
        tl_meaning meaning = {.units = identity->units, .process = identity->process};
        if (identity->level.kind == TL_PRESSURE_LEVEL || identity->level.kind == TL_MODEL_LEVEL)
            meaning.level_type = identity->level.kind == TL_PRESSURE_LEVEL ? "pl" : "ml";
        outline->fields[s] =
            (tl_field){.name = tl_from_files_name(ctx, catalog, choices, &catalog->series[s]),
                       .meaning = meaning,
                       .period_unknown = identity->processed};
    }
    return outline;
}

static bool has_levels_of(tl_ctx *ctx, const tl_dataset *outline, const char *parameter)
{
    for (size_t f = 0; f < outline->n_fields; f++)
        if (tl_equal(tl_parameter_of(ctx, outline->fields[f].name, NULL), parameter))
            return true;
    return false;
}

static bool names_a_level_of(tl_ctx *ctx, const json_t *entries, const char *parameter)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        if (!tl_equal(entry, parameter) && tl_equal(tl_parameter_of(ctx, entry, NULL), parameter))
            return true;
    }
    return false;
}

/* What is asked for, sorted by where it comes from. All three are lists of names. */
typedef struct {
    json_t *stored, *derived, *sources;
} request;

/* A parameter that the files have on levels stands for those. But beside z_500, z is that of the ground. */
static request sort_entries(tl_ctx *ctx, const tl_catalog *catalog, const tl_dataset *outline,
                            const json_t *entries)
{
    request r = {.stored = tl_json_own(ctx, json_array()),
                 .derived = tl_json_own(ctx, json_array()),
                 .sources = tl_json_own(ctx, json_array())};
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        bool is_stored = has_levels_of(ctx, outline, entry) && !names_a_level_of(ctx, entries, entry);
        json_t *names = is_stored ? NULL : tl_derivation_names(ctx, outline, entry);
        if (json_array_size(names) > 0)
            json_array_extend(r.derived, names);
        else
            json_array_append(r.stored, json_array_get(entries, i));
    }

    for (size_t i = 0; i < json_array_size(r.derived); i++) {
        const tl_derivation *derivation =
            tl_derivation_find(ctx, outline, json_string_value(json_array_get(r.derived, i)));
        for (size_t s = 0; derivation && s < derivation->n_sources; s++)
            if (derivation->sources[s].field >= 0)
                json_array_append_new(r.sources,
                                      json_string(catalog->series[derivation->sources[s].field].name));
    }
    return r;
}

/* Replaces the name of a set with its variables. Its computed forcings become a choice of their own. */
static const json_t *without_sets(tl_ctx *ctx, tl_from_files_options *choices)
{
    json_t *entries = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < json_array_size(choices->variables); i++) {
        json_t *entry = json_array_get(choices->variables, i);
        const json_t *set = tl_variable_set(ctx, json_string_value(entry));
        if (!set)
            json_array_append(entries, entry);
        for (size_t v = 0; v < json_array_size(set); v++) {
            if (tl_forcing_named(json_string_value(json_array_get(set, v))))
                choices->forcings = true;
            else
                json_array_append(entries, json_array_get(set, v));
        }
    }
    return entries;
}

static bool lacks_units(const tl_dataset *files)
{
    for (size_t f = 0; f < files->n_fields; f++)
        if (!*files->fields[f].meaning.units && !tl_forcing_named(files->fields[f].name))
            return true;
    return false;
}

static int by_name(const void *one, const void *other)
{
    return strcmp((*(const tl_field *const *)one)->name, (*(const tl_field *const *)other)->name);
}

/* Leaves out the fields that are only sources. `extended` has the fields of `files`, and then the derived
 * ones. */
static tl_dataset *without_sources(tl_ctx *ctx, const tl_dataset *extended, const tl_dataset *files,
                                   const json_t *stored)
{
    const tl_from_files *state = tl_from_files_of(files);
    const tl_field **kept = TL_NEW(ctx, const tl_field *, extended->n_fields);
    size_t count = 0;
    for (size_t f = 0; f < extended->n_fields; f++) {
        const tl_field_series *series = f < files->n_fields ? state->fields[f].series : NULL;
        if (!series || tl_from_files_lists(state->catalog, series, stored))
            kept[count++] = &extended->fields[f];
    }
    qsort((void *)kept, count, sizeof(const tl_field *), by_name);

    size_t *chosen = TL_NEW(ctx, size_t, count);
    for (size_t i = 0; i < count; i++)
        chosen[i] = (size_t)(kept[i] - extended->fields);
    const tl_view *view = tl_view_choose_fields(ctx, tl_view_of(ctx, extended), chosen, count);
    return tl_view_dataset(ctx, view, NULL);
}

tl_chosen tl_chosen_new(tl_ctx *ctx, tl_catalog *catalog, const char *path, tl_from_files_options choices)
{
    request r = {0};
    if (tl_ok(ctx) && choices.variables) {
        r = sort_entries(ctx, catalog, outline_of(ctx, catalog, path, &choices), without_sets(ctx, &choices));
        json_t *all = tl_json_own(ctx, json_copy(r.stored));
        json_array_extend(all, r.sources);
        choices.variables = all;
    }
    for (size_t i = 0; choices.grid_winds && i < json_array_size(r.derived); i++) {
        const char *name = json_string_value(json_array_get(r.derived, i));
        if (tl_other_component(ctx, name, &(bool){false}) || strstr(name, "wdir"))
            tl_fail_usage(ctx, "%s is derived, and so cannot lie along the grid; leave out --winds grid",
                          name);
    }

    tl_dataset *files = tl_from_files_new(ctx, catalog, path, &choices);
    if (!files || json_array_size(r.derived) == 0)
        return (tl_chosen){.dataset = files, .files = files};

    if (lacks_units(files))
        tl_from_files_estimate(ctx, files);
    const tl_dataset *extended = tl_duplicate(ctx, files, 1, sizeof *files);
    tl_derived_add(ctx, extended, r.derived);
    for (size_t i = 0; i < json_array_size(r.derived); i++) {
        const char *name = json_string_value(json_array_get(r.derived, i));
        tl_check(ctx, tl_dataset_field(extended, name) >= (int)files->n_fields,
                 "%s cannot be derived from %s, since its sources cover periods; choose other --variables",
                 name, path);
    }
    if (!tl_ok(ctx))
        return (tl_chosen){0};
    return (tl_chosen){.dataset = without_sources(ctx, extended, files, r.stored), .files = files};
}

bool tl_chosen_derives(tl_ctx *ctx, tl_catalog *catalog, const char *path, const char *name)
{
    return tl_derivation_find(ctx, outline_of(ctx, catalog, path, &(tl_from_files_options){0}), name);
}
