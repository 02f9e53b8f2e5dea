/* Describing datasets and weather files, and looking up their values. Declared in inspect.h. */
#include "inspect/inspect.h"

#include "base/text.h"
#include "dataset/cutout.h"
#include "dataset/from_files.h"

#include <strings.h>

static json_t *describe_field(const tl_field *f)
{
    json_t *json =
        json_pack("{ss ss so so so so}", "name", f->name, "units", f->meaning.units, "mean",
                  tl_json_real(f->statistics.mean), "stdev", tl_json_real(f->statistics.stdev), "minimum",
                  tl_json_real(f->statistics.minimum), "maximum", tl_json_real(f->statistics.maximum));
    if (f->meaning.period > 0 || f->unstated) {
        json_object_set_new(
            json, "period",
            json_string(f->unstated ? "unknown" : tl_duration_label((double)f->meaning.period).text));
        json_object_set_new(json, "process", json_string(tl_process_names[f->meaning.process]));
    }
    if (f->aliases)
        json_object_set_new(json, "original_names", json_deep_copy(f->aliases));
    return json;
}

/* NaN for very few points. */
static double spacing_km(tl_ctx *ctx, const tl_dataset *dataset)
{
    tl_part all = dataset->n_points >= 5 ? tl_cutout_thin(ctx, dataset, 1) : (tl_part){0};
    return all.count ? round(tl_spacing(ctx, &all) * TL_EARTH_KM * 10) / 10 : NAN;
}

static json_t *describe_dataset(tl_ctx *ctx, const tl_dataset *dataset)
{
    json_t *variables = json_array(), *missing = json_array();
    for (const tl_field *f = dataset->fields; f < dataset->fields + dataset->n_fields; f++)
        json_array_append_new(variables, describe_field(f));
    for (size_t d = 0; d < dataset->n_dates; d++)
        if (dataset->missing[d])
            json_array_append_new(missing, json_string(tl_date_label(dataset->dates[d]).text));
    json_t *shape =
        dataset->rows ? json_pack("[II]", (json_int_t)dataset->rows, (json_int_t)dataset->columns) : NULL;
    return tl_json_own(
        ctx, json_pack("{ss ss ss* sI so* so sI sI ss ss ss so so}", "kind", "dataset", "path", dataset->path,
                       "description", tl_json_string(dataset->attributes, "description", NULL), "points",
                       (json_int_t)dataset->n_points, "shape", shape, "spacing_km",
                       tl_json_real(spacing_km(ctx, dataset)), "members", (json_int_t)dataset->n_members,
                       "dates", (json_int_t)dataset->n_dates, "first", tl_date_label(dataset->dates[0]).text,
                       "last", tl_date_label(dataset->dates[dataset->n_dates - 1]).text, "frequency",
                       tl_duration_label((double)dataset->frequency).text, "missing_dates", missing,
                       "variables", variables));
}

static json_t *date_json(int64_t time)
{
    return time == TL_TIMELESS ? json_null() : json_string(tl_date_label(time).text);
}

static json_t *describe_files(tl_ctx *ctx, const tl_catalog *catalog, const char *path, const char *problem)
{
    json_t *variables = json_array();
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        json_array_append_new(
            variables,
            json_pack("{ss ss sI sI so so}", "name", s->name, "units", s->identity.units, "points",
                      (json_int_t)catalog->lattices[catalog->origins[s->records->origin].lattice].count,
                      "fields", (json_int_t)s->count, "first", date_json(s->records->time), "last",
                      date_json(s->records[s->count - 1].time)));
    return tl_json_own(ctx,
                       json_pack("{ss ss ss sI so}", "kind", "files", "path", path, "no_dataset", problem,
                                 "files", (json_int_t)catalog->n_inputs, "variables", variables));
}

json_t *tl_inspect_data(tl_ctx *ctx, const char *path)
{
    if (tl_is_anemoi_dataset(ctx, path)) {
        const tl_dataset *dataset = tl_dataset_open(ctx, path);
        return dataset ? describe_dataset(ctx, dataset) : NULL;
    }
    tl_catalog *catalog = tl_catalog_open(ctx, &path, 1, 0);
    if (!catalog)
        return NULL;
    tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, &(tl_choices){.any_forecasts = true});
    if (!dataset)
        return describe_files(ctx, catalog, path, tl_recover(ctx));
    tl_from_files_estimate(ctx, dataset);
    return tl_ok(ctx) ? describe_dataset(ctx, dataset) : NULL;
}

/* By its name, or else by what only one answers to. */
static const tl_field_series *find_series(tl_ctx *ctx, const tl_catalog *catalog, const char *path,
                                          const char *name)
{
    const tl_field_series *found = NULL;
    size_t count = 0;
    char lists[2][900] = {""}; /* all names, and those that answer */
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (tl_equal(s->name, name))
            return s;
        bool answers = tl_series_answers(s, name);
        for (int l = 0; l <= answers; l++)
            snprintf(lists[l] + strlen(lists[l]), sizeof *lists - strlen(lists[l]), "%s%s",
                     *lists[l] ? ", " : "", s->name);
        found = answers ? s : found;
        count += answers;
    }
    tl_check(ctx, count == 1, "%s has %s %s; give --variable one of: %s", path,
             count ? "several levels or kinds of" : "no variable", name, lists[count > 0]);
    return tl_ok(ctx) ? found : NULL;
}

/* Among the points at a pole, the longitude decides. */
static size_t nearest_point(const tl_dataset *dataset, tl_probe probe)
{
    tl_vec place = tl_unit(TL_RADIANS(probe.latitude), TL_RADIANS(probe.longitude));
    size_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < dataset->n_points; i++) {
        double distance = tl_chord(place, dataset->places[i]) +
                          1e-13 * fabs(remainder(dataset->longitudes[i] - probe.longitude, 360));
        best = distance < least ? i : best;
        least = fmin(distance, least);
    }
    return best;
}

static int64_t probed_time(tl_ctx *ctx, const tl_dataset *dataset, tl_probe probe, bool constant)
{
    if (!probe.time && !constant && dataset->n_dates > 1)
        tl_fail_usage(ctx, "%s has dates from %s to %s; choose one with --date", dataset->path,
                      tl_date_label(dataset->dates[0]).text,
                      tl_date_label(dataset->dates[dataset->n_dates - 1]).text);
    tl_check(ctx, (size_t)probe.member < dataset->n_members,
             "%s has the members 0 to %zu; choose one with --member", dataset->path, dataset->n_members - 1);
    return probe.time ? *probe.time : dataset->dates[0];
}

static void require_date(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field, int64_t time,
                         bool found)
{
    tl_check(ctx, found, "%s has no %s for %s; its dates run from %s to %s, so choose another --date",
             dataset->path, field->name, tl_date_label(time).text, tl_date_label(dataset->dates[0]).text,
             tl_date_label(dataset->dates[dataset->n_dates - 1]).text);
}

static json_t *report_value(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field, tl_probe probe,
                            int64_t time, const float *values)
{
    size_t point = nearest_point(dataset, probe);
    double km = TL_EARTH_KM * tl_arc(tl_unit(TL_RADIANS(probe.latitude), TL_RADIANS(probe.longitude)),
                                     dataset->places[point]);
    return tl_json_own(ctx,
                       json_pack("{ss so so ss sf sf sf}", "variable", field->name, "date", date_json(time),
                                 "value", tl_json_real(values[point]), "units", field->meaning.units,
                                 "latitude", dataset->latitudes[point], "longitude",
                                 dataset->longitudes[point], "distance_km", round(km * 1000) / 1000));
}

/* Also by a parameter's name, if the files had it at one level. */
static int find_field(const tl_dataset *dataset, const char *name)
{
    int found = tl_dataset_field(dataset, name), last = -1, count = 0;
    for (int f = 0; f < (int)dataset->n_fields; f++) {
        if (tl_json_has(dataset->fields[f].aliases, name)) {
            last = f;
            count++;
        }
    }
    return found < 0 && count == 1 ? last : found;
}

static json_t *value_in_dataset(tl_ctx *ctx, const tl_dataset *dataset, tl_probe probe)
{
    int f = find_field(dataset, probe.variable);
    if (!tl_require(ctx, f >= 0, "%s has no one variable named %s; give --variable one of: %.900s",
                    dataset->path, probe.variable,
                    tl_json_text(ctx, tl_json_at(dataset->attributes, "variables"), 0)))
        return NULL;
    int64_t time =
        probed_time(ctx, dataset, probe,
                    tl_json_has(tl_json_at(dataset->attributes, "constant_fields"), dataset->fields[f].name));
    ptrdiff_t date = tl_dataset_date(dataset, time);
    require_date(ctx, dataset, &dataset->fields[f], time, date >= 0);
    float *fields = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
    tl_dataset_read_member(ctx, dataset, (size_t)date, (size_t)probe.member, fields,
                           TL_NEW(ctx, char, tl_dataset_room(dataset)));
    return tl_ok(ctx) ? report_value(ctx, dataset, &dataset->fields[f], probe, time,
                                     fields + (size_t)f * dataset->n_points)
                      : NULL;
}

/* The value is the stored one, and what a dataset makes of it stands beside it if that differs. But a file
 * that calls its wind x_wind has 10u only once that is turned. */
static json_t *value_in_files(tl_ctx *ctx, const tl_dataset *dataset, tl_probe probe)
{
    const tl_column *column = dataset->direct->columns;
    const tl_catalog *catalog = dataset->direct->catalog;
    int64_t time = probed_time(ctx, dataset, probe, column->constant);
    float *values = TL_NEW(ctx, float, dataset->n_points);
    char *room = TL_NEW(ctx, char, tl_dataset_room(dataset));
    require_date(ctx, dataset, dataset->fields, time,
                 tl_ok(ctx) &&
                     tl_from_files_read_stored(ctx, dataset, 0, time, (size_t)probe.member, values, room));
    if (!tl_ok(ctx))
        return NULL;
    json_t *report =
        report_value(ctx, dataset, dataset->fields, probe, column->constant ? TL_TIMELESS : time, values);
    const tl_origin *origin = &catalog->origins[column->series->records->origin];
    bool turned = column->is_component && origin->along_grid;
    ptrdiff_t date = tl_dataset_date(dataset, time);
    if (date < 0 || !(turned ? column->other != NULL : column->period > 0))
        return report;
    tl_dataset_read_member(ctx, dataset, (size_t)date, (size_t)probe.member, values, room);
    json_t *made = tl_json_own(ctx, tl_json_real(values[nearest_point(dataset, probe)]));
    const char *original = json_string_value(json_array_get(column->series->aliases, 0));
    if (turned && original && (tl_after(original, "x_") || tl_after(original, "y_")) &&
        strcasecmp(probe.variable, column->name) == 0)
        json_object_set(report, "value", made);
    else if (!json_equal(made, json_object_get(report, "value")))
        json_object_update_new(
            report,
            json_pack("{sO ss}", "dataset_value", made, "dataset_meaning",
                      turned ? column->northward ? "northward" : "eastward"
                             : tl_format(ctx, "over %s", tl_duration_label((double)column->period).text)));
    return report;
}

/* A series that has no field on the lattice stays whole. */
static tl_field_series *on_lattice(tl_ctx *ctx, const tl_catalog *catalog, int lattice)
{
    tl_field_series *all = TL_NEW(ctx, tl_field_series, catalog->n_series);
    for (size_t s = 0; s < catalog->n_series; s++) {
        tl_field_series *own = &all[s];
        *own = catalog->series[s];
        tl_listing *kept = TL_NEW(ctx, tl_listing, own->count);
        size_t count = 0;
        for (const tl_listing *record = own->records; record < own->records + own->count; record++)
            if (catalog->origins[record->origin].lattice == lattice)
                kept[count++] = *record;
        own->records = count > 0 ? kept : own->records;
        own->count = count > 0 ? count : own->count;
    }
    return all;
}

/* Of a variable on several grids, as in a stretched model's GRIB. The nearest point counts, but a value from
 * a grid that covers the place comes before a missing one. */
static json_t *value_among_grids(tl_ctx *ctx, tl_catalog *catalog, const char *path,
                                 const tl_choices *choices, tl_probe probe)
{
    tl_field_series *whole = catalog->series;
    json_t *best = NULL;
    bool best_covers = false;
    char problem[sizeof ctx->message] = "";
    for (int lattice = 0; lattice < (int)catalog->n_lattices; lattice++) {
        tl_scope scope = tl_scope_open(ctx);
        catalog->series = on_lattice(ctx, catalog, lattice);
        const tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, choices);
        json_t *found = dataset ? value_in_files(ctx, dataset, probe) : NULL;
        if (found && tl_ok(ctx)) {
            double km = tl_json_number(found, "distance_km", 0);
            bool covers = tl_json_at(found, "value") && km <= spacing_km(ctx, dataset);
            if (!best || (covers != best_covers ? covers : km < tl_json_number(best, "distance_km", 0))) {
                json_decref(best);
                best = json_incref(found);
                best_covers = covers;
            }
        }
        if (!tl_ok(ctx) && (dataset || !*problem))
            snprintf(problem, sizeof problem, "%s", ctx->message);
        tl_recover(ctx);
        tl_scope_close(ctx, scope);
        catalog->series = whole;
    }
    return tl_require(ctx, best, "%s", problem) ? tl_json_own(ctx, best) : NULL;
}

json_t *tl_inspect_value(tl_ctx *ctx, const char *path, tl_probe probe)
{
    if (tl_is_anemoi_dataset(ctx, path)) {
        const tl_dataset *dataset = tl_dataset_open(ctx, path);
        return dataset ? value_in_dataset(ctx, dataset, probe) : NULL;
    }
    tl_catalog *catalog = tl_catalog_open(ctx, &path, 1, 0);
    const tl_field_series *series = catalog ? find_series(ctx, catalog, path, probe.variable) : NULL;
    tl_choices choices = {.variables = series ? tl_json_own(ctx, json_pack("[s]", series->name)) : NULL,
                          .any_forecasts = true};
    const tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, &choices);
    if (dataset || !series || catalog->n_lattices < 2)
        return dataset ? value_in_files(ctx, dataset, probe) : NULL;
    tl_recover(ctx);
    return value_among_grids(ctx, catalog, path, &choices, probe);
}
