/* surround.h: neighbours on all sides of a place. The nearest ones will not do everywhere: near the pole of a
 * regular grid they lie in one row, and beside a fine region they all lie in that region. */
#pragma once
#include "geo/kdtree.h"

enum { TL_MOST_SURROUNDING = 20 };

typedef struct {
    tl_vec centre, east, north;
    int count;
    /* The nearest ones come first. No two are at the same place, as a regular grid's pole points are. */
    int32_t index[TL_MOST_SURROUNDING];
    /* In the stereographic plane around the centre. */
    double x[TL_MOST_SURROUNDING], y[TL_MOST_SURROUNDING];
} tl_surround;

/* Without any neighbour. */
tl_surround tl_surround_at(tl_vec centre);
/* Appends places[index], unless it is too close to another neighbour to say anything new. */
void tl_surround_add(tl_surround *around, const tl_vec *places, int32_t index);
/* `tree` is that of the places, none of which is at the centre. */
tl_surround tl_surround_find(const tl_kdtree *tree, const tl_vec *places, tl_vec centre);
