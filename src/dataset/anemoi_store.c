#include "dataset/anemoi_store.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "dataset/stored_statistics.h"
#include "formats/zarr_files.h"

enum { DATE_AXIS, FIELD_AXIS, MEMBER_AXIS, POINT_AXIS, AXES };

/* All fields and points of one date and member. */
static tl_slab slab_of(const tl_dataset *dataset, size_t date, size_t member)
{
    return (tl_slab){.start = {[DATE_AXIS] = date, [MEMBER_AXIS] = member},
                     .count = {[DATE_AXIS] = 1,
                               [FIELD_AXIS] = dataset->n_fields,
                               [MEMBER_AXIS] = 1,
                               [POINT_AXIS] = dataset->n_points}};
}

static void read_values(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                        char *scratch)
{
    tl_slab slab = slab_of(dataset, request.date, request.member);
    tl_zarr_read_wanted(ctx, dataset->data, &slab, request.wanted, scratch, values);
}

static size_t scratch_bytes(const tl_dataset *dataset)
{
    tl_slab slab = slab_of(dataset, 0, 0);
    size_t decoded_chunks = tl_zarr_is_direct(dataset->data, &slab) ? 0 : 1;
    return tl_zarr_room(dataset->data, decoded_chunks);
}

static void check_chunks(tl_ctx *ctx, const tl_dataset *dataset, size_t date)
{
    tl_slab slab = slab_of(dataset, date, 0);
    tl_zarr_check(ctx, dataset->data, &slab);
}

static void fetch_ahead(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request)
{
    tl_slab slab = slab_of(dataset, request.date, request.member);
    tl_zarr_ahead(ctx, dataset->data, &slab, request.wanted);
}

const tl_dataset_backend tl_anemoi_store_backend = {.read = read_values,
                                                    .ahead = fetch_ahead,
                                                    .scratch_bytes = scratch_bytes,
                                                    .check = check_chunks,
                                                    .tendencies = tl_stored_statistics_read_tendencies};

static double *read_coordinate(tl_ctx *ctx, tl_dataset *dataset, const char *name, size_t length)
{
    const tl_zarr *array =
        tl_zarr_open_in(ctx, dataset->data->files, tl_format(ctx, "%s/%s", dataset->path, name));
    if (!array)
        return NULL;

    dataset->float32_coordinates |= array->type == TL_F32;
    tl_check(ctx, array->shape[0] == length,
             "%s has %zu values, but the data array needs %zu; rebuild the dataset", array->path,
             array->shape[0], length);
    tl_check(ctx, array->seconds > 0 || !tl_equal(name, "dates"), "%s must be of type datetime64",
             array->path);
    return tl_zarr_read_vector(ctx, array);
}

static void read_points(tl_ctx *ctx, tl_dataset *dataset)
{
    dataset->latitudes = read_coordinate(ctx, dataset, "latitudes", dataset->n_points);
    dataset->stored_longitudes = read_coordinate(ctx, dataset, "longitudes", dataset->n_points);
    if (!tl_ok(ctx))
        return;

    dataset->longitudes = TL_NEW(ctx, double, dataset->n_points);
    dataset->places = TL_NEW(ctx, tl_vec, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        double latitude = dataset->latitudes[i], longitude = dataset->stored_longitudes[i];
        if (!tl_require(ctx, fabs(latitude) <= 90.0001 && fabs(longitude) <= 720,
                        "%s: point %zu lies at latitude %g, longitude %g; store both in degrees",
                        dataset->path, i, latitude, longitude))
            return;
        dataset->longitudes[i] = longitude - 360 * floor(longitude / 360);
        dataset->places[i] = tl_unit(TL_RADIANS(latitude), TL_RADIANS(dataset->longitudes[i]));
    }
}

/* A field_shape that does not fit the points is ignored. */
static void read_shape(tl_dataset *dataset)
{
    const json_t *shape = tl_json_at(dataset->attributes, "field_shape");
    double rows = json_number_value(json_array_get(shape, 0));
    double columns = json_number_value(json_array_get(shape, 1));

    bool two_dimensional = json_array_size(shape) == 2 && rows > 1 && columns > 1;
    if (two_dimensional && floor(rows) * floor(columns) == (double)dataset->n_points) {
        dataset->rows = (size_t)rows;
        dataset->columns = (size_t)columns;
    }
}

static void read_dates(tl_ctx *ctx, tl_dataset *dataset)
{
    const double *times = read_coordinate(ctx, dataset, "dates", dataset->n_dates);
    if (!times)
        return;

    int64_t *dates = TL_NEW(ctx, int64_t, dataset->n_dates);
    dataset->dates = dates;
    for (size_t d = 0; d < dataset->n_dates; d++) {
        if (!tl_require(ctx, fabs(times[d]) < 5e10 && (d == 0 || llround(times[d]) > dates[d - 1]),
                        "%s: date %zu is invalid or not after the one before it; sort the dataset by date",
                        dataset->path, d))
            return;
        dates[d] = llround(times[d]);
    }

    dataset->frequency = tl_dataset_smallest_gap(dataset);
}

static void read_missing_dates(tl_ctx *ctx, tl_dataset *dataset)
{
    if (!tl_ok(ctx))
        return;
    dataset->missing = TL_NEW(ctx, bool, dataset->n_dates);

    const json_t *missing = tl_json_at(dataset->attributes, "missing_dates");
    for (size_t i = 0; i < json_array_size(missing); i++) {
        const char *text = json_string_value(json_array_get(missing, i));
        tl_period period;
        if (!tl_require(ctx, text && tl_date_parse(text, &period),
                        "%s: entry %zu of missing_dates is not a date such as 2024-03-01T06:00:00",
                        dataset->path, i + 1))
            return;

        /* Anemoi reads a bare day as its midnight. */
        ptrdiff_t date = tl_dataset_date(dataset, period.first);
        if (date >= 0)
            dataset->missing[date] = true;
    }
}

/* The attributes have a list of names or, in older datasets, the position of each name. NULL if the index has
 * no name. */
static const char *field_name(const json_t *attributes, size_t index)
{
    const json_t *names = tl_json_at(attributes, "variables");
    if (names)
        return json_string_value(json_array_get(names, index));

    const char *name;
    json_t *position;
    json_object_foreach (tl_json_at(attributes, "name_to_index"), name, position)
        if (json_is_integer(position) && json_integer_value(position) == (json_int_t)index)
            return name;
    return NULL;
}

static void read_fields(tl_ctx *ctx, tl_dataset *dataset)
{
    size_t count = dataset->n_fields;
    if (!tl_require(ctx, count <= TL_MAX_VARIABLES, "%s has %zu variables, over the limit of %d",
                    dataset->path, count, TL_MAX_VARIABLES))
        return;

    dataset->fields = TL_NEW(ctx, tl_field, count);
    bool too_many_names = field_name(dataset->attributes, count) != NULL;
    for (size_t f = 0; tl_ok(ctx) && f < count; f++) {
        const char *name = field_name(dataset->attributes, f);
        if (!tl_require(ctx, name && !too_many_names,
                        "%s: the attribute 'variables' must name each of the %zu fields", dataset->path,
                        count))
            return;
        for (size_t earlier = 0; earlier < f; earlier++)
            tl_check(ctx, !tl_equal(name, dataset->fields[earlier].name),
                     "%s has two variables named %s; rename one", dataset->path, name);
        dataset->fields[f] = tl_field_named(dataset->attributes, name);
    }

    if (tl_ok(ctx))
        tl_stored_statistics_read(ctx, dataset);
}

bool tl_anemoi_store_recognises(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *data = tl_format(ctx, "%s/data", path), *dates = tl_format(ctx, "%s/dates", path);
    const tl_zarr_files *files = tl_zarr_files_open(ctx, path);
    bool is_store = files ? tl_zarr_is_array(ctx, files, data) && tl_zarr_is_array(ctx, files, dates)
                          : tl_path_is_folder(data) && tl_path_is_folder(dates);
    tl_scope_close(ctx, scope);
    return is_store;
}

/* Opening reads these one after another. Each usually has one chunk. */
static void fetch_small_arrays_ahead(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    static const char *const names[] = {"mean",  "stdev",     "minimum",   "maximum",
                                        "dates", "latitudes", "longitudes"};
    for (size_t n = 0; tl_zarr_files_are_remote(files) && n < TL_COUNT(names); n++) {
        const char *array = tl_format(ctx, "%s/%s", path, names[n]);
        tl_zarr_files_describe_ahead(ctx, files, array);
        tl_zarr_files_ahead(
            ctx, (tl_chunk_file){.files = files, .array = array, .path = tl_format(ctx, "%s/0", array)});
    }
}

tl_dataset *tl_anemoi_store_open(tl_ctx *ctx, const char *path)
{
    const tl_zarr_files *files = tl_zarr_files_open(ctx, path);
    const char *zattrs = tl_format(ctx, "%s/.zattrs", path);
    fetch_small_arrays_ahead(ctx, files, path);
    tl_check(ctx,
             tl_zarr_files_describe(ctx, files, path, ".zattrs") ||
                 tl_zarr_files_describe(ctx, files, path, "zarr.json"),
             "%s is missing; copy the whole dataset, hidden files too", zattrs);
    const json_t *attributes = tl_zarr_attributes(ctx, files, path);

    tl_zarr *data = tl_zarr_open_in(ctx, files, tl_format(ctx, "%s/data", path));
    tl_check(ctx, data->rank == AXES, "%s must have the axes date, variable, member and point", data->path);
    if (!tl_require(ctx,
                    (double)data->shape[FIELD_AXIS] * (double)data->shape[POINT_AXIS] <= TL_MAX_DATE_VALUES,
                    "%s has dates over 64 GiB; store it in smaller ones", path))
        return NULL;
    /* Zarr would fill in an absent chunk, but Anemoi writes all chunks that belong to dates with data. */
    data->complete = true;

    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = tl_format(ctx, "%s", path),
                            .attributes = attributes,
                            .n_dates = data->shape[DATE_AXIS],
                            .n_fields = data->shape[FIELD_AXIS],
                            .n_members = data->shape[MEMBER_AXIS],
                            .n_points = data->shape[POINT_AXIS],
                            .backend = &tl_anemoi_store_backend,
                            .data = data,
                            .lacks_forcings = json_is_true(tl_json_at(attributes, "forcings_left_out"))};
    read_fields(ctx, dataset);
    read_dates(ctx, dataset);
    read_missing_dates(ctx, dataset);
    read_points(ctx, dataset);
    read_shape(dataset);
    return tl_ok(ctx) ? dataset : NULL;
}
