/* area.h: the points over which a score is taken. */
#pragma once
#include "dataset/cutout.h"

typedef struct {
    const char *name;
    const int32_t *index;
    size_t count;
    const double *weights; /* [point of the grid] */
    size_t rows, columns;  /* unless these are 0, it is the grid's first points, in so many rows */
} tl_area;

typedef struct {
    tl_area *items;
    int count;
} tl_areas;

/* The region under its name and "outside"; or "global" and three zones. Then the `boxes`, as typed, or NULL.
 */
tl_areas tl_areas_new(tl_ctx *ctx, const tl_cutout *grid, const char *region, const char *boxes);
