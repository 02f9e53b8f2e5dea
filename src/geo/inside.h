/* inside.h: which places lie within a grid, so that a field can be interpolated to them without being
 * extrapolated. */
#pragma once
#include "base/ctx.h"
#include "geo/sphere.h"

typedef struct {
    const tl_vec *places;
    size_t count;
    size_t rows, columns; /* 0 unless the points form a two-dimensional grid, row by row */
    const bool *present;  /* [point]: whether it has values; NULL if all have */
} tl_outline;

/* Sets inside[place] to true for the places at the grid's points or between them, and leaves the others. */
void tl_inside_mark(tl_ctx *ctx, tl_outline grid, const tl_vec *places, size_t count, bool *inside);
