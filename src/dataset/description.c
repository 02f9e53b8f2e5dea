#include "dataset/description.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "dataset/anemoi_store.h"

#include <stdlib.h>

enum { MAX_POINTS = 1 << 25, MAX_GAUSSIAN = 1280 };

static const char *text_of(const json_t *keys, const char *key)
{
    const char *text = json_string_value(json_object_get(keys, key));
    return text ? text : "";
}

/* Returns `low` after an error. */
static double number(tl_ctx *ctx, const json_t *keys, const char *key, double low, double high)
{
    const char *text = text_of(keys, key);
    char *end;
    double value = strtod(text, &end);
    if (!tl_require(ctx, *text && !*end && value >= low && value <= high,
                    "%s must be a number from %.10g to %.10g", key, low, high))
        return low;
    return value;
}

static bool allocate_points(tl_ctx *ctx, tl_dataset *dataset, double points)
{
    if (!tl_require(ctx, points <= MAX_POINTS, "it has over %d points", MAX_POINTS))
        return false;
    dataset->latitudes = TL_NEW(ctx, double, (size_t)points);
    dataset->longitudes = TL_NEW(ctx, double, (size_t)points);
    dataset->places = TL_NEW(ctx, tl_vec, (size_t)points);
    return true;
}

/* The latitude and the longitude are in radians. */
static void add_point(tl_dataset *dataset, double latitude, double longitude)
{
    size_t i = dataset->n_points++;
    dataset->latitudes[i] = TL_DEGREES(latitude);
    dataset->longitudes[i] = fmod(TL_DEGREES(longitude) + 720, 360);
    dataset->places[i] = tl_unit(latitude, longitude);
}

/* Near the angle from the north pole to a row of the Gaussian grid with n rows in each hemisphere. */
static double colatitude(int row, int n)
{
    return M_PI * (row + 0.75) / (2 * n + 0.5);
}

static void add_row(tl_dataset *dataset, double from_pole, long count)
{
    for (long i = 0; i < count; i++)
        add_point(dataset, M_PI / 2 - from_pole, 2 * M_PI * (double)i / (double)count);
}

static void add_octahedral_grid(tl_ctx *ctx, tl_dataset *dataset, const json_t *keys)
{
    int n = (int)number(ctx, keys, "octahedral", 2, MAX_GAUSSIAN);
    if (!allocate_points(ctx, dataset, 4.0 * n * (n + 9)))
        return;
    for (int row = 0; row < 2 * n; row++)
        add_row(dataset, colatitude(row, n), 20 + 4 * TL_MIN(row, 2 * n - 1 - row));
}

/* The real rows of a classic reduced Gaussian grid come from a table. Here they share its points by the
 * cosine of their latitude. */
static void add_reduced_grid(tl_ctx *ctx, tl_dataset *dataset, const json_t *keys)
{
    int n = (int)number(ctx, keys, "gaussian", 2, MAX_GAUSSIAN);
    double points = floor(number(ctx, keys, "points", 8.0 * n, MAX_POINTS));
    if (!allocate_points(ctx, dataset, points))
        return;

    double all_rows = 0;
    for (int row = 0; row < 2 * n; row++)
        all_rows += sin(colatitude(row, n));

    double rows_so_far = 0;
    for (int row = 0; row < 2 * n; row++) {
        rows_so_far += sin(colatitude(row, n));
        long points_so_far = lround(points * (rows_so_far / all_rows));
        add_row(dataset, colatitude(row, n), points_so_far - (long)dataset->n_points);
    }
}

/* The box is laid out around latitude and longitude 0, and then rotated to its centre. */
static void add_box(tl_ctx *ctx, tl_dataset *dataset, const json_t *keys)
{
    dataset->rows = (size_t)number(ctx, keys, "rows", 2, MAX_POINTS);
    dataset->columns = (size_t)number(ctx, keys, "columns", 2, MAX_POINTS);
    double rows = (double)dataset->rows, columns = (double)dataset->columns;
    double step = number(ctx, keys, "spacing_km", 0.01, 2000) / TL_EARTH_KM;
    double latitude = TL_RADIANS(number(ctx, keys, "latitude", -90, 90));
    double longitude = TL_RADIANS(number(ctx, keys, "longitude", -360, 360));
    tl_check(ctx, step * fmax(rows, columns) < M_PI,
             "the region spans over half the globe; check spacing_km");
    if (!allocate_points(ctx, dataset, rows * columns))
        return;

    for (size_t row = 0; row < dataset->rows; row++) {
        for (size_t column = 0; column < dataset->columns; column++) {
            tl_vec p =
                tl_unit(step * ((double)row - (rows - 1) / 2), step * ((double)column - (columns - 1) / 2));
            double x = p.x * cos(latitude) - p.z * sin(latitude);
            double z = p.x * sin(latitude) + p.z * cos(latitude);
            add_point(dataset, atan2(z, hypot(x, p.y)), longitude + atan2(p.y, x));
        }
    }
}

typedef struct {
    const char *keys; /* those that describe such a grid */
    void (*add_points)(tl_ctx *ctx, tl_dataset *dataset, const json_t *keys);
} grid_kind;

static grid_kind grid_kind_of(const json_t *keys)
{
    if (json_object_get(keys, "octahedral"))
        return (grid_kind){"octahedral", add_octahedral_grid};
    if (json_object_get(keys, "gaussian"))
        return (grid_kind){"gaussian points", add_reduced_grid};
    return (grid_kind){"rows columns spacing_km latitude longitude", add_box};
}

/* `variables` is a list of names, or the path of another description that has such a list. */
static const json_t *variable_names(tl_ctx *ctx, const char *path, const json_t *keys)
{
    const char *other_file = text_of(keys, "variables");
    if (tl_yaml_has_suffix(other_file)) {
        const char *folder = tl_path_parent(ctx, tl_path_absolute(ctx, NULL, path));
        keys = tl_yaml_read(ctx, tl_path_absolute(ctx, folder, other_file));
    }
    return json_object_get(keys, "variables");
}

static void add_fields(tl_ctx *ctx, tl_dataset *dataset, const json_t *names)
{
    if (!tl_require(ctx, json_array_size(names) > 0 && json_array_size(names) <= TL_MAX_VARIABLES,
                    "variables must be a list of 1 to %d names, or a file such as mlpp-47.yaml",
                    TL_MAX_VARIABLES))
        return;

    const tl_statistics normalised = {.mean = 0, .stdev = 1, .minimum = -1, .maximum = 1};
    dataset->fields = TL_NEW(ctx, tl_field, json_array_size(names));
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (tl_require(ctx, name, "variables has an empty entry"))
            dataset->fields[dataset->n_fields++] =
                (tl_field){.name = name, .meaning = {.units = ""}, .statistics = normalised};
    }
}

/* A memory plan assumes the usual storage of Anemoi: one Blosc chunk of float32 for each date. */
static void assume_storage(tl_ctx *ctx, tl_dataset *dataset)
{
    size_t fields = dataset->n_fields, points = dataset->n_points;
    tl_zarr *data = TL_NEW(ctx, tl_zarr, 1);
    *data = (tl_zarr){.path = dataset->path,
                      .rank = 4,
                      .chunks = {1, fields, 1, points},
                      .strides = {fields * points, points, points, 1},
                      .chunk_bytes = fields * points * sizeof(float),
                      .type = TL_F32,
                      .codecs = {.codecs = {{.kind = TL_CODEC_BLOSC}}, .count = 1}};
    dataset->data = data;
    dataset->backend = &tl_anemoi_store_backend;
}

tl_dataset *tl_description_parse(tl_ctx *ctx, const char *path, const json_t *keys)
{
    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = tl_format(ctx, "%s", path),
                            .n_members = 1,
                            .described = true,
                            .frequency = tl_duration_parse(text_of(keys, "frequency"))};

    grid_kind grid = grid_kind_of(keys);
    const char *key;
    const json_t *value;
    json_object_foreach ((json_t *)keys, key, value)
        tl_check(ctx, tl_among(key, grid.keys) || tl_among(key, "variables frequency"),
                 "'%.100s' does not describe a dataset; this one may have: %s variables frequency", key,
                 grid.keys);
    tl_check(ctx, dataset->frequency > 0, "frequency must be a duration such as 6h");

    add_fields(ctx, dataset, variable_names(ctx, path, keys));
    grid.add_points(ctx, dataset, keys);
    assume_storage(ctx, dataset);
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? dataset : NULL;
}

bool tl_description_recognises(tl_ctx *ctx, const char *path)
{
    (void)ctx;
    return tl_yaml_has_suffix(path);
}

tl_dataset *tl_description_open(tl_ctx *ctx, const char *path)
{
    return tl_description_parse(ctx, path, tl_yaml_read(ctx, path));
}
