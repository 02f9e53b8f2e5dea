#include "geo/bilinear.h"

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

/* Finds the neighbours to the west and to the east in the nearest row on one side, which is 1 for the north
 * and -1 for the south. x and y are differences of longitude and latitude. */
static bool find_row(const corner *near, size_t count, double side, corner pair[2])
{
    double nearest = INFINITY;
    for (size_t n = 0; n < count; n++)
        if (side * near[n].y >= -same_angle)
            nearest = fmin(nearest, side * near[n].y);

    int in_row = 0;
    pair[0] = (corner){.x = -INFINITY};
    pair[1] = (corner){.x = INFINITY};
    for (size_t n = 0; n < count; n++) {
        if (!(fabs(side * near[n].y - nearest) <= same_angle))
            continue;
        in_row++;
        if (near[n].x <= same_angle && near[n].x > pair[0].x)
            pair[0] = near[n];
        if (near[n].x >= -same_angle && near[n].x < pair[1].x)
            pair[1] = near[n];
    }
    /* On a map, two points have the same latitude if they mirror each other. */
    return in_row >= 3 && isfinite(pair[0].x) && isfinite(pair[1].x);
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
static double outline_of(const corner corners[4])
{
    double outline = 0;
    for (int c = 0; c < 4; c++) {
        corner a = corners[c], b = corners[(c + 1) % 4], next = corners[(c + 2) % 4];
        double dx = b.x - a.x, dy = b.y - a.y, length = sqrt(dx * dx + dy * dy);
        bool has_origin_inside = a.x * b.y - a.y * b.x >= -same_angle * length;
        bool turns_left = dx * (next.y - b.y) - dy * (next.x - b.x) > 0.01 * length * length;
        if (!has_origin_inside || !turns_left)
            return INFINITY;
        outline += length;
    }
    return outline;
}

/* `near` are in a plane that touches the sphere at the place. */
static bool find_quadrilateral(corner *near, int count, corner best[4])
{
    qsort(near, (size_t)count, sizeof *near, compare_bearings);
    double shortest = INFINITY;
    for (int a = 0; a < count; a++) {
        for (int b = a + 1; b < count; b++) {
            for (int c = b + 1; c < count; c++) {
                for (int d = c + 1; d < count; d++) {
                    corner corners[4] = {near[a], near[b], near[c], near[d]};
                    double outline = outline_of(corners);
                    for (int i = 0; outline < shortest && i < 4; i++)
                        best[i] = corners[i];
                    shortest = fmin(shortest, outline);
                }
            }
        }
    }
    return isfinite(shortest);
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
static bool are_neighbours(const tl_kdtree *tree, const tl_vec *places, tl_vec place, const corner corners[4])
{
    double farthest = 0, widest = 0;
    for (int c = 0; c < 4; c++) {
        tl_neighbour around[9];
        size_t count = tl_kdtree_nearest(tree, places[corners[c].index], TL_COUNT(around), INFINITY, around);
        widest = fmax(widest, around[count - 1].chord);
        farthest = fmax(farthest, tl_chord(place, places[corners[c].index]));
    }
    return farthest <= 1.25 * widest;
}

static tl_bilinear in_cell(const tl_kdtree *tree, const tl_vec *places, const tl_surround *around)
{
    corner near[TL_MOST_SURROUNDING], corners[4];
    for (int n = 0; n < around->count; n++)
        near[n] = (corner){.x = around->x[n], .y = around->y[n], .index = around->index[n]};
    if (!find_quadrilateral(near, around->count, corners) ||
        !are_neighbours(tree, places, around->centre, corners))
        return (tl_bilinear){0};
    return within_quadrilateral(corners);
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
    cell = in_cell(tree, places, &nearest);
    if (cell.count > 0)
        return cell;

    /* Between a fine region and the coarse globe around it, the nearest points are all on one side. */
    tl_surround all_sides = tl_surround_find(tree, places, place);
    return in_cell(tree, places, &all_sides);
}
