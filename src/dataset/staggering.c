#include "dataset/staggering.h"

enum { Y, X, AXES };

/* In cells. It allows for the rounding of GRIB 1, and for cells that grow towards the edge, as the UKV's do.
 */
static const double tolerance = 0.15;

static tl_vec place_at(tl_ordered_grid grid, int64_t row, int64_t column)
{
    return tl_lattice_place(grid.lattice, (size_t)grid.index[(size_t)row * grid.columns + (size_t)column]);
}

static size_t nearest_point(tl_ordered_grid grid, tl_vec place)
{
    size_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < grid.rows * grid.columns; i++) {
        double chord = tl_chord(place, tl_lattice_place(grid.lattice, (size_t)grid.index[i]));
        if (chord < least) {
            least = chord;
            best = i;
        }
    }
    return best;
}

/* Mass point i lies at the position i + halves / 2 of the staggered grid. */
typedef struct {
    int64_t halves[AXES];
    double cell; /* the longer side of one in the middle, as a chord */
} offset;

/* Measures it in the middle of the grid. Returns false unless it is half a cell along some axis. */
static bool find_offset(tl_ordered_grid mass, tl_ordered_grid staggered, offset *found)
{
    int64_t middle[AXES] = {(int64_t)mass.rows / 2, (int64_t)mass.columns / 2};
    tl_vec place = place_at(mass, middle[Y], middle[X]);
    size_t nearest = nearest_point(staggered, place);
    int64_t corner[AXES] = {(int64_t)TL_MIN(nearest / staggered.columns, staggered.rows - 2),
                            (int64_t)TL_MIN(nearest % staggered.columns, staggered.columns - 2)};

    /* The place is origin + cells[Y] sides[Y] + cells[X] sides[X]. */
    tl_vec origin = place_at(staggered, corner[Y], corner[X]), rest = tl_along(place, -1, origin);
    tl_vec sides[AXES] = {tl_along(place_at(staggered, corner[Y] + 1, corner[X]), -1, origin),
                          tl_along(place_at(staggered, corner[Y], corner[X] + 1), -1, origin)};
    double area = tl_dot(tl_cross(sides[X], sides[Y]), origin);
    double cells[AXES] = {tl_dot(tl_cross(sides[X], rest), origin) / area,
                          tl_dot(tl_cross(rest, sides[Y]), origin) / area};

    for (int a = 0; a < AXES; a++) {
        double halves = round(2 * cells[a]);
        if (!(fabs(halves) <= 3 && fabs(cells[a] - halves / 2) < tolerance))
            return false;
        found->halves[a] = 2 * (corner[a] - middle[a]) + (int64_t)halves;
    }
    found->cell = fmax(tl_length(sides[Y]), tl_length(sides[X]));
    return found->halves[Y] % 2 != 0 || found->halves[X] % 2 != 0;
}

/* The one or two rows, or columns, of the staggered grid that lie around one of mass points. */
typedef struct {
    int64_t before, after;
    bool at_edge; /* one of the two is not there, and the other stands for it */
} pair;

/* Returns false if neither is there. */
static bool find_pair(size_t position, int64_t halves, size_t count, bool is_circle, pair *found)
{
    int64_t length = (int64_t)count, twice = 2 * (int64_t)position + halves;
    int64_t before = (twice - (twice % 2 != 0)) / 2, after = before + (twice % 2 != 0);
    if (is_circle) {
        *found = (pair){.before = (before % length + length) % length,
                        .after = (after % length + length) % length};
        return true;
    }

    *found = (pair){.before = TL_MAX(before, 0),
                    .after = TL_MIN(after, length - 1),
                    .at_edge = before < 0 || after >= length};
    return after >= 0 && before < length;
}

/* Whether the last column lies next to the first. */
static bool goes_around(tl_ordered_grid grid)
{
    int64_t row = (int64_t)grid.rows / 2;
    tl_vec first = place_at(grid, row, 0);
    double gap = tl_chord(first, place_at(grid, row, (int64_t)grid.columns - 1));
    return grid.columns > 3 && fabs(gap / tl_chord(first, place_at(grid, row, 1)) - 1) < tolerance;
}

/* Fills neighbours[TL_STAGGERED_NEIGHBOURS], and returns the middle of their places. */
static tl_vec gather(tl_ordered_grid staggered, const pair around[AXES], int32_t *neighbours)
{
    tl_vec sum = {0};
    for (int n = 0; n < TL_STAGGERED_NEIGHBOURS; n++) {
        int64_t row = n / 2 ? around[Y].after : around[Y].before,
                column = n % 2 ? around[X].after : around[X].before;
        neighbours[n] = staggered.index[(size_t)row * staggered.columns + (size_t)column];
        sum = tl_along(sum, 1, tl_lattice_place(staggered.lattice, (size_t)neighbours[n]));
    }
    return tl_normalise(sum);
}

/* The direction in which the rows follow each other, in the middle of the grid. */
static tl_vec across_rows(tl_ordered_grid grid)
{
    int64_t row = (int64_t)grid.rows / 2, column = (int64_t)grid.columns / 2;
    return tl_along(place_at(grid, row, column), -1, place_at(grid, row - 1, column));
}

static tl_ordered_grid upside_down(tl_ctx *ctx, tl_ordered_grid grid)
{
    int32_t *index = TL_NEW(ctx, int32_t, grid.rows * grid.columns);
    for (size_t i = 0; i < grid.rows * grid.columns; i++)
        index[i] = grid.index[(grid.rows - 1 - i / grid.columns) * grid.columns + i % grid.columns];
    grid.index = index;
    return grid;
}

int32_t *tl_staggering_neighbours(tl_ctx *ctx, tl_ordered_grid mass, tl_ordered_grid staggered)
{
    if (mass.rows < 2 || staggered.rows < 2 || staggered.columns < 2)
        return NULL;
    if (tl_dot(across_rows(mass), across_rows(staggered)) < 0)
        staggered = upside_down(ctx, staggered);
    offset by;
    if (!find_offset(mass, staggered, &by))
        return NULL;

    bool is_circle = goes_around(staggered);
    size_t count = mass.rows * mass.columns;
    int32_t *neighbours = TL_NEW(ctx, int32_t, count * TL_STAGGERED_NEIGHBOURS);
    for (size_t i = 0; i < count; i++) {
        pair around[AXES];
        if (!find_pair(i / mass.columns, by.halves[Y], staggered.rows, false, &around[Y]) ||
            !find_pair(i % mass.columns, by.halves[X], staggered.columns, is_circle, &around[X]))
            return NULL;

        tl_vec middle = gather(staggered, around, neighbours + i * TL_STAGGERED_NEIGHBOURS);
        double cells = tl_chord(middle, tl_lattice_place(mass.lattice, (size_t)mass.index[i])) / by.cell;
        if (!around[Y].at_edge && !around[X].at_edge && !(cells < tolerance))
            return NULL;
    }
    return neighbours;
}
