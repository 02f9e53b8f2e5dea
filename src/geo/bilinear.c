#include "geo/bilinear.h"

#include "base/quantile.h"
#include "geo/surround.h"

#include <stdlib.h>

enum { NEAREST = 12, MOST_NEAR = 1024 };
/* In radians, 3 m. Coordinates in single precision, or in GRIB's millionths of a degree, agree to that. */
static const double same_angle = 5e-7;

/* A point of the grid, relative to the place. */
typedef struct {
    double x, y;
    int32_t index;
} corner;

static tl_bilinear cell_of(const corner corners[4], const double weights[4])
{
    /* A point of no weight may be masked, or lie across the edge of the grid. */
    const double negligible = 1e-7;
    tl_bilinear cell = {0};
    for (int c = 0; c < 4; c++) {
        if (fabs(weights[c]) < negligible)
            continue;
        cell.index[cell.count] = corners[c].index;
        cell.weight[cell.count++] = weights[c];
    }
    return cell;
}

static int compare_sizes(const void *one, const void *other)
{
    return TL_COMPARE(fabs(*(const double *)one), fabs(*(const double *)other));
}

/* Whether the three longitudes nearest to zero are those of a grid's row. On a map, points also share their
 * latitude if they mirror each other, or lie around the pole. */
static bool is_evenly_spaced(double *longitudes, size_t count)
{
    const double widest = TL_RADIANS(46);
    if (count < 3)
        return false;
    qsort(longitudes, count, sizeof *longitudes, compare_sizes);
    tl_sort_doubles(longitudes, 3);
    double first = longitudes[1] - longitudes[0], second = longitudes[2] - longitudes[1];
    return first < widest && fabs(first - second) <= 0.01 * first + 2 * same_angle;
}

/* Finds the neighbours to the west and to the east in the nearest row on one side, which is 1 for the north
 * and -1 for the south. x and y are differences of longitude and latitude. */
static bool find_row(const corner *near, size_t count, double side, corner pair[2])
{
    double nearest = INFINITY;
    for (size_t n = 0; n < count; n++)
        if (side * near[n].y >= -same_angle)
            nearest = fmin(nearest, side * near[n].y);

    double row[MOST_NEAR];
    size_t in_row = 0;
    pair[0] = (corner){.x = -INFINITY};
    pair[1] = (corner){.x = INFINITY};
    for (size_t n = 0; n < count; n++) {
        if (!(fabs(side * near[n].y - nearest) <= same_angle))
            continue;
        row[in_row++] = near[n].x;
        if (near[n].x <= same_angle && near[n].x > pair[0].x)
            pair[0] = near[n];
        if (near[n].x >= -same_angle && near[n].x < pair[1].x)
            pair[1] = near[n];
    }
    return isfinite(pair[0].x) && isfinite(pair[1].x) && is_evenly_spaced(row, in_row);
}

/* How far zero lies on the way from one coordinate to another. */
static double share_of(double from, double to)
{
    return fabs(to - from) <= 2 * same_angle ? 0 : fmin(fmax(from / (from - to), 0), 1);
}

static tl_bilinear between_rows(const tl_vec *places, tl_vec place, const tl_neighbour *found, size_t count)
{
    corner near[MOST_NEAR], corners[4];
    double latitude = atan2(place.z, hypot(place.x, place.y)), longitude = atan2(place.y, place.x);
    for (size_t n = 0; n < count; n++) {
        tl_vec p = places[found[n].index];
        near[n] = (corner){.x = remainder(atan2(p.y, p.x) - longitude, 2 * M_PI),
                           .y = atan2(p.z, hypot(p.x, p.y)) - latitude,
                           .index = found[n].index};
    }
    if (!find_row(near, count, -1, corners) || !find_row(near, count, 1, corners + 2))
        return (tl_bilinear){0};

    double south = share_of(corners[0].x, corners[1].x), north = share_of(corners[2].x, corners[3].x);
    double up = share_of(corners[0].y + south * (corners[1].y - corners[0].y),
                         corners[2].y + north * (corners[3].y - corners[2].y));
    return cell_of(corners,
                   (double[]){(1 - up) * (1 - south), (1 - up) * south, up * (1 - north), up * north});
}

static int compare_bearings(const void *one, const void *other)
{
    const corner *a = one, *b = other;
    return TL_COMPARE(atan2(a->y, a->x), atan2(b->y, b->x));
}

/* The length of the outline, or infinity unless the corners are convex and go round the origin anticlockwise.
 */
static double outline_of(const corner *corners, int count)
{
    double outline = 0;
    for (int c = 0; c < count; c++) {
        corner a = corners[c], b = corners[(c + 1) % count], next = corners[(c + 2) % count];
        double dx = b.x - a.x, dy = b.y - a.y, length = sqrt(dx * dx + dy * dy);
        bool has_origin_inside = a.x * b.y - a.y * b.x >= -same_angle * length;
        bool turns_left = dx * (next.y - b.y) - dy * (next.x - b.x) > 0.01 * length * length;
        if (!has_origin_inside || !turns_left)
            return INFINITY;
        outline += length;
    }
    return outline;
}

/* The best polygon so far. A triangle has its last corner twice. */
typedef struct {
    corner corners[4];
    double outline;
} polygon;

static void offer(polygon *best, polygon candidate, int count)
{
    candidate.outline = outline_of(candidate.corners, count);
    if (candidate.outline < best->outline)
        *best = candidate;
}

/* `near` are in a plane that touches the sphere at the place. Where points of two grids meet, there may be a
 * triangle around the place, but no convex quadrilateral. */
static polygon find_polygon(corner *near, int count, bool may_be_triangle)
{
    qsort(near, (size_t)count, sizeof *near, compare_bearings);
    polygon quadrilateral = {.outline = INFINITY}, triangle = {.outline = INFINITY};
    for (int a = 0; a < count; a++) {
        for (int b = a + 1; b < count; b++) {
            for (int c = b + 1; c < count; c++) {
                if (may_be_triangle)
                    offer(&triangle, (polygon){.corners = {near[a], near[b], near[c], near[c]}}, 3);
                for (int d = c + 1; d < count; d++)
                    offer(&quadrilateral, (polygon){.corners = {near[a], near[b], near[c], near[d]}}, 4);
            }
        }
    }
    return quadrilateral.outline <= 1.5 * triangle.outline ? quadrilateral : triangle;
}

static tl_bilinear within_triangle(const corner c[4])
{
    double weights[4] = {0}, total = 0;
    for (int i = 0; i < 3; i++) {
        corner a = c[(i + 1) % 3], b = c[(i + 2) % 3];
        weights[i] = fmax(a.x * b.y - a.y * b.x, 0);
        total += weights[i];
    }
    for (int i = 0; i < 3; i++)
        weights[i] /= total;
    return cell_of(c, weights);
}

/* Solves for the two shares at which the bilinear map of the corners gives the origin, by Newton's method. */
static tl_bilinear within_quadrilateral(const corner c[4])
{
    double s = 0.5, t = 0.5;
    double twist_x = c[0].x - c[1].x + c[2].x - c[3].x, twist_y = c[0].y - c[1].y + c[2].y - c[3].y;
    for (int step = 0; step < 12; step++) {
        double x_by_s = c[1].x - c[0].x + t * twist_x, x_by_t = c[3].x - c[0].x + s * twist_x;
        double y_by_s = c[1].y - c[0].y + t * twist_y, y_by_t = c[3].y - c[0].y + s * twist_y;
        double x = c[0].x + s * x_by_s + t * (c[3].x - c[0].x),
               y = c[0].y + s * y_by_s + t * (c[3].y - c[0].y);
        double determinant = x_by_s * y_by_t - x_by_t * y_by_s;
        s = fmin(fmax(s - (x * y_by_t - y * x_by_t) / determinant, 0), 1);
        t = fmin(fmax(t - (y * x_by_s - x * y_by_s) / determinant, 0), 1);
    }
    return cell_of(c, (double[]){(1 - s) * (1 - t), s * (1 - t), s * t, (1 - s) * t});
}

/* Whether the corners are near enough to be of one cell. Those that span a bay in a grid's edge are not. */
static bool are_neighbours(const tl_kdtree *tree, const tl_vec *places, const tl_surround *around,
                           const corner corners[4])
{
    tl_vec place = around->centre;
    double farthest = 0, widest = 0;
    for (int c = 0; c < 4; c++)
        farthest = fmax(farthest, tl_chord(place, places[corners[c].index]));
    for (int n = 0; n < around->count && farthest > 1.25 * widest; n++) {
        tl_neighbour ring[9];
        size_t count = tl_kdtree_nearest(tree, places[around->index[n]], TL_COUNT(ring), INFINITY, ring);
        widest = fmax(widest, ring[count - 1].chord);
    }

    /* The last row of a regular grid is much finer along itself than the cap around the pole is wide. */
    const double widest_cap = TL_RADIANS(5);
    bool is_cap = fabs(place.z) > cos(widest_cap);
    for (int c = 1; c < 4; c++)
        is_cap &= fabs(asin(places[corners[c].index].z) - asin(places[corners[0].index].z)) <= same_angle;
    return farthest <= 1.25 * widest || (is_cap && farthest <= 2 * widest_cap);
}

static tl_bilinear in_cell(const tl_kdtree *tree, const tl_vec *places, const tl_surround *around,
                           bool may_be_triangle)
{
    corner near[TL_MOST_SURROUNDING];
    for (int n = 0; n < around->count; n++)
        near[n] = (corner){.x = around->x[n], .y = around->y[n], .index = around->index[n]};
    polygon found = find_polygon(near, around->count, may_be_triangle);
    if (isinf(found.outline) || !are_neighbours(tree, places, around, found.corners))
        return (tl_bilinear){0};
    bool is_triangle = found.corners[2].index == found.corners[3].index;
    return is_triangle ? within_triangle(found.corners) : within_quadrilateral(found.corners);
}

tl_bilinear tl_bilinear_at(const tl_kdtree *tree, const tl_vec *places, tl_vec place)
{
    /* Towards a pole, ever more of a regular grid's nearest points lie in one row. */
    double crowding = 1 / fmax(hypot(place.x, place.y), 1e-3);
    tl_neighbour near[MOST_NEAR];
    size_t count =
        tl_kdtree_nearest(tree, place, (size_t)fmin(16 + 12 * crowding, MOST_NEAR), INFINITY, near);
    if (count == 0)
        return (tl_bilinear){0};
    if (near[0].chord < same_angle)
        return (tl_bilinear){.count = 1, .index = {near[0].index}, .weight = {1}};

    tl_bilinear cell = between_rows(places, place, near, count);
    if (cell.count > 0)
        return cell;

    tl_surround nearest = tl_surround_at(place);
    for (size_t n = 0; n < TL_MIN(count, NEAREST); n++)
        tl_surround_add(&nearest, places, near[n].index);
    cell = in_cell(tree, places, &nearest, false);
    if (cell.count > 0)
        return cell;

    /* Between a fine region and the coarse globe around it, the nearest points are all on one side. */
    tl_surround all_sides = tl_surround_find(tree, places, place);
    return in_cell(tree, places, &all_sides, true);
}
