/* Looks up one value in a dataset or in weather files. Declared in inspect.h. */
#include "base/text.h"
#include "dataset/anemoi_store.h"
#include "dataset/derived/chosen.h"
#include "dataset/derived/derived.h"
#include "dataset/from_files.h"
#include "dataset/name_list.h"
#include "dataset/open.h"
#include "inspect/data.h"
#include "inspect/inspect.h"

#include <strings.h>

static tl_vec place_of(tl_inspect_query query)
{
    return tl_unit(TL_RADIANS(query.latitude), TL_RADIANS(query.longitude));
}

static size_t nearest_point(const tl_dataset *dataset, tl_inspect_query query)
{
    tl_vec place = place_of(query);
    size_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < dataset->n_points; i++) {
        /* Among the points at a pole, the longitude decides. */
        double tie_break = 1e-13 * fabs(remainder(dataset->longitudes[i] - query.longitude, 360));
        double distance = tl_chord(place, dataset->places[i]) + tie_break;
        if (distance < least) {
            best = i;
            least = distance;
        }
    }
    return best;
}

/* Checks the query's date and member, and returns its time. A constant field needs no date. */
static int64_t queried_time(tl_ctx *ctx, const tl_dataset *dataset, tl_inspect_query query, bool constant)
{
    if (!query.time && !constant && dataset->n_dates > 1)
        tl_fail_usage(ctx, "%s has dates from %s to %s; choose one with --date", dataset->path,
                      tl_date_label(dataset->dates[0]).text,
                      tl_date_label(dataset->dates[dataset->n_dates - 1]).text);
    tl_check(ctx, (size_t)query.member < dataset->n_members,
             "%s has the members 0 to %zu; choose one with --member", dataset->path, dataset->n_members - 1);
    return query.time ? *query.time : dataset->dates[0];
}

static void refuse_date(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field, int64_t time)
{
    tl_fail(ctx, "%s has no %s for %s; its dates run from %s to %s, so choose another --date", dataset->path,
            field->name, tl_date_label(time).text, tl_date_label(dataset->dates[0]).text,
            tl_date_label(dataset->dates[dataset->n_dates - 1]).text);
}

/* values: [point] of the field. */
static json_t *report_value(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field,
                            tl_inspect_query query, int64_t time, const float *values)
{
    size_t point = nearest_point(dataset, query);
    double km = TL_EARTH_KM * tl_arc(place_of(query), dataset->places[point]);

    json_t *report = tl_json_own(ctx, json_pack("{ss}", "variable", field->name));
    json_object_set_new(report, "date", tl_inspect_date_json(time));
    json_object_set_new(report, "value", tl_json_real(values[point]));
    json_object_set_new(report, "units", json_string(field->meaning.units));
    if (field->derivation)
        json_object_set_new(report, "derived_from", json_string(field->derivation));
    json_object_set_new(report, "latitude", json_real(dataset->latitudes[point]));
    json_object_set_new(report, "longitude", json_real(dataset->longitudes[point]));
    json_object_set_new(report, "distance_km", json_real(round(km * 1000) / 1000));
    return report;
}

/* Anemoi datasets and views */

/* Unlike a model, a user may also give a parameter's name, if the files had it at only one level. */
static int find_field(const tl_dataset *dataset, const char *name)
{
    int found = tl_dataset_field(dataset, name);
    if (found >= 0)
        return found;

    int count = 0;
    for (int f = 0; f < (int)dataset->n_fields; f++) {
        if (tl_json_has(dataset->fields[f].aliases, name)) {
            found = f;
            count++;
        }
    }
    return count == 1 ? found : -1;
}

static json_t *value_in_store(tl_ctx *ctx, const tl_dataset *dataset, tl_inspect_query query)
{
    if (find_field(dataset, query.variable) < 0)
        tl_derived_add(ctx, dataset, tl_json_own(ctx, json_pack("[s]", query.variable)));
    int f = find_field(dataset, query.variable);
    if (!tl_require(ctx, f >= 0, "%s has no one variable named %s; give --variable one of: %.900s",
                    dataset->path, query.variable,
                    tl_json_text(ctx, tl_json_at(dataset->attributes, "variables"), 0)))
        return NULL;

    const tl_field *field = &dataset->fields[f];
    bool constant = tl_json_has(tl_json_at(dataset->attributes, "constant_fields"), field->name) ||
                    (field->derivation && field->forcing);
    int64_t time = queried_time(ctx, dataset, query, constant);
    ptrdiff_t date = tl_dataset_date(dataset, time);
    if (date < 0)
        refuse_date(ctx, dataset, field, time);

    float *values = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    tl_dataset_read_member(ctx, dataset, (size_t)date, (size_t)query.member, values, scratch);
    if (!tl_ok(ctx))
        return NULL;
    return report_value(ctx, dataset, field, query, time, values + (size_t)f * dataset->n_points);
}

/* Files, which are opened as a dataset of the one variable */

/* The series with this name or former name, or else the only one that answers to it. */
static const tl_field_series *find_series(tl_ctx *ctx, const tl_catalog *catalog, const char *path,
                                          const char *name)
{
    char all_names[900] = "", answering_names[900] = "";
    const tl_field_series *found = NULL, *former = NULL;
    size_t count = 0;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (tl_equal(s->name, name))
            return s;
        if (tl_json_has(s->former_names, name))
            former = s;
        tl_name_list_add(all_names, sizeof all_names, s->name);
        if (tl_series_answers(s, name)) {
            tl_name_list_add(answering_names, sizeof answering_names, s->name);
            found = s;
            count++;
        }
    }

    if (former)
        return former;
    tl_check(ctx, count > 0, "%s has no variable %s; give --variable one of: %s", path, name, all_names);
    tl_check(ctx, count == 1, "%s has several levels or kinds of %s; give --variable one of: %s", path, name,
             answering_names);
    return tl_ok(ctx) ? found : NULL;
}

static bool lies_along_grid(const tl_from_files *files, const tl_file_field *field)
{
    return field->is_component && files->catalog->origins[field->series->records->origin].along_grid;
}

/* A file that calls its wind x_wind has a 10u only once that is rotated, so that name asks for the rotated
 * one.
 */
static bool asks_for_rotated(const tl_file_field *field, tl_inspect_query query)
{
    const char *original = json_string_value(json_array_get(field->series->aliases, 0));
    bool named_by_axis = original && (tl_after(original, "x_") || tl_after(original, "y_"));
    return named_by_axis && strcasecmp(query.variable, field->name) == 0;
}

/* Adds what a dataset makes of the stored value, if that is a rotated wind or a sum between dates. */
static void add_dataset_value(tl_ctx *ctx, const tl_dataset *dataset, tl_inspect_query query, int64_t time,
                              json_t *report)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    const tl_file_field *field = &files->fields[0];
    bool rotated = lies_along_grid(files, field);
    bool may_differ = rotated ? field->other || field->series->identity.is_grid_direction : field->period > 0;
    ptrdiff_t date = tl_dataset_date(dataset, time);
    if (!may_differ || date < 0)
        return;

    float *values = TL_NEW(ctx, float, dataset->n_points);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    tl_dataset_read_member(ctx, dataset, (size_t)date, (size_t)query.member, values, scratch);
    json_t *value = tl_json_own(ctx, tl_json_real(values[nearest_point(dataset, query)]));
    if (rotated && asks_for_rotated(field, query))
        json_object_set(report, "value", value);
    if (json_equal(value, json_object_get(report, "value")))
        return;

    const char *meaning = tl_format(ctx, "over %s", tl_duration_label((double)field->period).text);
    if (rotated)
        meaning = field->northward ? "northward" : "eastward";
    if (field->series->identity.is_grid_direction)
        meaning = "from north";
    json_object_set(report, "dataset_value", value);
    json_object_set_new(report, "dataset_meaning", json_string(meaning));
}

/* `stored` has the same field as `dataset`, on the points at which the files have it. */
static json_t *value_in_files(tl_ctx *ctx, const tl_dataset *dataset, const tl_dataset *stored,
                              tl_inspect_query query)
{
    bool constant = tl_from_files_of(dataset)->fields[0].constant;
    int64_t time = queried_time(ctx, dataset, query, constant);
    if (!tl_ok(ctx))
        return NULL;

    float *values = TL_NEW(ctx, float, stored->n_points);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(stored));
    if (!tl_from_files_read_stored(ctx, stored, 0, time, (size_t)query.member, values, scratch))
        refuse_date(ctx, dataset, &dataset->fields[0], time);
    if (!tl_ok(ctx))
        return NULL;

    json_t *report =
        report_value(ctx, stored, &stored->fields[0], query, constant ? TL_TIMELESS : time, values);
    add_dataset_value(ctx, dataset, query, time, report);
    return report;
}

/* A variable on several grids, as in a stretched model's GRIB */

/* Copies of all series, with only their records on this grid. A series that has none there stays whole. */
static tl_field_series *series_on_grid(tl_ctx *ctx, const tl_catalog *catalog, int grid)
{
    tl_field_series *all = TL_NEW(ctx, tl_field_series, catalog->n_series);
    for (size_t s = 0; s < catalog->n_series; s++) {
        const tl_field_series *whole = &catalog->series[s];
        tl_field_record *kept = TL_NEW(ctx, tl_field_record, whole->count);
        size_t count = 0;
        for (size_t r = 0; r < whole->count; r++)
            if (catalog->origins[whole->records[r].origin].lattice == grid)
                kept[count++] = whole->records[r];

        all[s] = *whole;
        if (count > 0) {
            all[s].records = kept;
            all[s].count = count;
        }
    }
    return all;
}

typedef struct {
    json_t *report; /* a reference of its own, or NULL */
    double km;      /* from the query to the point */
    bool covers;    /* the grid covers the place, and has a value there */
} answer;

/* The nearest point counts, but a value from a grid that covers the place comes before any other. */
static void keep_better(tl_ctx *ctx, const tl_dataset *dataset, json_t *report, answer *best)
{
    double km = tl_json_number(report, "distance_km", 0);
    bool covers = tl_json_at(report, "value") && km <= tl_inspect_spacing_km(ctx, dataset);
    bool better = covers != best->covers ? covers : km < best->km;
    if (best->report && !better)
        return;

    json_decref(best->report);
    *best = (answer){.report = json_incref(report), .km = km, .covers = covers};
}

static json_t *value_among_grids(tl_ctx *ctx, tl_catalog *catalog, const char *path,
                                 const tl_from_files_options *choices, tl_inspect_query query)
{
    tl_field_series *whole = catalog->series;
    answer best = {0};
    char problem[sizeof ctx->message] = "";
    for (int grid = 0; grid < (int)catalog->n_lattices; grid++) {
        tl_scope scope = tl_scope_open(ctx);
        catalog->series = series_on_grid(ctx, catalog, grid);
        const tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, choices);
        json_t *report = dataset ? value_in_files(ctx, dataset, dataset, query) : NULL;
        if (report && tl_ok(ctx))
            keep_better(ctx, dataset, report, &best);

        /* The error of a grid that has opened tells more than that of one that has not. */
        if (!tl_ok(ctx) && (dataset || !*problem))
            snprintf(problem, sizeof problem, "%s", ctx->message);
        tl_recover(ctx);
        tl_scope_close(ctx, scope);
        catalog->series = whole;
    }
    return tl_require(ctx, best.report, "%s", problem) ? tl_json_own(ctx, best.report) : NULL;
}

/* Whether the name means none of the files' own variables, and one that follows from them. */
static bool asks_for_derived(tl_ctx *ctx, tl_catalog *catalog, const char *path, const char *name)
{
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        if (tl_series_answers(s, name))
            return false;
    return tl_chosen_derives(ctx, catalog, path, name);
}

static json_t *derived_value(tl_ctx *ctx, tl_catalog *catalog, const char *path, tl_inspect_query query)
{
    tl_from_files_options choices = {.any_forecasts = true};
    choices.variables = tl_json_own(ctx, json_pack("[s]", query.variable));
    const tl_dataset *dataset = tl_chosen_new(ctx, catalog, path, choices).dataset;
    return dataset ? value_in_store(ctx, dataset, query) : NULL;
}

json_t *tl_inspect_value(tl_ctx *ctx, const char *path, tl_inspect_query query)
{
    path = tl_dataset_find(ctx, path);
    if (tl_dataset_is_defined(ctx, path) || tl_anemoi_store_recognises(ctx, path)) {
        const tl_dataset *dataset = tl_dataset_open(ctx, path);
        tl_check(ctx, !dataset->described, "%s is only described, and has no values", dataset->path);
        return tl_ok(ctx) ? value_in_store(ctx, dataset, query) : NULL;
    }

    tl_catalog *catalog = tl_catalog_open(ctx, &path, 1, 0);
    if (catalog && asks_for_derived(ctx, catalog, path, query.variable))
        return derived_value(ctx, catalog, path, query);
    const tl_field_series *series = catalog ? find_series(ctx, catalog, path, query.variable) : NULL;
    if (!series)
        return NULL;

    tl_from_files_options choices = {.variables = tl_json_own(ctx, json_pack("[s]", series->name)),
                                     .any_forecasts = true};
    const tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, &choices);
    if (dataset && !tl_from_files_of(dataset)->staggering)
        return value_in_files(ctx, dataset, dataset, query);
    if (catalog->n_lattices < 2)
        return NULL;
    tl_recover(ctx);

    /* A wind that is not turned stays on its own points, even if they are staggered. */
    tl_from_files_options unturned = choices;
    unturned.grid_winds = true;
    const tl_dataset *stored = tl_from_files_new(ctx, catalog, path, &unturned);
    if (stored)
        return value_in_files(ctx, dataset ? dataset : stored, stored, query);
    tl_recover(ctx);
    return value_among_grids(ctx, catalog, path, &choices, query);
}
