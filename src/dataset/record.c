#include "dataset/record.h"

#include "base/text.h"

enum { MAX_DATES = 1 << 24 };

/* A new reference. */
static json_t *field_json(const tl_field *field)
{
    tl_statistics s = field->statistics;
    json_t *json = json_pack("{ss sI s[oooo]}", "units", field->meaning.units, "period_seconds",
                             (json_int_t)field->meaning.period, "statistics", tl_json_real(s.mean),
                             tl_json_real(s.stdev), tl_json_real(s.minimum), tl_json_real(s.maximum));

    const struct {
        const char *name;
        bool holds;
    } flags[] = {{"forcing", field->forcing},
                 {"converted", field->converted},
                 {"rescaled", field->rescaled},
                 {"empty", field->typical.empty},
                 {"varies", field->typical.dates > 0 && !field->typical.steady}};
    for (size_t i = 0; i < TL_COUNT(flags); i++)
        if (flags[i].holds)
            json_object_set_new(json, flags[i].name, json_true());
    if (field->derivation)
        json_object_set_new(json, "derived_from", json_string(field->derivation));
    return json;
}

json_t *tl_record_part(tl_ctx *ctx, const tl_dataset *dataset, const bool *used, bool is_anemoi)
{
    json_t *fields = json_object(), *metadata = json_object();
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const char *name = dataset->fields[f].name;
        json_t *entry = json_object_get(tl_json_at(dataset->attributes, "variables_metadata"), name);
        if (used[f])
            json_object_set_new(fields, name, field_json(&dataset->fields[f]));
        if (used[f] && entry)
            json_object_set(metadata, name, entry);
    }

    json_t *part = tl_json_own(ctx, json_pack("{sb so so sO*}", "anemoi", is_anemoi, "fields", fields,
                                              "variables_metadata", metadata, "data_request",
                                              tl_json_at(dataset->attributes, "data_request")));
    if (dataset->n_dates > 0)
        json_object_update_new(part, json_pack("{sI sI sI sI}", "dates", (json_int_t)dataset->n_dates,
                                               "first", (json_int_t)dataset->dates[0], "last",
                                               (json_int_t)dataset->dates[dataset->n_dates - 1],
                                               "frequency_seconds", (json_int_t)dataset->frequency));
    return part;
}

/* Seconds within some 30,000 years, so that sums of them cannot overflow. */
static int64_t seconds_at(const json_t *json, const char *key)
{
    return (int64_t)fmin(fmax(tl_json_number(json, key, 0), -1e12), 1e12);
}

static double number_at(const json_t *list, size_t index)
{
    return json_is_number(json_array_get(list, index)) ? json_number_value(json_array_get(list, index)) : NAN;
}

static tl_field field_of(const json_t *part, const char *name, const json_t *json)
{
    tl_field field = tl_field_named(part, name);
    const json_t *statistics = tl_json_at(json, "statistics");
    field.statistics = (tl_statistics){.mean = number_at(statistics, 0),
                                       .stdev = number_at(statistics, 1),
                                       .minimum = number_at(statistics, 2),
                                       .maximum = number_at(statistics, 3)};
    field.meaning.units = tl_json_string(json, "units", "");
    field.meaning.period = seconds_at(json, "period_seconds");
    field.forcing = json_is_true(tl_json_at(json, "forcing"));
    field.rescaled = json_is_true(tl_json_at(json, "rescaled"));
    field.converted = json_is_true(tl_json_at(json, "converted"));
    field.conversion = TL_SAME_UNITS;
    field.derivation = tl_json_string(json, "derived_from", NULL);
    field.typical.empty = json_is_true(tl_json_at(json, "empty"));
    field.typical.steady = !json_is_true(tl_json_at(json, "varies"));
    return field;
}

tl_dataset *tl_record_dataset(tl_ctx *ctx, const json_t *part, const char *path)
{
    json_t *fields = tl_json_at(part, "fields"), *json;
    int dates = tl_json_int(part, "dates", 0);
    if (!tl_require(ctx, json_object_size(fields) <= TL_MAX_VARIABLES && dates >= 0 && dates <= MAX_DATES,
                    "the checkpoint's record of %s is damaged", path))
        return NULL;

    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = path,
                            .attributes = part,
                            .n_members = 1,
                            .n_dates = (size_t)dates,
                            .dates = TL_NEW(ctx, int64_t, (size_t)dates),
                            .missing = TL_NEW(ctx, bool, (size_t)dates),
                            .frequency = TL_MAX(seconds_at(part, "frequency_seconds"), 0),
                            .fields = TL_NEW(ctx, tl_field, json_object_size(fields))};

    /* Only the first and the last date are on record. */
    for (int d = 0; d < dates; d++)
        dataset->dates[d] = seconds_at(part, d == 0 ? "first" : "last");

    const char *name;
    json_object_foreach (fields, name, json)
        dataset->fields[dataset->n_fields++] = field_of(part, name, json);
    return dataset;
}

size_t tl_record_match(const tl_source_grid *grid, tl_point_list points, bool *keep)
{
    const double rounding = TL_DEGREES(TL_SAME_PLACE);
    size_t found = 0;
    for (size_t i = 0; i < grid->count && found < points.count; i++) {
        keep[i] = fabs(grid->latitudes[i] - points.latitudes[found]) < rounding &&
                  fabs(remainder(grid->longitudes[i] - points.longitudes[found], 360)) < rounding;
        found += keep[i];
    }
    return found;
}
