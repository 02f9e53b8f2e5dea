/* bilinear.h: bilinear interpolation from the four points around a place. It finds them by their places
 * alone, so a grid gives the same values however its points are ordered or stored.
 *
 * On a grid whose rows are parallels, regular or reduced, it goes along the two rows and then between them.
 * On any other, it takes the quadrilateral of the shortest outline around the place, which on a map's grid is
 * the cell that the place is in. */
#pragma once
#include "geo/kdtree.h"

typedef struct {
    int count; /* 0 outside the grid, 1 at one of its points, and otherwise up to 4. No weight is zero */
    int32_t index[4];
    double weight[4];
} tl_bilinear;

/* `tree` is that of the places. */
tl_bilinear tl_bilinear_at(const tl_kdtree *tree, const tl_vec *places, tl_vec place);

/* NaN outside the grid, and if any of the values is. */
static inline float tl_bilinear_apply(const tl_bilinear *cell, const float *field)
{
    if (cell->count == 0)
        return NAN;

    /* In differences, so that equal values give just that value. */
    double first = field[cell->index[0]], change = 0;
    for (int i = 1; i < cell->count; i++)
        change += cell->weight[i] * (field[cell->index[i]] - first);
    return (float)(first + change);
}
