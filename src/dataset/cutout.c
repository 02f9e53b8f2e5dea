#include "dataset/cutout.h"

#include "base/quantile.h"
#include "geo/kdtree.h"

#include <stdlib.h>

/* How many of the nearest regional points Anemoi's cutout makes its triangles of. */
enum { CORNERS = 5 };

/* keep: [point], or NULL for all. */
static tl_part select_points(tl_ctx *ctx, const tl_dataset *dataset, const bool *keep)
{
    tl_part part = {.dataset = dataset};
    part.index = TL_NEW(ctx, int32_t, dataset->n_points);
    part.places = TL_NEW(ctx, tl_vec, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        if (!keep || keep[i]) {
            part.index[part.count] = (int32_t)i;
            part.places[part.count++] = dataset->places[i];
        }
    }
    return part;
}

tl_part tl_cutout_thin(tl_ctx *ctx, const tl_dataset *dataset, int thinning)
{
    if (!tl_require(ctx, thinning == 1 || dataset->rows > 0,
                    "%s has no two-dimensional field_shape, so it cannot be thinned; set thinning=1",
                    dataset->path))
        return (tl_part){0};

    size_t stride = (size_t)thinning;
    bool *keep = TL_NEW(ctx, bool, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++)
        keep[i] = stride == 1 || (i / dataset->columns % stride == 0 && i % dataset->columns % stride == 0);

    tl_part part = select_points(ctx, dataset, keep);
    part.rows = (dataset->rows + stride - 1) / stride;
    part.columns = (dataset->columns + stride - 1) / stride;
    tl_check(ctx, part.count >= CORNERS && part.rows != 1 && part.columns != 1,
             "%s has %zu points at thinning %d, and a region needs %d in two rows and columns; use a larger "
             "region or less thinning",
             dataset->path, part.count, thinning, CORNERS);
    return part;
}

/* The sorted distances from every stride-th place to its nearest neighbour. */
static double *sorted_gaps(tl_ctx *ctx, const tl_vec *places, size_t count, size_t stride)
{
    const tl_kdtree *tree = tl_kdtree_new(ctx, places, count);
    double *gap = TL_NEW(ctx, double, count / stride);
    for (size_t i = 0; i < count / stride; i++) {
        tl_neighbour found[2];
        gap[i] = tl_kdtree_nearest(tree, places[i * stride], 2, INFINITY, found) == 2 ? found[1].chord : 0;
    }
    tl_sort_doubles(gap, count / stride);
    return gap;
}

double tl_cutout_spacing(tl_ctx *ctx, const tl_part *part)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t stride = part->count / 1000 + 1; /* about a thousand points are enough */
    double median = sorted_gaps(ctx, part->places, part->count, stride)[part->count / stride / 2];
    tl_scope_close(ctx, scope);
    return median;
}

/* Whether p lies in the spherical triangle or on its sides. A triangle without area holds nothing. */
static bool in_triangle(tl_vec p, tl_vec a, tl_vec b, tl_vec c)
{
    tl_vec ab = tl_along(b, -1, a), ac = tl_along(c, -1, a), ap = tl_along(p, -1, a);
    double area = tl_dot(p, tl_cross(ab, ac));
    if (tl_dot(p, a) <= 0 || fabs(area) <= 1e-6 * tl_length(ab) * tl_length(ac))
        return false;

    double u = tl_dot(p, tl_cross(ap, ac)) / area, v = tl_dot(p, tl_cross(ab, ap)) / area;
    return u >= -1e-9 && v >= -1e-9 && u + v <= 1 + 1e-9;
}

/* Whether p lies in one of the up to four cells of the region's grid that meet at this corner. */
static bool in_cell_around(const tl_part *region, tl_vec p, size_t corner)
{
    size_t width = region->columns, row = corner / width, column = corner % width;
    for (size_t r = row > 0 ? row - 1 : 0; r <= row && r + 1 < region->rows; r++) {
        for (size_t c = column > 0 ? column - 1 : 0; c <= column && c + 1 < width; c++) {
            const tl_vec *at = region->places + r * width + c;
            if (in_triangle(p, at[0], at[1], at[width + 1]) ||
                in_triangle(p, at[0], at[width + 1], at[width]))
                return true;
        }
    }
    return false;
}

/* near: [CORNERS], the regional points that are nearest to p. */
static bool in_region(const tl_part *region, tl_vec p, const tl_neighbour *near)
{
    for (size_t j = 0; j < CORNERS; j++) {
        tl_vec a = region->places[near[j].index];
        tl_vec b = region->places[near[(j + 1) % CORNERS].index];
        tl_vec c = region->places[near[(j + 2) % CORNERS].index];
        if (in_triangle(p, a, b, c))
            return true;
        if (region->columns > 0 && in_cell_around(region, p, (size_t)near[j].index))
            return true;
    }
    return false;
}

/* Returns [global point]: true inside the region's bounding box, which is widened by two degrees. */
static bool *bounding_box_mask(tl_ctx *ctx, const tl_dataset *global, const tl_part *region)
{
    const double margin = 2;
    double south = INFINITY, north = -INFINITY, west = INFINITY, east = -INFINITY;
    for (size_t i = 0; i < region->count; i++) {
        double latitude = region->dataset->latitudes[region->index[i]];
        double longitude = region->dataset->longitudes[region->index[i]];
        south = fmin(south, latitude - margin);
        north = fmax(north, latitude + margin);
        west = fmin(west, longitude - margin);
        east = fmax(east, longitude + margin);
    }

    bool *inside = TL_NEW(ctx, bool, global->n_points);
    for (size_t i = 0; i < global->n_points; i++) {
        double latitude = global->latitudes[i], from_west = fmod(global->longitudes[i] - west + 360, 360);
        inside[i] = latitude >= south && latitude <= north && from_west <= east - west;
    }
    return inside;
}

bool *tl_cutout_mask(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, double *min_distance_km)
{
    if (!tl_ok(ctx))
        return NULL;
    bool *keep = TL_NEW(ctx, bool, global->n_points);
    tl_scope scope = tl_scope_open(ctx);
    const bool *in_box = bounding_box_mask(ctx, global, region);
    if (isnan(*min_distance_km)) {
        tl_part boxed = select_points(ctx, global, in_box);
        *min_distance_km = sorted_gaps(ctx, boxed.places, boxed.count, 1)[0] * TL_EARTH_KM;
    }

    double min_chord = fmax(*min_distance_km / TL_EARTH_KM, TL_SAME_PLACE);
    const tl_kdtree *tree = tl_kdtree_new(ctx, region->places, region->count);
    for (size_t i = 0; i < global->n_points; i++) {
        /* Around a pole, a region reaches beyond its box. */
        bool may_be_inside = in_box[i] || fabs(global->latitudes[i]) > 80;
        tl_neighbour near[CORNERS];
        if (!may_be_inside || tl_kdtree_nearest(tree, global->places[i], CORNERS, INFINITY, near) < CORNERS) {
            keep[i] = true;
            continue;
        }
        bool too_close = in_box[i] && near[0].chord <= min_chord;
        keep[i] = !too_close && !in_region(region, global->places[i], near);
    }
    tl_scope_close(ctx, scope);
    return keep;
}

tl_cutout *tl_cutout_new(tl_ctx *ctx, const tl_dataset *global, const bool *keep, tl_part region)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_cutout *grid = TL_NEW(ctx, tl_cutout, 1);
    grid->parts[TL_REGION] = region;
    grid->parts[TL_GLOBE] = select_points(ctx, global, keep);
    if (!tl_require(ctx, grid->parts[TL_GLOBE].count > 0,
                    "the region covers every point of %s; is that the global dataset?", global->path))
        return NULL;

    grid->latitudes = TL_NEW(ctx, double, region.count + global->n_points);
    grid->longitudes = TL_NEW(ctx, double, region.count + global->n_points);
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++) {
        for (size_t i = 0; i < part->count; i++) {
            grid->latitudes[grid->count] = part->dataset->latitudes[part->index[i]];
            grid->longitudes[grid->count++] = part->dataset->longitudes[part->index[i]];
        }
    }
    return grid;
}

bool tl_cutout_forecasts_in(const tl_cutout *grid, int part)
{
    size_t first = part == TL_REGION ? 0 : grid->parts[TL_REGION].count;
    for (size_t i = first; i < first + grid->parts[part].count; i++)
        if (tl_cutout_forecasts(grid, i))
            return true;
    return false;
}
