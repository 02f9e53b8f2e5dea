#include "inspect/data.h"

#include "dataset/anemoi_store.h"
#include "dataset/cutout.h"
#include "dataset/from_files.h"
#include "dataset/open.h"

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_string(text));
}

static void set_count(json_t *object, const char *key, size_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

json_t *tl_inspect_date_json(int64_t time)
{
    return time == TL_TIMELESS ? json_null() : json_string(tl_date_label(time).text);
}

double tl_inspect_spacing_km(tl_ctx *ctx, const tl_dataset *dataset)
{
    if (dataset->n_points < 5)
        return NAN;
    tl_part all = tl_cutout_thin(ctx, dataset, 1);
    return all.count ? round(tl_cutout_spacing(ctx, &all) * TL_EARTH_KM * 10) / 10 : NAN;
}

static json_t *describe_field(const tl_field *field)
{
    json_t *json = json_pack("{ss ss}", "name", field->name, "units", field->meaning.units);
    json_object_set_new(json, "mean", tl_json_real(field->statistics.mean));
    json_object_set_new(json, "stdev", tl_json_real(field->statistics.stdev));
    json_object_set_new(json, "minimum", tl_json_real(field->statistics.minimum));
    json_object_set_new(json, "maximum", tl_json_real(field->statistics.maximum));

    if (field->meaning.period > 0 || field->period_unknown) {
        tl_label period = tl_duration_label((double)field->meaning.period);
        set_text(json, "period", field->period_unknown ? "unknown" : period.text);
        set_text(json, "process", tl_process_names[field->meaning.process]);
    }
    if (field->aliases)
        json_object_set_new(json, "original_names", json_deep_copy(field->aliases));
    return json;
}

static void describe_dates(const tl_dataset *dataset, json_t *report)
{
    set_count(report, "dates", dataset->n_dates);
    if (!dataset->described) {
        set_text(report, "first", tl_date_label(dataset->dates[0]).text);
        set_text(report, "last", tl_date_label(dataset->dates[dataset->n_dates - 1]).text);
    }
    set_text(report, "frequency", tl_duration_label((double)dataset->frequency).text);

    json_t *missing = json_array();
    for (size_t d = 0; d < dataset->n_dates; d++)
        if (dataset->missing[d])
            json_array_append_new(missing, tl_inspect_date_json(dataset->dates[d]));
    json_object_set_new(report, "missing_dates", missing);
}

/* NULL if the path is not valid UTF-8. */
static json_t *describe_dataset(tl_ctx *ctx, const tl_dataset *dataset)
{
    json_t *report =
        tl_json_own(ctx, json_pack("{ss ss ss*}", "kind", "dataset", "path", dataset->path, "description",
                                   tl_json_string(dataset->attributes, "description", NULL)));
    if (dataset->definition)
        json_object_set_new(report, "sources", json_incref(tl_definition_leaves(ctx, dataset->definition)));
    set_count(report, "points", dataset->n_points);
    if (dataset->rows)
        json_object_set_new(report, "shape",
                            json_pack("[II]", (json_int_t)dataset->rows, (json_int_t)dataset->columns));
    json_object_set_new(report, "spacing_km", tl_json_real(tl_inspect_spacing_km(ctx, dataset)));
    set_count(report, "members", dataset->n_members);
    describe_dates(dataset, report);

    json_t *variables = json_array();
    for (size_t f = 0; f < dataset->n_fields; f++)
        json_array_append_new(variables, describe_field(&dataset->fields[f]));
    json_object_set_new(report, "variables", variables);
    return report;
}

static json_t *describe_series(const tl_catalog *catalog, const tl_field_series *series)
{
    const tl_field_record *first = &series->records[0], *last = &series->records[series->count - 1];
    json_t *json = json_pack("{ss ss}", "name", series->name, "units", series->identity.units);
    set_count(json, "points", catalog->lattices[catalog->origins[first->origin].lattice].count);
    set_count(json, "fields", series->count);
    json_object_set_new(json, "first", tl_inspect_date_json(first->time));
    json_object_set_new(json, "last", tl_inspect_date_json(last->time));
    return json;
}

/* `problem` says why the files form no dataset. */
static json_t *describe_files(tl_ctx *ctx, const tl_catalog *catalog, const char *path, const char *problem)
{
    json_t *report =
        tl_json_own(ctx, json_pack("{ss ss ss}", "kind", "files", "path", path, "no_dataset", problem));
    set_count(report, "files", catalog->n_inputs);

    json_t *variables = json_array();
    for (size_t s = 0; s < catalog->n_series; s++)
        json_array_append_new(variables, describe_series(catalog, &catalog->series[s]));
    json_object_set_new(report, "variables", variables);
    return report;
}

json_t *tl_inspect_data(tl_ctx *ctx, const char *path)
{
    if (tl_dataset_is_defined(ctx, path) || tl_anemoi_store_recognises(ctx, path)) {
        const tl_dataset *dataset = tl_dataset_open(ctx, path);
        return dataset ? describe_dataset(ctx, dataset) : NULL;
    }

    tl_catalog *catalog = tl_catalog_open(ctx, &path, 1, 0);
    if (!catalog)
        return NULL;
    tl_dataset *dataset =
        tl_from_files_new(ctx, catalog, path, &(tl_from_files_options){.any_forecasts = true});
    if (!dataset) {
        const char *problem = tl_recover(ctx);
        return describe_files(ctx, catalog, path, problem);
    }

    tl_from_files_estimate(ctx, dataset);
    json_t *report = tl_ok(ctx) ? describe_dataset(ctx, dataset) : NULL;
    if (report && tl_from_files_of(dataset)->staggering)
        set_text(report, "staggered", tl_from_files_of(dataset)->staggering);
    return report;
}
