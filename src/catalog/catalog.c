#include "catalog/catalog.h"

#include "base/date.h"
#include "base/file.h"
#include "base/stamp.h"
#include "base/text.h"
#include "catalog/cf.h"
#include "catalog/fractions.h"
#include "catalog/grib.h"
#include "catalog/grids/icon_search.h"
#include "catalog/namesakes.h"
#include "remote/object.h"

#include <stdlib.h>

enum { MAX_OPEN = 256, FILES_AHEAD = 12, NOTE_SECONDS = 5 };

struct tl_open_file {
    tl_ctx *ctx; /* owns what is open; NULL in a free slot */
    tl_open_input opened;
    tl_stamp stamp;
    int input;
    bool used; /* since the last tl_catalog_rest */
};

static void close_file(tl_open_file *file)
{
    if (file->ctx)
        tl_ctx_close(file->ctx);
    free(file->ctx);
    file->ctx = NULL;
}

/* The slot that has the input open, or else the first free one. Where all are taken, the last one serves. */
static tl_open_file *slot_for(tl_catalog *catalog, int input)
{
    tl_open_file *vacant = NULL;
    for (tl_open_file *file = catalog->open; file < catalog->open + MAX_OPEN; file++) {
        if (file->ctx && file->input == input)
            return file;
        if (!file->ctx && !vacant)
            vacant = file;
    }
    return vacant ? vacant : &catalog->open[MAX_OPEN - 1];
}

static tl_open_file *open_file(tl_ctx *ctx, tl_catalog *catalog, int input)
{
    tl_open_file *slot = slot_for(catalog, input);
    const char *path = catalog->inputs[input].path;
    if (slot->ctx && slot->input == input && !tl_stamp_is_stale(&slot->stamp, path))
        return slot;

    close_file(slot);
    *slot = (tl_open_file){.ctx = tl_calloc(1, sizeof(tl_ctx)), .stamp = tl_stamp_take(path), .input = input};
    slot->opened = tl_files_open(slot->ctx, &catalog->inputs[input]);
    /* An open file needs no name, and without one it cannot be left behind. */
    if (slot->opened.temporary)
        remove(slot->opened.temporary);

    if (tl_require(ctx, tl_ok(slot->ctx), "%s", slot->ctx->message))
        return slot;
    close_file(slot);
    return NULL;
}

void tl_catalog_read(tl_ctx *ctx, tl_catalog *catalog, const tl_field_record *record, double *values)
{
    const tl_origin *origin = &catalog->origins[record->origin];
    size_t count = catalog->lattices[origin->lattice].count;
    tl_scope scope = tl_scope_labelled(ctx, catalog->inputs[origin->input].name);

    tl_open_file *file = tl_ok(ctx) ? open_file(ctx, catalog, origin->input) : NULL;
    if (file) {
        file->used = true;
        if (file->opened.store)
            tl_cf_read(ctx, file->opened.store, origin, record->where, values);
        else
            tl_grib_read(ctx, file->opened.stream, record, count, values);
    }

    for (size_t i = 0; tl_converts(origin->conversion) && i < count; i++)
        values[i] = values[i] * origin->conversion.scale + origin->conversion.offset;
    tl_scope_close(ctx, scope);
}

void tl_catalog_ahead(tl_ctx *ctx, tl_catalog *catalog, const tl_field_record *record)
{
    const tl_origin *origin = &catalog->origins[record->origin];
    const tl_input *input = &catalog->inputs[origin->input];
    tl_files_ahead(input);

    bool has_chunks = input->is_zarr && tl_path_is_address(input->path) && tl_ok(ctx);
    tl_open_file *file = has_chunks ? open_file(ctx, catalog, origin->input) : NULL;
    if (file) {
        file->used = true;
        tl_cf_ahead(ctx, file->opened.store, origin, record->where);
    }
}

void tl_catalog_keep(tl_catalog *catalog, const tl_field_record *record)
{
    for (tl_open_file *file = catalog->open; file < catalog->open + MAX_OPEN; file++)
        if (file->ctx && file->input == catalog->origins[record->origin].input)
            file->used = true;
}

void tl_catalog_rest(tl_catalog *catalog)
{
    for (tl_open_file *file = catalog->open; file < catalog->open + MAX_OPEN; file++) {
        if (!file->used)
            close_file(file);
        file->used = false;
    }
}

/* Whether the field is labelled as a percentage. */
static bool is_labelled(const tl_catalog *catalog, const tl_field_record *record)
{
    return catalog->origins[record->origin].percent_of >= 0;
}

/* The highest stored value among some of the fields that are labelled as percentages. What cannot be read is
 * for the reading of its date to report. */
static double sampled_maximum(tl_ctx *ctx, tl_catalog *catalog, const tl_field_series *series,
                              size_t n_labelled)
{
    enum { MOST_FIELDS = 32 };
    size_t n_samples = TL_MIN(n_labelled, MOST_FIELDS), sampled = 0, seen = 0;
    double maximum = NAN;
    for (size_t r = 0; r < series->count && !(maximum > TL_HIGHEST_FRACTION); r++) {
        const tl_field_record *record = &series->records[r];
        if (!is_labelled(catalog, record))
            continue;
        bool is_due = seen >= sampled * n_labelled / n_samples;
        seen++;
        if (!is_due)
            continue;
        sampled++;

        tl_scope scope = tl_scope_open(ctx);
        const tl_origin *origin = &catalog->origins[record->origin];
        size_t count = catalog->lattices[origin->lattice].count;
        double *values = TL_NEW(ctx, double, count);
        tl_catalog_read(ctx, catalog, record, values);
        for (size_t i = 0; tl_ok(ctx) && i < count; i++)
            maximum = fmax(maximum, values[i] / origin->conversion.scale);
        if (!tl_object_has_failed(ctx))
            tl_recover(ctx);
        tl_scope_close(ctx, scope);
        tl_catalog_rest(catalog);
    }
    return maximum;
}

static size_t count_labelled(const tl_catalog *catalog, const tl_field_series *series)
{
    size_t count = 0;
    for (size_t r = 0; r < series->count; r++)
        count += is_labelled(catalog, &series->records[r]);
    return count;
}

/* A series that also has fields in other units keeps its own, and the fractions are converted to them. */
static void relabel(tl_catalog *catalog, tl_field_series *series)
{
    if (count_labelled(catalog, series) == series->count) {
        series->identity.units = TL_FRACTION_UNITS;
        return;
    }
    for (size_t r = 0; r < series->count; r++) {
        tl_origin *origin = &catalog->origins[series->records[r].origin];
        if (origin->percent_of >= 0)
            origin->conversion.scale *= 100;
        origin->percent_of = -1;
    }
}

/* Gives the right units to series that are labelled as percentages and hold fractions. */
static void settle_percentages(tl_ctx *ctx, tl_catalog *catalog)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_percentage *variables = TL_NEW(ctx, tl_percentage, catalog->n_series);
    size_t *indices = TL_NEW(ctx, size_t, catalog->n_series), count = 0;
    for (size_t s = 0; s < catalog->n_series; s++) {
        const tl_field_series *series = &catalog->series[s];
        size_t n_labelled = count_labelled(catalog, series);
        if (n_labelled == 0)
            continue;
        indices[count] = s;
        variables[count++] = (tl_percentage){.name = series->name,
                                             .maximum = sampled_maximum(ctx, catalog, series, n_labelled)};
    }
    tl_catalog_rest(catalog);

    const char *first = catalog->inputs[0].name;
    tl_fractions_find(ctx, catalog->n_inputs > 1 ? tl_format(ctx, "%s and others", first) : first, variables,
                      count);
    for (size_t i = 0; i < count; i++)
        if (variables[i].is_fraction)
            relabel(catalog, &catalog->series[indices[i]]);
    tl_scope_close(ctx, scope);
}

/* Adds the input to the catalog if it gives any field. Returns its store, or NULL for GRIB. */
static const tl_store *scan_group(tl_ctx *ctx, tl_catalog *catalog, tl_input input)
{
    tl_scope scope = tl_scope_labelled(ctx, input.name);
    size_t before = catalog->n_records, index = catalog->n_inputs;
    tl_index_add_input(ctx, catalog, input);
    tl_open_input file = tl_files_open(ctx, &input);
    if (tl_ok(ctx) && file.store)
        tl_cf_scan(ctx, catalog, (int)index, file.store);
    else if (tl_ok(ctx))
        tl_grib_scan(ctx, catalog, (int)index, file);

    if (catalog->n_records == before)
        catalog->n_inputs = index;
    tl_scope_merge(ctx, scope);
    return file.store;
}

/* Whether the input that was scanned last, which has this index, gave a field with a date. */
static bool gave_dates(const tl_catalog *catalog, size_t input)
{
    for (const tl_field_series *series = catalog->series; series < catalog->series + catalog->n_series;
         series++) {
        const tl_field_record *last = series->count > 0 ? &series->records[series->count - 1] : NULL;
        if (last && last->time != TL_TIMELESS && (size_t)catalog->origins[last->origin].input == input)
            return true;
    }
    return false;
}

/* The groups of a netCDF file count as files of their own. A top group that is a dataset by itself takes only
 * those that add to it. Returns the name of any other, or NULL. */
static const char *scan_subgroups(tl_ctx *ctx, tl_catalog *catalog, tl_input top, const tl_store *store,
                                  bool stands_alone)
{
    const char *left_out = NULL;
    for (const tl_subgroup *group = store->groups; tl_ok(ctx) && group < store->groups + store->n_groups;
         group++) {
        tl_input input = top;
        input.name = tl_format(ctx, "%s%s", top.name, group->path);
        input.group = tl_format(ctx, "%s%s", top.group, group->path);
        if (stands_alone && !group->extends) {
            left_out = input.name;
            continue;
        }
        tl_scope scope = tl_scope_open(ctx);
        scan_group(ctx, catalog, input);
        tl_scope_close(ctx, scope);
    }
    return left_out;
}

/* `noted_groups` says whether the note on groups that are passed over has been given. */
static void scan_input(tl_ctx *ctx, tl_catalog *catalog, tl_input input, bool *noted_groups)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t before = catalog->n_inputs;
    catalog->met_forecast = catalog->met_places = false;
    if (*input.group)
        input.name = tl_format(ctx, "%s%s", input.name, input.group);

    const tl_store *store = scan_group(ctx, catalog, input);
    if (store && store->n_groups > 0) {
        bool stands_alone = catalog->n_inputs > before && gave_dates(catalog, before);
        const char *left_out = scan_subgroups(ctx, catalog, input, store, stands_alone);
        if (left_out && !*noted_groups)
            tl_note(ctx,
                    "passed over groups with a grid, dates or names of their own, such as %s, which is read "
                    "if it is named",
                    left_out);
        *noted_groups |= left_out != NULL;
    }

    bool passed_over = catalog->met_places || (catalog->met_forecast && !catalog->takes_forecasts);
    tl_check(ctx, catalog->n_inputs > before || passed_over,
             "%s: it has no field with dates and places that can be read; give variables with latitudes and "
             "longitudes, as the CF conventions have them",
             input.name);
    tl_scope_close(ctx, scope);
}

/* Adds those of the inputs that were found that give fields. */
static void scan_inputs(tl_ctx *ctx, tl_catalog *catalog, const tl_input *found, size_t count)
{
    size_t n_forecasts = 0, n_ahead = 1;
    const char *first_forecast = NULL;
    bool noted_groups = false;
    double noted = tl_clock();
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        for (; n_ahead < TL_MIN(i + FILES_AHEAD, count); n_ahead++)
            tl_files_ahead(&found[n_ahead]);
        scan_input(ctx, catalog, found[i], &noted_groups);

        if (catalog->met_places) {
            catalog->place_inputs = tl_grow(catalog->place_inputs, &catalog->capacity.place_inputs,
                                            catalog->n_place_inputs + 1, sizeof *found);
            catalog->place_inputs[catalog->n_place_inputs++] = found[i];
        }

        n_forecasts += catalog->met_forecast;
        if (catalog->met_forecast && !first_forecast)
            first_forecast = found[i].name;
        if (tl_clock() > noted + NOTE_SECONDS) {
            tl_note(ctx, "indexed     %zu of %zu files", i + 1, count);
            noted = tl_clock();
        }
    }

    if (first_forecast && catalog->n_inputs > 0 && !catalog->takes_forecasts)
        tl_note(ctx,
                "passed over tlkit's own forecasts, which are no analyses, in %zu of the files, such as %s",
                n_forecasts, first_forecast);
}

static void add_input(tl_ctx *ctx, tl_input input, void *catalog)
{
    tl_index_add_input(ctx, catalog, input);
}

/* Whether the path is a pattern or a plain folder, which may match more than the user had in mind. */
static bool names_many(tl_ctx *ctx, const char *path)
{
    if (tl_path_is_address(path))
        return !tl_object_is_file(ctx, path) && !tl_has_ending(path, "zarr");
    return !tl_path_exists(path) || (tl_path_is_folder(path) && !tl_zarr_exists(path));
}

static void release(void *object)
{
    tl_catalog *catalog = object;
    for (size_t i = 0; i < MAX_OPEN; i++)
        close_file(&catalog->open[i]);
    tl_index_release(catalog);
}

/* `settings` is an empty catalog with those of its members that say how to scan. */
static tl_catalog *open_catalog(tl_ctx *ctx, const char *const *paths, size_t count, tl_catalog settings)
{
    tl_catalog *catalog = tl_duplicate(ctx, &settings, 1, sizeof settings);
    catalog->open = TL_NEW(ctx, tl_open_file, MAX_OPEN);
    catalog->keys = tl_json_own(&catalog->own, json_object());
    catalog->grib_names = tl_json_own(&catalog->own, json_object());

    tl_own(ctx, catalog, release);

    catalog->tables = tl_producer_tables_load(ctx);
    for (size_t t = 0; t < catalog->tables.count; t++)
        if (catalog->tables.items[t].of_site)
            tl_note(ctx, "producer    the table %s of TL_PRODUCERS applies", catalog->tables.items[t].name);

    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        tl_files_find_inputs(ctx, paths[i], add_input, catalog);

    /* The list is made anew, of what gives fields. */
    size_t n_found = catalog->n_inputs;
    const tl_input *found = n_found > 0 ? tl_duplicate(ctx, catalog->inputs, n_found, sizeof *found) : NULL;
    catalog->n_inputs = 0;
    scan_inputs(ctx, catalog, found, n_found);

    /* All inputs were tlkit's own forecasts, so they are read after all. */
    if (tl_ok(ctx) && catalog->n_inputs == 0) {
        catalog->takes_forecasts = true;
        for (size_t i = 0; i < count; i++)
            catalog->stray_forecasts |= names_many(ctx, paths[i]);
        scan_inputs(ctx, catalog, found, n_found);
        if (tl_ok(ctx) && catalog->n_inputs > 0)
            tl_note(ctx, "warning     %s holds tlkit's own forecasts, which are no analyses",
                    catalog->inputs->name);
    }

    tl_check(ctx, catalog->n_inputs > 0 || catalog->n_place_inputs == 0,
             "%s has only the places of an unstructured grid; give it together with the data on that grid",
             paths[0]);
    if (tl_ok(ctx) && catalog->series) {
        tl_icon_search(ctx, catalog);
        tl_index_finish(catalog);
        tl_namesakes_settle(ctx, catalog);
        settle_percentages(ctx, catalog);
    }
    return tl_ok(ctx) ? catalog : NULL;
}

tl_catalog *tl_catalog_open(tl_ctx *ctx, const char *const *paths, size_t count, int64_t accumulated_over)
{
    return open_catalog(ctx, paths, count, (tl_catalog){.accumulated_over = accumulated_over});
}

tl_catalog *tl_catalog_open_forecasts(tl_ctx *ctx, const char *const *paths, size_t count)
{
    return open_catalog(ctx, paths, count, (tl_catalog){.takes_forecasts = true});
}

tl_catalog *tl_catalog_open_unplaced(tl_ctx *ctx, const char *path)
{
    return open_catalog(ctx, &path, 1, (tl_catalog){.unplaced = true});
}
