/* A Voronoi cell is cut out of the plane that touches the sphere at its point. Seen from the centre, great
 * circles are straight lines in that plane, so the cell is a convex polygon. It is finished when no other
 * point is nearer to any of its corners. Unlike a convex hull of all points, this minds neither repeated
 * points nor rows of points on one circle. */
#include "graph/area.h"

#include "base/threads.h"
#include "geo/kdtree.h"

#include <stdlib.h>

typedef struct {
    tl_vec offset; /* from the point, in its plane */
    bool confirmed;
} corner;

typedef struct {
    corner *corners, *spare;
    size_t count, room, spare_room;
} polygon;

/* Removes what is nearer to `other` than to `point`. */
static void clip(polygon *cell, tl_vec point, tl_vec other)
{
    tl_vec towards = tl_along(other, -1, point);
    double limit = tl_dot(towards, towards) / 2;
    corner *kept = tl_grow(cell->spare, &cell->spare_room, 2 * cell->count, sizeof(corner));
    size_t count = 0;
    for (size_t i = 0; i < cell->count; i++) {
        tl_vec a = cell->corners[i].offset, b = cell->corners[(i + 1) % cell->count].offset;
        double beyond_a = tl_dot(a, towards) - limit, beyond_b = tl_dot(b, towards) - limit;
        if (beyond_a <= 0)
            kept[count++] = cell->corners[i];
        if ((beyond_a <= 0) != (beyond_b <= 0))
            kept[count++] =
                (corner){tl_along(a, beyond_a / (beyond_a - beyond_b), tl_along(b, -1, a)), false};
    }
    *cell = (polygon){kept, cell->corners, count, cell->spare_room, cell->room};
}

static void start_cell(polygon *cell, tl_vec point)
{
    const double far = 100; /* 89.4 degrees away */
    tl_vec u = tl_normalise(tl_cross(point, fabs(point.z) < 0.5 ? (tl_vec){0, 0, 1} : (tl_vec){1, 0, 0})),
           v = tl_cross(point, u);
    cell->corners = tl_grow(cell->corners, &cell->room, 4, sizeof(corner));
    cell->count = 4;
    for (int i = 0; i < 4; i++)
        cell->corners[i] = (corner){tl_along((tl_vec){0}, i < 2 ? far : -far, i % 2 ? v : u), false};
}

/* By triangles around the point (Van Oosterom and Strackee, 1983). */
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

/* Rounded to float32, the points of a pole lie on a circle of 0.3 m. */
static const double twin_distance = 2e-7;

static void cut_cell(const job *j, polygon *cell, tl_vec point)
{
    tl_neighbour near[9];
    start_cell(cell, point);
    for (size_t n = 0, count = tl_kdtree_nearest(j->tree, point, TL_COUNT(near), INFINITY, near); n < count;
         n++)
        if (near[n].chord > twin_distance)
            clip(cell, point, j->places[near[n].index]);
    for (size_t i = 0; i < cell->count;) {
        tl_vec place = tl_normalise(tl_along(point, 1, cell->corners[i].offset));
        double reach = fmax(tl_chord(place, point) - twin_distance, 0);
        if (!cell->corners[i].confirmed && reach > 0 &&
            tl_kdtree_nearest(j->tree, place, 1, reach, near) > 0) {
            clip(cell, point, j->places[near[0].index]);
            i = 0;
        } else {
            cell->corners[i++].confirmed = true;
        }
    }
}

static void measure(void *payload, int64_t begin, int64_t end)
{
    const job *j = payload;
    polygon cell = {0};
    tl_neighbours twins = {0};
    double area = 0;
    for (size_t start = j->first + (size_t)begin, i = start; i < j->first + (size_t)end; i++) {
        tl_vec point = j->places[i];
        /* A pole's cell has a corner for each meridian, so it is cut once, around the pole itself. */
        if (hypot(point.x, point.y) < twin_distance / 2)
            point = (tl_vec){0, 0, copysign(1, point.z)};
        if (i == start || fabs(point.z) < 1 || tl_chord(point, j->places[i - 1]) >= twin_distance / 2) {
            cut_cell(j, &cell, point);
            tl_kdtree_within(j->tree, point, twin_distance, &twins);
            area = area_of(&cell, point) / (double)twins.count;
        }
        j->areas[i] = area;
    }
    free(cell.corners);
    free(cell.spare);
    free(twins.items);
}

double *tl_voronoi_areas(tl_ctx *ctx, const tl_vec *places, size_t count, size_t first)
{
    double *areas = TL_NEW(ctx, double, count);
    tl_scope scope = tl_scope_open(ctx);
    job j = {tl_kdtree_new(ctx, places, count), places, areas, first};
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

double *tl_grid_areas(tl_ctx *ctx, const tl_cutout *grid)
{
    double *areas = TL_NEW(ctx, double, grid->count);
    tl_scope scope = tl_scope_open(ctx);
    const tl_part *region = &grid->parts[TL_REGION], *globe = &grid->parts[TL_GLOBE];
    double even = region->count > 0 && !region->rows ? pow(tl_spacing(ctx, region), 2) : 0;
    for (size_t i = 0, width = region->columns; i < region->count; i++) {
        const tl_vec *place = &region->places[i];
        areas[i] = width ? tl_length(tl_cross(step_along(place, i / width, region->rows, width),
                                              step_along(place, i % width, width, 1)))
                         : even;
    }
    const double *cells = tl_voronoi_areas(ctx, globe->dataset->places, globe->dataset->n_points, 0);
    for (size_t i = 0; i < globe->count; i++)
        areas[region->count + i] = cells[globe->index[i]];
    tl_scope_close(ctx, scope);
    return areas;
}
