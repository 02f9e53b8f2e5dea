/* staggering.h: finds how a model's winds lie between its mass points, on Arakawa's grids B and C. */
#pragma once
#include "catalog/lattice.h"

/* A lattice with its points in rows. Those of two grids of one model run the same way, but may follow
 * each other in either direction. */
typedef struct {
    const tl_lattice *lattice;
    const int32_t *index; /* [row, column], among the stored values */
    size_t rows, columns;
} tl_ordered_grid;

enum { TL_STAGGERED_NEIGHBOURS = 4 };

/* Returns [mass point, TL_STAGGERED_NEIGHBOURS]: the stored values of `staggered` whose mean is the value at
 * that point. Where there are fewer, as on a C grid and at an edge, each is repeated. Returns NULL unless
 * that grid lies half a cell from the mass points, along one axis or both. */
int32_t *tl_staggering_neighbours(tl_ctx *ctx, tl_ordered_grid mass, tl_ordered_grid staggered);
