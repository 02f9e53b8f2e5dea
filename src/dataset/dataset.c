#include "dataset/dataset.h"

#include "base/date.h"
#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "base/yaml.h"
#include "dataset/from_files.h"
#include "dataset/stored_statistics.h"

#include <stdlib.h>
#include <strings.h>

static int64_t seconds_of(const json_t *hours_or_text)
{
    if (json_is_string(hours_or_text))
        return tl_duration_parse(json_string_value(hours_or_text));
    return llround(fmin(fmax(json_number_value(hours_or_text), -1e6), 1e6) * 3600);
}

tl_meaning tl_meaning_of(const json_t *metadata)
{
    const json_t *period = tl_json_at(metadata, "process") ? tl_json_at(metadata, "period") : NULL;
    tl_process process = TL_SUM;
    while (tl_json_at(metadata, "process") && process < TL_OTHER_PROCESS &&
           !tl_json_has(tl_json_at(metadata, "process"), tl_process_names[process]))
        process++;
    return (tl_meaning){tl_json_string(metadata, "units", ""),
                        seconds_of(json_array_get(period, 1)) - seconds_of(json_array_get(period, 0)),
                        process, tl_json_string(metadata, "mars.levtype", NULL)};
}

static double *read_vector(tl_ctx *ctx, const tl_dataset *dataset, const char *name, size_t length)
{
    const tl_zarr *array = tl_zarr_open(ctx, tl_format(ctx, "%s/%s", dataset->path, name));
    tl_check(ctx, array->shape[0] == length,
             "%s has %zu values, but the data array needs %zu; rebuild the dataset", array->path,
             array->shape[0], length);
    tl_check(ctx, array->seconds > 0 || !tl_equal(name, "dates"), "%s must be of type datetime64",
             array->path);
    return tl_zarr_read_vector(ctx, array);
}

static void read_grid(tl_ctx *ctx, tl_dataset *dataset)
{
    dataset->latitudes = read_vector(ctx, dataset, "latitudes", dataset->n_points);
    dataset->longitudes = read_vector(ctx, dataset, "longitudes", dataset->n_points);
    if (!tl_ok(ctx))
        return;
    dataset->places = TL_NEW(ctx, tl_vec, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        double latitude = dataset->latitudes[i], longitude = dataset->longitudes[i];
        if (!tl_require(ctx, fabs(latitude) <= 90.0001 && fabs(longitude) <= 720,
                        "%s: point %zu lies at latitude %g, longitude %g; store both in degrees",
                        dataset->path, i, latitude, longitude))
            return;
        dataset->longitudes[i] = longitude - 360 * floor(longitude / 360);
        dataset->places[i] = tl_unit(TL_RADIANS(latitude), TL_RADIANS(dataset->longitudes[i]));
    }
    const json_t *shape = tl_json_at(dataset->attributes, "field_shape");
    double rows = json_number_value(json_array_get(shape, 0)),
           columns = json_number_value(json_array_get(shape, 1));
    if (json_array_size(shape) == 2 && rows > 1 && columns > 1 &&
        floor(rows) * floor(columns) == (double)dataset->n_points) {
        dataset->rows = (size_t)rows;
        dataset->columns = (size_t)columns;
    }
}

static void read_dates(tl_ctx *ctx, tl_dataset *dataset)
{
    const double *times = read_vector(ctx, dataset, "dates", dataset->n_dates);
    if (!times)
        return;
    int64_t *dates = dataset->dates = TL_NEW(ctx, int64_t, dataset->n_dates);
    dataset->missing = TL_NEW(ctx, bool, dataset->n_dates);
    for (size_t i = 0; i < dataset->n_dates; i++) {
        if (!tl_require(ctx, fabs(times[i]) < 5e10 && (i == 0 || llround(times[i]) > dates[i - 1]),
                        "%s: date %zu is invalid or not after the one before it; sort the dataset by date",
                        dataset->path, i))
            return;
        dates[i] = llround(times[i]);
        if (i == 1 || (i > 1 && dates[i] - dates[i - 1] < dataset->frequency))
            dataset->frequency = dates[i] - dates[i - 1];
    }
    const json_t *missing = tl_json_at(dataset->attributes, "missing_dates");
    for (size_t i = 0; i < json_array_size(missing); i++) {
        const char *text = json_string_value(json_array_get(missing, i));
        tl_period period;
        if (!tl_require(ctx, text && tl_date_parse(text, &period),
                        "%s: entry %zu of missing_dates is not a date such as 2024-03-01T06:00:00",
                        dataset->path, i + 1))
            return;
        /* Anemoi reads a bare day as its midnight. */
        ptrdiff_t index = tl_dataset_date(dataset, period.first);
        if (index >= 0)
            dataset->missing[index] = true;
    }
}

/* The list of names or, in older datasets, their positions. */
static const char *field_name(const json_t *attributes, size_t index)
{
    const char *name = NULL;
    json_t *position;
    if (tl_json_at(attributes, "variables"))
        return json_string_value(json_array_get(tl_json_at(attributes, "variables"), index));
    json_object_foreach (tl_json_at(attributes, "name_to_index"), name, position)
        if (json_is_integer(position) && json_integer_value(position) == (json_int_t)index)
            return name;
    return NULL;
}

tl_field tl_field_named(const json_t *attributes, const char *name)
{
    const json_t *metadata = json_object_get(tl_json_at(attributes, "variables_metadata"), name);
    return (tl_field){name, tl_meaning_of(metadata),
                      .forcing = json_is_true(tl_json_at(metadata, "computed_forcing")) ||
                                 json_is_true(tl_json_at(metadata, "constant_in_time")) ||
                                 tl_json_has(tl_json_at(attributes, "constant_fields"), name),
                      .unstated = json_is_true(tl_json_at(metadata, "period_unknown")),
                      .aliases = tl_json_at(metadata, "original_names")};
}

static void read_fields(tl_ctx *ctx, tl_dataset *dataset)
{
    size_t count = dataset->n_fields;
    if (!tl_require(ctx, count <= TL_MAX_VARIABLES, "%s has %zu variables, over the limit of %d",
                    dataset->path, count, TL_MAX_VARIABLES))
        return;
    dataset->fields = TL_NEW(ctx, tl_field, count);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        const char *name = field_name(dataset->attributes, i);
        if (!tl_require(ctx, name && !field_name(dataset->attributes, count),
                        "%s: the attribute 'variables' must name each of the %zu fields", dataset->path,
                        count))
            return;
        for (size_t j = 0; j < i; j++)
            tl_check(ctx, !tl_equal(name, dataset->fields[j].name),
                     "%s has two variables named %s; rename one", dataset->path, name);
        dataset->fields[i] = tl_field_named(dataset->attributes, name);
    }
    if (tl_ok(ctx))
        tl_stored_statistics_read(ctx, dataset);
}

static tl_dataset *open_anemoi(tl_ctx *ctx, const char *path)
{
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    dataset->path = tl_format(ctx, "%s", path);
    const char *attributes = tl_format(ctx, "%s/.zattrs", path);
    tl_check(ctx, tl_path_exists(attributes) || tl_path_exists(tl_format(ctx, "%s/zarr.json", path)),
             "%s is missing; copy the whole dataset, hidden files too", attributes);
    dataset->attributes = tl_zarr_attributes(ctx, path);
    tl_zarr *data = tl_zarr_open(ctx, tl_format(ctx, "%s/data", path));
    if (!tl_require(ctx, data->rank == 4, "%s must have the axes date, variable, member and point",
                    data->path) ||
        !tl_require(ctx, (double)data->shape[1] * (double)data->shape[3] <= TL_MAX_DATE_VALUES,
                    "%s has dates over 64 GiB; store it in smaller ones", path))
        return NULL;
    /* Zarr would fill in an absent chunk, but Anemoi writes all that belong to dates with data. */
    data->complete = true;
    dataset->data = data;
    dataset->n_dates = data->shape[0];
    dataset->n_fields = data->shape[1];
    dataset->n_members = data->shape[2];
    dataset->n_points = data->shape[3];
    dataset->lacks_forcings = json_is_true(tl_json_at(dataset->attributes, "forcings_left_out"));
    read_fields(ctx, dataset);
    read_dates(ctx, dataset);
    read_grid(ctx, dataset);
    return tl_ok(ctx) ? dataset : NULL;
}

bool tl_is_anemoi_dataset(tl_ctx *ctx, const char *path)
{
    return tl_is_folder(tl_format(ctx, "%s/data", path)) && tl_is_folder(tl_format(ctx, "%s/dates", path));
}

tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *path)
{
    if (tl_is_yaml(path))
        return tl_dataset_describe(ctx, path, tl_yaml_read(ctx, path));
    if (tl_is_anemoi_dataset(ctx, path))
        return open_anemoi(ctx, path);
    tl_dataset *dataset = tl_from_files_new(ctx, tl_catalog_open(ctx, &path, 1, 0), path, &(tl_choices){0});
    tl_from_files_estimate(ctx, dataset);
    return tl_ok(ctx) ? dataset : NULL;
}

ptrdiff_t tl_dataset_date(const tl_dataset *dataset, int64_t time)
{
    const int64_t *found = bsearch(&time, dataset->dates, dataset->n_dates, sizeof time, tl_compare_times);
    return found && !dataset->missing[found - dataset->dates] ? found - dataset->dates : -1;
}

int tl_dataset_field(const tl_dataset *dataset, const char *name)
{
    /* A model's z is that of the ground, also where a file had z at one pressure level. */
    bool may_be_alias = !tl_is_upper_air(name);
    int similar = -1, n_similar = 0;
    for (int i = 0; i < (int)dataset->n_fields; i++) {
        if (tl_equal(dataset->fields[i].name, name))
            return i;
        if (strcasecmp(dataset->fields[i].name, name) == 0 ||
            (may_be_alias && tl_json_has(dataset->fields[i].aliases, name))) {
            similar = i;
            n_similar++;
        }
    }
    return n_similar == 1 ? similar : -1;
}

static tl_slab slab_of(const tl_dataset *dataset, size_t date, size_t member)
{
    return (tl_slab){{date, 0, member, 0}, {1, dataset->n_fields, 1, dataset->n_points}};
}

static void convert_units(const tl_dataset *dataset, const bool *wanted, float *fields)
{
    size_t count = dataset->n_points, stretches = tl_stretches(count);
    for (size_t f = 0; f < dataset->n_fields; f++) {
        tl_conversion to = dataset->fields[f].conversion;
        float *field = fields + f * count;
        for (size_t s = 0; dataset->fields[f].converted && s < stretches; s++) {
            if (wanted && !wanted[f * stretches + s])
                continue;
            for (size_t i = s * TL_STRETCH; i < TL_MIN((s + 1) * TL_STRETCH, count); i++)
                field[i] = (float)(field[i] * to.scale + to.offset);
        }
    }
}

static void read_date(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member, const bool *wanted,
                      float *fields, char *room)
{
    if (!tl_require(ctx, member < dataset->n_members, "%s has only %zu members", dataset->path,
                    dataset->n_members))
        return;
    tl_slab slab = slab_of(dataset, date, member);
    if (dataset->direct)
        tl_from_files_read(ctx, dataset, date, member, wanted, fields, dataset->n_points, room);
    else
        tl_zarr_read_wanted(ctx, dataset->data, &slab, wanted, room, fields);
    if (tl_ok(ctx))
        convert_units(dataset, wanted, fields);
}

void tl_dataset_read_member(tl_ctx *ctx, const tl_dataset *dataset, size_t date, size_t member, float *fields,
                            char *room)
{
    read_date(ctx, dataset, date, member, NULL, fields, room);
}

void tl_dataset_read_wanted(tl_ctx *ctx, const tl_dataset *dataset, size_t date, const bool *wanted,
                            float *fields, char *room)
{
    read_date(ctx, dataset, date, 0, wanted, fields, room);
}

void tl_dataset_read(tl_ctx *ctx, const tl_dataset *dataset, size_t date, float *fields, char *room)
{
    read_date(ctx, dataset, date, 0, NULL, fields, room);
}

size_t tl_dataset_room(const tl_dataset *dataset)
{
    if (dataset->direct)
        return tl_from_files_room(dataset);
    tl_slab slab = slab_of(dataset, 0, 0);
    return tl_zarr_room(dataset->data, !tl_zarr_is_direct(dataset->data, &slab));
}

/* Indexing has checked the files of a direct dataset. */
void tl_dataset_check(tl_ctx *ctx, const tl_dataset *dataset, size_t date)
{
    tl_slab slab = slab_of(dataset, date, 0);
    if (!dataset->direct)
        tl_zarr_check(ctx, dataset->data, &slab);
}

static void rescale_range(tl_conversion to, double *mean, double *stdev, double *minimum, double *maximum)
{
    double one = *minimum * to.scale + to.offset, other = *maximum * to.scale + to.offset;
    *mean = *mean * to.scale + to.offset;
    *stdev *= fabs(to.scale);
    *minimum = to.scale > 0 ? one : other;
    *maximum = to.scale > 0 ? other : one;
}

void tl_field_rescale(tl_field *field, tl_conversion to)
{
    tl_statistics *s = &field->statistics;
    tl_typical *t = &field->typical;
    rescale_range(to, &s->mean, &s->stdev, &s->minimum, &s->maximum);
    rescale_range(to, &t->mean, &t->stdev, &t->minimum, &t->maximum);
    t->mean_spread *= fabs(to.scale);

    tl_conversion before = field->converted ? field->conversion : (tl_conversion){1, 0};
    field->conversion = (tl_conversion){before.scale * to.scale, before.offset * to.scale + to.offset};
    field->converted = true;
}

void tl_dataset_convert(tl_ctx *ctx, const tl_dataset *dataset, int field, const char *units,
                        tl_conversion conversion)
{
    tl_field *f = &dataset->fields[field];
    if (tl_converts(conversion) &&
        tl_require(ctx, !f->fed,
                   "%s would have to give %s both in %s and in %s; use models with the same units",
                   dataset->path, f->name, f->meaning.units, units)) {
        tl_field_rescale(f, conversion);
        f->meaning.units = units;
    }
    f->fed = true;
}
