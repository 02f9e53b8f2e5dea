/* A dataset from its description: enough to build a graph and to plan a run. Declared in dataset.h. */
#include "dataset/dataset.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"

#include <stdlib.h>

enum { MAX_POINTS = 1 << 25 };

static const char *text_of(const json_t *flat, const char *key)
{
    const char *text = json_string_value(json_object_get(flat, key));
    return text ? text : "";
}

static double number(tl_ctx *ctx, const json_t *flat, const char *key, double low, double high)
{
    char *end;
    double value = strtod(text_of(flat, key), &end);
    return tl_require(ctx, *text_of(flat, key) && !*end && value >= low && value <= high,
                      "%s must be a number from %.10g to %.10g", key, low, high)
               ? value
               : low;
}

static bool make_room(tl_ctx *ctx, tl_dataset *dataset, double points)
{
    if (!tl_require(ctx, points <= MAX_POINTS, "it has over %d points", MAX_POINTS))
        return false;
    dataset->latitudes = TL_NEW(ctx, double, (size_t)points);
    dataset->longitudes = TL_NEW(ctx, double, (size_t)points);
    dataset->places = TL_NEW(ctx, tl_vec, (size_t)points);
    return true;
}

/* In radians. */
static void add_point(tl_dataset *dataset, double latitude, double longitude)
{
    dataset->latitudes[dataset->n_points] = TL_DEGREES(latitude);
    dataset->longitudes[dataset->n_points] = fmod(TL_DEGREES(longitude) + 720, 360);
    dataset->places[dataset->n_points++] = tl_unit(latitude, longitude);
}

/* The rows of a classic reduced grid come from a table. Here they share its points by the cosine of latitude.
 */
static void add_globe(tl_ctx *ctx, tl_dataset *dataset, const json_t *flat)
{
    bool octahedral = json_object_get(flat, "octahedral");
    int n = (int)number(ctx, flat, octahedral ? "octahedral" : "gaussian", 2, 1280);
    double points = octahedral ? 4.0 * n * (n + 9) : floor(number(ctx, flat, "points", 8.0 * n, MAX_POINTS)),
           whole = 0, so_far = 0;
    if (!make_room(ctx, dataset, points))
        return;
    for (int row = 0; row < 2 * n; row++)
        whole += sin(M_PI * (row + 0.75) / (2 * n + 0.5));
    for (int row = 0; row < 2 * n; row++) {
        double from_pole = M_PI * (row + 0.75) / (2 * n + 0.5);
        so_far += sin(from_pole);
        long count = octahedral ? 20 + 4 * TL_MIN(row, 2 * n - 1 - row)
                                : lround(points * (so_far / whole)) - (long)dataset->n_points;
        for (long i = 0; i < count; i++)
            add_point(dataset, M_PI / 2 - from_pole, 2 * M_PI * (double)i / (double)count);
    }
}

/* A box on the equator, carried to its centre. */
static void add_box(tl_ctx *ctx, tl_dataset *dataset, const json_t *flat)
{
    dataset->rows = (size_t)number(ctx, flat, "rows", 2, MAX_POINTS);
    dataset->columns = (size_t)number(ctx, flat, "columns", 2, MAX_POINTS);
    double rows = (double)dataset->rows, columns = (double)dataset->columns,
           step = number(ctx, flat, "spacing_km", 0.01, 2000) / TL_EARTH_KM;
    double tilt = TL_RADIANS(number(ctx, flat, "latitude", -90, 90)),
           longitude = TL_RADIANS(number(ctx, flat, "longitude", -360, 360));
    tl_check(ctx, step * fmax(rows, columns) < M_PI,
             "the region spans over half the globe; check spacing_km");
    if (!make_room(ctx, dataset, rows * columns))
        return;
    for (size_t row = 0; row < dataset->rows; row++) {
        for (size_t column = 0; column < dataset->columns; column++) {
            tl_vec p =
                tl_unit(step * ((double)row - (rows - 1) / 2), step * ((double)column - (columns - 1) / 2));
            double forward = p.x * cos(tilt) - p.z * sin(tilt), up = p.x * sin(tilt) + p.z * cos(tilt);
            add_point(dataset, atan2(up, hypot(forward, p.y)), longitude + atan2(p.y, forward));
        }
    }
}

/* A list, or the file that has one. */
static void add_fields(tl_ctx *ctx, tl_dataset *dataset, const json_t *flat)
{
    if (tl_is_yaml(text_of(flat, "variables")))
        flat = tl_yaml_read(
            ctx, tl_path_absolute(ctx, tl_path_parent(ctx, tl_path_absolute(ctx, NULL, dataset->path)),
                                  text_of(flat, "variables")));
    const json_t *names = json_object_get(flat, "variables");
    if (!tl_require(ctx, json_array_size(names) > 0 && json_array_size(names) <= TL_MAX_VARIABLES,
                    "variables must be a list of 1 to %d names, or a file such as mlpp-47.yaml",
                    TL_MAX_VARIABLES))
        return;
    dataset->fields = TL_NEW(ctx, tl_field, json_array_size(names));
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (tl_require(ctx, name, "variables has an empty entry"))
            dataset->fields[dataset->n_fields++] =
                (tl_field){name, {.units = ""}, .statistics = {0, 1, -1, 1}};
    }
}

tl_dataset *tl_dataset_describe(tl_ctx *ctx, const char *path, const json_t *flat)
{
    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = tl_format(ctx, "%s", path),
                            .n_members = 1,
                            .described = true,
                            .frequency = tl_duration_parse(text_of(flat, "frequency"))};
    const char *key, *known = json_object_get(flat, "octahedral") ? "octahedral"
                              : json_object_get(flat, "gaussian")
                                  ? "gaussian points"
                                  : "rows columns spacing_km latitude longitude";
    const json_t *value;
    json_object_foreach ((json_t *)flat, key, value)
        tl_check(ctx, tl_among(key, known) || tl_among(key, "variables frequency"),
                 "'%.100s' does not describe a dataset; this one may have: %s variables frequency", key,
                 known);
    tl_check(ctx, dataset->frequency > 0, "frequency must be a duration such as 6h");
    add_fields(ctx, dataset, flat);
    (tl_among("rows", known) ? add_box : add_globe)(ctx, dataset, flat);
    tl_zarr *data = TL_NEW(ctx, tl_zarr, 1);
    *data =
        (tl_zarr){dataset->path,
                  4,
                  .chunks = {1, dataset->n_fields, 1, dataset->n_points},
                  .strides = {dataset->n_fields * dataset->n_points, dataset->n_points, dataset->n_points, 1},
                  .chunk_bytes = dataset->n_fields * dataset->n_points * sizeof(float),
                  .type = TL_F32,
                  .codec = TL_BLOSC};
    dataset->data = data;
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? dataset : NULL;
}
