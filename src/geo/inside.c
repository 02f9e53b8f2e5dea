#include "geo/inside.h"

#include "base/quantile.h"
#include "base/threads.h"
#include "geo/surround.h"

/* So far beyond the edge, in cells, a place still counts as lying on it. GRIB rounds its coordinates, and a
 * parallel bulges between two points. */
static const double slack = 0.02;

typedef struct {
    tl_outline grid;
    const tl_kdtree *tree;
    double reach; /* no place inside is further from its nearest point */
    bool rows_are_rings;
    const tl_vec *places;
    bool *inside;
} search;

/* Whether the place lies beyond the point `edge`, as seen from its inner neighbour. */
static bool is_beyond(tl_vec place, tl_vec edge, tl_vec inner)
{
    tl_vec outward = tl_along(edge, -1, inner);
    return tl_dot(tl_along(place, -1, edge), outward) > slack * tl_dot(outward, outward);
}

/* A ring that lies within a row's spacing of a pole is no edge, since the grid goes on beyond the pole. */
static bool is_beyond_row(const search *s, tl_vec place, tl_vec edge, tl_vec inner)
{
    bool closes_pole = s->rows_are_rings && hypot(edge.x, edge.y) <= 1.01 * tl_chord(edge, inner);
    return !closes_pole && is_beyond(place, edge, inner);
}

/* The nearest point of a place outside a two-dimensional grid lies on its edge. */
static bool is_within_edges(const search *s, tl_vec place, size_t nearest)
{
    size_t columns = s->grid.columns, row = nearest / columns, column = nearest % columns;
    const tl_vec *at = s->grid.places + nearest;
    if (row == 0 && is_beyond_row(s, place, *at, at[columns]))
        return false;
    if (row == s->grid.rows - 1 && is_beyond_row(s, place, *at, *(at - columns)))
        return false;
    if (s->rows_are_rings)
        return true;
    if (column == 0 && is_beyond(place, *at, at[1]))
        return false;
    return column < columns - 1 || !is_beyond(place, *at, at[-1]);
}

/* Whether no line through the place has all its neighbours on one side. */
static bool is_surrounded(const search *s, tl_vec place)
{
    tl_surround around = tl_surround_find(s->tree, s->grid.places, place);
    double angles[TL_MOST_SURROUNDING];
    if (around.count <= 0)
        return false;
    for (int n = 0; n < around.count; n++)
        angles[n] = atan2(around.y[n], around.x[n]);
    tl_sort_doubles(angles, (size_t)around.count);

    double widest = 2 * M_PI + angles[0] - angles[around.count - 1];
    for (int n = 1; n < around.count; n++)
        widest = fmax(widest, angles[n] - angles[n - 1]);
    return widest < M_PI + 4 * slack;
}

static bool is_inside(const search *s, tl_vec place)
{
    enum { CORNERS = 4 };
    const bool *present = s->grid.present;
    tl_neighbour near[CORNERS];
    size_t found = tl_kdtree_nearest(s->tree, place, CORNERS, 2 * s->reach, near);
    if (found == 0 || near[0].chord > s->reach)
        return false;
    if (near[0].chord <= fmax(TL_SAME_PLACE, slack * near[found - 1].chord))
        return !present || present[near[0].index];

    for (size_t n = 0; present && n < found; n++)
        if (!present[near[n].index])
            return false;
    return s->grid.rows > 1 && s->grid.columns > 1 ? is_within_edges(s, place, (size_t)near[0].index)
                                                   : is_surrounded(s, place);
}

static void mark_places(void *payload, int64_t begin, int64_t end)
{
    const search *s = payload;
    for (int64_t i = begin; i < end; i++)
        s->inside[i] = s->inside[i] || is_inside(s, s->places[i]);
}

/* The longest step between neighbours. Of a list of points a sample is taken, and since their neighbours may
 * all lie in one row, the spacing of as many points all over the globe counts too. */
static double longest_step(const search *s)
{
    enum { SAMPLES = 2000, NEIGHBOURS = 9 };
    tl_outline grid = s->grid;
    double longest = 0;
    if (grid.rows > 1 && grid.columns > 1) {
        for (size_t i = grid.columns + 1; i < grid.count; i++)
            longest = fmax(
                longest, tl_chord(grid.places[i], grid.places[i % grid.columns ? i - grid.columns - 1 : i]));
        return longest;
    }

    for (size_t i = 0; i < grid.count; i += grid.count / SAMPLES + 1) {
        tl_neighbour near[NEIGHBOURS];
        size_t found = tl_kdtree_nearest(s->tree, grid.places[i], NEIGHBOURS, INFINITY, near);
        longest = fmax(longest, near[found - 1].chord);
    }
    return fmax(longest, sqrt(4 * M_PI / (double)grid.count));
}

static bool rows_are_rings(tl_outline grid)
{
    if (grid.columns < 3)
        return false;
    const tl_vec *row = grid.places + grid.rows / 2 * grid.columns;
    return tl_chord(row[0], row[grid.columns - 1]) < 1.5 * tl_chord(row[0], row[1]);
}

void tl_inside_mark(tl_ctx *ctx, tl_outline grid, const tl_vec *places, size_t count, bool *inside)
{
    /* The same points need no search. */
    size_t in_step = 0;
    while (in_step < TL_MIN(count, grid.count) &&
           tl_chord(grid.places[in_step], places[in_step]) < TL_SAME_PLACE) {
        inside[in_step] |= !grid.present || grid.present[in_step];
        in_step++;
    }
    if (in_step == count)
        return;

    tl_scope scope = tl_scope_open(ctx);
    search s = {.grid = grid,
                .tree = tl_kdtree_new(ctx, grid.places, grid.count),
                .rows_are_rings = rows_are_rings(grid),
                .places = places,
                .inside = inside};
    s.reach = longest_step(&s);
    tl_parallel_for(ctx, (int64_t)count, 1024, mark_places, &s);
    tl_scope_close(ctx, scope);
}
