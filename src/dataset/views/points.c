/* The operations on a view's points. Declared in operations.h. */
#include "dataset/views/operations.h"

#include "dataset/cutout.h"
#include "formats/npz.h"

#include <float.h>
#include <string.h>

static tl_view *keep_points(tl_ctx *ctx, const tl_view *view, const char *key, const bool *keep)
{
    tl_check(ctx, memchr(keep, true, view->dataset.n_points), "%s leaves no point of %s; check its value",
             key, view->dataset.path);
    return tl_view_keep(ctx, view, TL_POINT_AXIS, keep);
}

const tl_view *tl_view_mask(tl_ctx *ctx, const tl_view *view, const json_t *path)
{
    if (!tl_require(ctx, json_is_string(path), "mask must be the path of a .npy file"))
        return view;
    tl_npz_values mask = tl_npy_read(ctx, json_string_value(path));
    size_t n_points = view->dataset.n_points;
    tl_check(ctx, mask.count == n_points, "the mask %s has %zu values, but %s has %zu points",
             json_string_value(path), mask.count, view->dataset.path, n_points);

    bool *keep = TL_NEW(ctx, bool, n_points);
    for (size_t i = 0; tl_ok(ctx) && i < n_points; i++) {
        tl_check(ctx, mask.values[i] == 0 || mask.values[i] == 1, "the mask %s must hold truth values",
                 json_string_value(path));
        keep[i] = mask.values[i] == 1;
    }
    return keep_points(ctx, view, "mask", keep);
}

static bool has_rows(tl_ctx *ctx, const tl_dataset *dataset, const char *key)
{
    return tl_require(ctx, dataset->rows > 0,
                      "%s needs a grid of rows and columns, but %s has no two-dimensional field_shape; apply "
                      "it to the region's own dataset",
                      key, dataset->path);
}

const tl_view *tl_view_trim_edge(tl_ctx *ctx, const tl_view *view, const json_t *edge)
{
    enum { FIRST_ROWS, LAST_ROWS, FIRST_COLUMNS, LAST_COLUMNS, SIDES };
    size_t trim[SIDES];
    for (size_t side = 0; side < SIDES; side++) {
        const json_t *number = json_array_size(edge) == SIDES ? json_array_get(edge, side) : edge;
        json_int_t count = json_is_integer(number) ? json_integer_value(number) : -1;
        tl_check(ctx, count >= 0 && count <= TL_MAX_LENGTH,
                 "trim_edge must be a whole number from 0 on, or a list of four");
        trim[side] = (size_t)count;
    }

    const tl_dataset *dataset = &view->dataset;
    size_t rows = dataset->rows, columns = dataset->columns;
    if (!has_rows(ctx, dataset, "trim_edge"))
        return view;
    bool *keep = TL_NEW(ctx, bool, dataset->n_points);
    for (size_t row = trim[FIRST_ROWS]; row + trim[LAST_ROWS] < rows; row++)
        for (size_t column = trim[FIRST_COLUMNS]; column + trim[LAST_COLUMNS] < columns; column++)
            keep[row * columns + column] = true;

    tl_view *trimmed = keep_points(ctx, view, "trim_edge", keep);
    trimmed->dataset.rows = rows - trim[FIRST_ROWS] - trim[LAST_ROWS];
    trimmed->dataset.columns = columns - trim[FIRST_COLUMNS] - trim[LAST_COLUMNS];
    return trimmed;
}

const tl_view *tl_view_thinning(tl_ctx *ctx, const tl_view *view, const json_t *stride)
{
    json_int_t every = json_integer_value(stride);
    tl_check(ctx, every >= 1 && every <= TL_MAX_LENGTH, "thinning must be a whole number from 1 on");
    if (every == 1 || !has_rows(ctx, &view->dataset, "thinning"))
        return view;

    tl_thinned thinned = tl_cutout_thinned(ctx, &view->dataset, (size_t)every);
    tl_view *result = keep_points(ctx, view, "thinning", thinned.keep);
    result->dataset.rows = thinned.rows;
    result->dataset.columns = thinned.columns;
    return result;
}

/* The points are in rows and columns if they fill a rectangle of the old grid. */
static const tl_view *crop(tl_ctx *ctx, const tl_view *view, tl_box box)
{
    const tl_dataset *old = &view->dataset;
    const bool *keep = tl_cutout_in_box(ctx, old, box);
    tl_view *cropped = keep_points(ctx, view, "area", keep);
    if (!tl_ok(ctx) || old->rows == 0)
        return cropped;

    size_t first = (size_t)((const bool *)memchr(keep, true, old->n_points) - keep);
    size_t last = (size_t)((const bool *)memrchr(keep, true, old->n_points) - keep);
    size_t first_column = first % old->columns, last_column = last % old->columns;
    for (size_t i = first; i <= last; i++)
        if (keep[i] != (i % old->columns >= first_column && i % old->columns <= last_column))
            return cropped;
    cropped->dataset.columns = last_column + 1 - first_column;
    cropped->dataset.rows = cropped->dataset.n_points / cropped->dataset.columns;
    return cropped;
}

const tl_view *tl_view_area(tl_ctx *ctx, const tl_view *view, const json_t *limits)
{
    enum { NORTH, WEST, SOUTH, EAST, SIDES };
    double degrees[SIDES];
    for (size_t side = 0; side < SIDES; side++) {
        const json_t *limit = json_array_get(limits, side);
        degrees[side] = json_number_value(limit);
        if (!tl_require(ctx,
                        json_array_size(limits) == SIDES && json_is_number(limit) &&
                            fabs(degrees[side]) < FLT_MAX,
                        "area must be [north, west, south, east] in degrees, or a dataset"))
            return view;

        /* NumPy compares in the precision of the stored coordinates. */
        if (view->dataset.float32_coordinates)
            degrees[side] = (float)degrees[side];
    }
    return crop(
        ctx, view,
        (tl_box){
            .north = degrees[NORTH], .west = degrees[WEST], .south = degrees[SOUTH], .east = degrees[EAST]});
}

const tl_view *tl_view_area_of(tl_ctx *ctx, const tl_view *view, const tl_view *other)
{
    const tl_dataset *dataset = &other->dataset;
    tl_box box = {.north = -INFINITY, .west = INFINITY, .south = INFINITY, .east = -INFINITY};
    for (size_t i = 0; i < dataset->n_points; i++) {
        box.north = fmax(box.north, dataset->latitudes[i]);
        box.south = fmin(box.south, dataset->latitudes[i]);
        box.west = fmin(box.west, dataset->stored_longitudes[i]);
        box.east = fmax(box.east, dataset->stored_longitudes[i]);
    }
    return crop(ctx, view, box);
}
