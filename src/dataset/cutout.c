#include "dataset/cutout.h"

#include "base/quantile.h"
#include "geo/kdtree.h"

#include <stdlib.h>

/* The fewest points that a region may have, which is the usual number of neighbours. */
enum { FEWEST_POINTS = 5 };
/* The radius by which anemoi-datasets measures distances. */
static const double anemoi_earth_km = 6371.229;

tl_part tl_cutout_select(tl_ctx *ctx, const tl_dataset *dataset, const bool *keep)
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

tl_thinned tl_cutout_thinned(tl_ctx *ctx, const tl_dataset *dataset, size_t stride)
{
    bool *keep = TL_NEW(ctx, bool, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++)
        keep[i] = stride == 1 || (i / dataset->columns % stride == 0 && i % dataset->columns % stride == 0);
    return (tl_thinned){.keep = keep,
                        .rows = (dataset->rows + stride - 1) / stride,
                        .columns = (dataset->columns + stride - 1) / stride};
}

tl_part tl_cutout_thin(tl_ctx *ctx, const tl_dataset *dataset, int thinning)
{
    if (!tl_require(ctx, thinning == 1 || dataset->rows > 0,
                    "%s has no two-dimensional field_shape, so it cannot be thinned; set thinning=1",
                    dataset->path))
        return (tl_part){0};

    tl_thinned thinned = tl_cutout_thinned(ctx, dataset, (size_t)thinning);
    tl_part part = tl_cutout_select(ctx, dataset, thinned.keep);
    part.rows = thinned.rows;
    part.columns = thinned.columns;
    tl_check(ctx, part.count >= FEWEST_POINTS && part.rows != 1 && part.columns != 1,
             "%s has %zu points at thinning %d, and a region needs %d in two rows and columns; use a larger "
             "region or less thinning",
             dataset->path, part.count, thinning, FEWEST_POINTS);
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

/* Anemoi's test, that of Moeller and Trumbore. It has Anemoi's steps, since rounding decides about a point on
 * a side. */
static bool ray_hits_triangle(tl_vec ray, tl_vec a, tl_vec b, tl_vec c)
{
    const double epsilon = 1e-7;
    tl_vec ab = tl_along(b, -1, a), ac = tl_along(c, -1, a), to_centre = tl_along((tl_vec){0}, -1, a);
    tl_vec h = tl_cross(ray, ac), q = tl_cross(to_centre, ab);
    double area = tl_dot(ab, h);
    if (fabs(area) < epsilon)
        return false;

    double factor = 1 / area, u = factor * tl_dot(to_centre, h), v = factor * tl_dot(ray, q);
    return u >= 0 && v >= 0 && u + v <= 1 && factor * tl_dot(ac, q) > epsilon;
}

/* near: [rule->neighbours], the regional points that are nearest to p. */
static bool in_region(const tl_part *region, const tl_cutout_rule *rule, tl_vec p, const tl_neighbour *near)
{
    size_t count = rule->neighbours;
    for (size_t j = 0; j < count; j++) {
        tl_vec a = region->places[near[j].index];
        tl_vec b = region->places[near[(j + 1) % count].index];
        tl_vec c = region->places[near[(j + 2) % count].index];
        if (rule->as_anemoi ? ray_hits_triangle(p, a, b, c) : in_triangle(p, a, b, c))
            return true;
        if (!rule->as_anemoi && region->columns > 0 && in_cell_around(region, p, (size_t)near[j].index))
            return true;
    }
    return false;
}

bool *tl_cutout_in_box(tl_ctx *ctx, const tl_dataset *dataset, tl_box box)
{
    const double *longitudes = dataset->stored_longitudes ? dataset->stored_longitudes : dataset->longitudes;
    bool *inside = TL_NEW(ctx, bool, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        for (int turn = -360; turn <= 360; turn += 360)
            inside[i] |= longitudes[i] >= box.west + turn && longitudes[i] <= box.east + turn;
        inside[i] &= dataset->latitudes[i] >= box.south && dataset->latitudes[i] <= box.north;
    }
    return inside;
}

/* The region's bounding box, widened by the cropping distance, or by what max_distance_km needs. */
static tl_box box_around(tl_ctx *ctx, const tl_part *region, const tl_cutout_rule *rule)
{
    double *longitudes = TL_NEW(ctx, double, region->count), south = INFINITY, north = -INFINITY;
    for (size_t i = 0; i < region->count; i++) {
        south = fmin(south, region->dataset->latitudes[region->index[i]]);
        north = fmax(north, region->dataset->latitudes[region->index[i]]);
        longitudes[i] = region->dataset->longitudes[region->index[i]];
    }
    tl_sort_doubles(longitudes, region->count);

    /* Anemoi's box leaves out the widest gap between longitudes, wherever that is. */
    double west = longitudes[0], east = longitudes[region->count - 1];
    for (size_t i = 1; rule->as_anemoi && i < region->count; i++) {
        if (longitudes[i] - longitudes[i - 1] > west + 360 - east) {
            west = longitudes[i];
            east = longitudes[i - 1] + 360;
        }
    }

    double km_per_degree = TL_RADIANS(anemoi_earth_km) * cos(TL_RADIANS(fmax(fabs(north), fabs(south))));
    double margin = fmax(rule->cropping_distance, 1.1 * rule->max_distance_km / km_per_degree);
    return (tl_box){
        .north = north + margin, .west = west - margin, .south = south - margin, .east = east + margin};
}

/* As a chord. Anemoi finds an infinite one for a lone point. */
static double smallest_spacing(tl_ctx *ctx, const tl_dataset *global, const bool *in_box,
                               const tl_cutout_rule *rule)
{
    tl_part boxed = tl_cutout_select(ctx, global, in_box);
    if (boxed.count < 2)
        return rule->as_anemoi ? INFINITY : 0;
    return sorted_gaps(ctx, boxed.places, boxed.count, 1)[0];
}

bool *tl_cutout_mask_by(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, tl_cutout_rule *rule)
{
    if (!tl_ok(ctx))
        return NULL;
    bool *keep = TL_NEW(ctx, bool, global->n_points);
    tl_scope scope = tl_scope_open(ctx);
    const bool *in_box = tl_cutout_in_box(ctx, global, box_around(ctx, region, rule));

    double earth_km = rule->as_anemoi ? anemoi_earth_km : TL_EARTH_KM;
    double min_chord = rule->min_distance_km / earth_km, max_chord = rule->max_distance_km / earth_km;
    if (isnan(min_chord)) {
        min_chord = smallest_spacing(ctx, global, in_box, rule);
        rule->min_distance_km = min_chord * earth_km;
    }
    if (!rule->as_anemoi)
        min_chord = fmax(rule->min_distance_km / earth_km, TL_SAME_PLACE);

    const tl_kdtree *tree = tl_kdtree_new(ctx, region->places, region->count);
    for (size_t i = 0; i < global->n_points; i++) {
        /* Around a pole, a region reaches beyond its box. */
        bool may_be_inside = in_box[i] || (!rule->as_anemoi && fabs(global->latitudes[i]) > 80);
        if (!may_be_inside) {
            keep[i] = isnan(max_chord);
            continue;
        }

        tl_neighbour near[TL_MAX_NEIGHBOURS];
        size_t n_near = tl_kdtree_nearest(tree, global->places[i], rule->neighbours, INFINITY, near);
        bool too_close = in_box[i] && near[0].chord <= min_chord, too_far = near[0].chord > max_chord;
        keep[i] = !too_close && !too_far &&
                  (n_near < rule->neighbours || !in_region(region, rule, global->places[i], near));
    }
    tl_scope_close(ctx, scope);
    return keep;
}

bool *tl_cutout_mask(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, double *min_distance_km)
{
    tl_cutout_rule rule = TL_USUAL_CUTOUT;
    rule.min_distance_km = *min_distance_km;
    bool *keep = tl_cutout_mask_by(ctx, global, region, &rule);
    *min_distance_km = rule.min_distance_km;
    return keep;
}

tl_cutout *tl_cutout_new(tl_ctx *ctx, const tl_dataset *global, const bool *keep, tl_part region)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_cutout *grid = TL_NEW(ctx, tl_cutout, 1);
    grid->parts[TL_REGION] = region;
    grid->parts[TL_GLOBE] = tl_cutout_select(ctx, global, keep);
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

bool tl_cutout_find_gap(tl_ctx *ctx, const tl_dataset *dataset, tl_gap *gap)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, dataset->places, dataset->n_points);
    /* In radii: twice the spacing of as many points spread evenly, and at least about 1300 km. */
    double reach = fmax(0.2, 2 * sqrt(4 * M_PI / (double)dataset->n_points));

    bool found = false;
    for (int latitude = -75; !found && latitude <= 75; latitude += 30) {
        for (int longitude = 0; !found && longitude < 360; longitude += 30) {
            tl_vec place = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
            tl_neighbour nearest;
            found = tl_kdtree_nearest(tree, place, 1, reach, &nearest) == 0;
            if (gap)
                *gap = (tl_gap){latitude, longitude};
        }
    }
    tl_scope_close(ctx, scope);
    return found;
}
