/* A Voronoi cell is cut out of the plane that touches the sphere at its point. Seen from the centre, great
 * circles are straight lines in that plane, so the cell is a convex polygon. It is finished when no other
 * point is nearer to any of its corners. Unlike a convex hull of all points, this minds neither repeated
 * points nor rows of points on one circle. */
#include "graph/area.h"

#include "base/threads.h"
#include "geo/kdtree.h"

#include <stdlib.h>

typedef struct {
    tl_vec offset;  /* from the point, in its plane */
    bool confirmed; /* no other point is nearer to it */
} corner;

typedef struct {
    corner *corners;
    corner *spare; /* where clipping writes the next corners */
    size_t count, capacity, spare_capacity;
} polygon;

/* Removes what is nearer to `other` than to `point`. */
static void clip(polygon *cell, tl_vec point, tl_vec other)
{
    tl_vec towards = tl_along(other, -1, point);
    double limit = tl_dot(towards, towards) / 2;
    corner *kept = tl_grow(cell->spare, &cell->spare_capacity, 2 * cell->count, sizeof(corner));
    size_t count = 0;
    for (size_t i = 0; i < cell->count; i++) {
        tl_vec a = cell->corners[i].offset, b = cell->corners[(i + 1) % cell->count].offset;
        double beyond_a = tl_dot(a, towards) - limit, beyond_b = tl_dot(b, towards) - limit;
        if (beyond_a <= 0)
            kept[count++] = cell->corners[i];

        bool side_crosses = (beyond_a <= 0) != (beyond_b <= 0);
        if (side_crosses)
            kept[count++] =
                (corner){.offset = tl_along(a, beyond_a / (beyond_a - beyond_b), tl_along(b, -1, a))};
    }

    *cell = (polygon){.corners = kept,
                      .capacity = cell->spare_capacity,
                      .count = count,
                      .spare = cell->corners,
                      .spare_capacity = cell->capacity};
}

/* A square that covers nearly the whole hemisphere around the point. */
static void start_cell(polygon *cell, tl_vec point)
{
    const double far = 100; /* 89.4 degrees away */
    tl_vec elsewhere = fabs(point.z) < 0.5 ? (tl_vec){.z = 1} : (tl_vec){.x = 1};
    tl_vec u = tl_normalise(tl_cross(point, elsewhere)), v = tl_cross(point, u), origin = {0};

    cell->corners = tl_grow(cell->corners, &cell->capacity, 4, sizeof(corner));
    cell->count = 4;
    cell->corners[0] = (corner){.offset = tl_along(origin, far, u)};
    cell->corners[1] = (corner){.offset = tl_along(origin, far, v)};
    cell->corners[2] = (corner){.offset = tl_along(origin, -far, u)};
    cell->corners[3] = (corner){.offset = tl_along(origin, -far, v)};
}

/* The sum of the spherical triangles around the point (Van Oosterom and Strackee, 1983). */
static double area_of(const polygon *cell, tl_vec point)
{
    double area = 0;
    for (size_t i = 0; i < cell->count; i++) {
        tl_vec a = cell->corners[i].offset, b = cell->corners[(i + 1) % cell->count].offset;
        double to_a = sqrt(1 + tl_dot(a, a)), to_b = sqrt(1 + tl_dot(b, b));
        area += 2 * atan2(tl_dot(point, tl_cross(a, b)), to_a * to_b + to_a + to_b + 1 + tl_dot(a, b));
    }
    return area;
}

typedef struct {
    const tl_kdtree *tree;
    const tl_vec *places;
    double *areas;
    size_t first;
} job;

/* Points that are closer than this chord are twins. Rounded to float32, the points of a pole lie on a circle
 * of 0.3 m. */
static const double twin_distance = 2e-7;

/* Another point that is nearer to the corner than `point` is, or -1. The cell has been clipped by all points
 * within the chord `known`, and a rival lies at most twice as far from the point as the corner does. */
static int32_t rival_at(const job *j, tl_vec point, const corner *c, double known)
{
    tl_vec place = tl_normalise(tl_along(point, 1, c->offset));
    double distance = tl_chord(place, point), reach = distance - twin_distance;
    if (reach <= 0 || distance + reach < known)
        return -1;
    tl_neighbour found;
    return tl_kdtree_nearest(j->tree, place, 1, reach, &found) > 0 ? found.index : -1;
}

/* The nearest neighbours settle most cells. */
enum { NEIGHBOURS = 11 };

/* near: [n_near], the places that are nearest to the point, in order. */
static void cut_cell(const job *j, polygon *cell, tl_vec point, const tl_neighbour *near, size_t n_near)
{
    double known = n_near > 0 ? near[n_near - 1].chord : 0;
    start_cell(cell, point);
    for (size_t n = 0; n < n_near; n++)
        if (near[n].chord > twin_distance)
            clip(cell, point, j->places[near[n].index]);

    size_t i = 0;
    while (i < cell->count) {
        int32_t rival = cell->corners[i].confirmed ? -1 : rival_at(j, point, &cell->corners[i], known);
        if (rival >= 0) {
            clip(cell, point, j->places[rival]);
            i = 0;
        } else {
            cell->corners[i].confirmed = true;
            i++;
        }
    }
}

static void measure(void *payload, int64_t begin, int64_t end)
{
    const job *j = payload;
    polygon cell = {0};
    tl_neighbours twins = {0};
    size_t first = j->first + (size_t)begin;
    for (size_t i = first; i < j->first + (size_t)end; i++) {
        /* A pole's cell has a corner for each meridian, so it is cut only once, around the pole itself. */
        tl_vec point = j->places[i];
        if (hypot(point.x, point.y) < twin_distance / 2)
            point = (tl_vec){.z = copysign(1, point.z)};
        if (i > first && fabs(point.z) >= 1 && tl_chord(point, j->places[i - 1]) < twin_distance / 2) {
            j->areas[i] = j->areas[i - 1];
            continue;
        }

        tl_neighbour near[NEIGHBOURS];
        size_t n_near = tl_kdtree_nearest(j->tree, point, NEIGHBOURS, INFINITY, near);
        cut_cell(j, &cell, point, near, n_near);

        twins.count = 1;
        if (n_near > 1 && near[1].chord <= 2 * twin_distance)
            tl_kdtree_within(j->tree, point, twin_distance, &twins);
        j->areas[i] = area_of(&cell, point) / (double)twins.count;
    }

    free(cell.corners);
    free(cell.spare);
    free(twins.items);
}

double *tl_voronoi_areas(tl_ctx *ctx, const tl_vec *places, size_t count, size_t first)
{
    double *areas = TL_NEW(ctx, double, count);
    tl_scope scope = tl_scope_open(ctx);
    job j = {.tree = tl_kdtree_new(ctx, places, count), .places = places, .areas = areas, .first = first};
    tl_parallel_for(ctx, (int64_t)(count - first), 1024, measure, &j);
    tl_scope_close(ctx, scope);
    return areas;
}

float *tl_voronoi_weights(tl_ctx *ctx, const tl_nodes *points, size_t first)
{
    float *weights = TL_NEW(ctx, float, points->count);
    tl_scope scope = tl_scope_open(ctx);
    const double *areas = tl_voronoi_areas(ctx, points->places, points->count, first);
    for (size_t i = 0; i < points->count; i++)
        weights[i] = (float)areas[i];
    tl_scope_close(ctx, scope);
    return weights;
}

/* The mean step from one point to the next along an axis of the region. */
static tl_vec step_along(const tl_vec *place, size_t position, size_t length, size_t stride)
{
    size_t back = position > 0, ahead = position + 1 < length;
    return tl_along((tl_vec){0}, 1.0 / (double)(back + ahead),
                    tl_along(place[ahead * stride], -1, *(place - back * stride)));
}

/* areas: [point of the region]. Without rows and columns, all points get the square of their spacing. */
static void measure_region(tl_ctx *ctx, const tl_part *region, double *areas)
{
    size_t width = region->columns;
    double even = region->count > 0 && width == 0 ? pow(tl_cutout_spacing(ctx, region), 2) : 0;
    for (size_t i = 0; i < region->count; i++) {
        if (width == 0) {
            areas[i] = even;
            continue;
        }
        tl_vec to_next_row = step_along(&region->places[i], i / width, region->rows, width);
        tl_vec to_next_column = step_along(&region->places[i], i % width, width, 1);
        areas[i] = tl_length(tl_cross(to_next_row, to_next_column));
    }
}

/* Whether each row is a circle of latitude, and all have the same evenly spaced longitudes. */
static bool is_regular_globe(const tl_dataset *globe)
{
    size_t columns = globe->columns;
    for (size_t i = 0; columns > 0 && i < globe->n_points; i++) {
        double expected = globe->longitudes[0] + 360.0 * (double)(i % columns) / (double)columns;
        if (globe->latitudes[i] != globe->latitudes[i - i % columns] ||
            fabs(remainder(globe->longitudes[i] - expected, 360)) > 1e-9)
            return false;
    }
    return columns > 0;
}

/* [point]. The cells of a regular grid are slow to find, since they grow narrow towards the poles, but all
 * those of a row are alike. */
static const double *measure_globe(tl_ctx *ctx, const tl_dataset *globe)
{
    if (!is_regular_globe(globe))
        return tl_voronoi_areas(ctx, globe->places, globe->n_points, 0);

    job j = {.tree = tl_kdtree_new(ctx, globe->places, globe->n_points),
             .places = globe->places,
             .areas = TL_NEW(ctx, double, globe->n_points)};
    for (size_t first = 0; first < globe->n_points; first += globe->columns) {
        measure(&j, (int64_t)first, (int64_t)first + 1);
        for (size_t i = first + 1; i < first + globe->columns; i++)
            j.areas[i] = j.areas[first];
    }
    return j.areas;
}

double *tl_grid_areas(tl_ctx *ctx, const tl_cutout *grid)
{
    double *areas = TL_NEW(ctx, double, grid->count);
    tl_scope scope = tl_scope_open(ctx);
    const tl_part *region = &grid->parts[TL_REGION], *globe = &grid->parts[TL_GLOBE];
    measure_region(ctx, region, areas);

    if (grid->lacks_globe) {
        measure_region(ctx, globe, areas + region->count);
    } else if (tl_cutout_forecasts_in(grid, TL_GLOBE)) {
        const double *cells = measure_globe(ctx, globe->dataset);
        for (size_t i = 0; i < globe->count; i++)
            areas[region->count + i] = cells[globe->index[i]];
    }
    for (size_t i = 0; i < grid->count; i++)
        if (!tl_cutout_forecasts(grid, i))
            areas[i] = 0;
    tl_scope_close(ctx, scope);
    return areas;
}
