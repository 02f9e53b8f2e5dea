/* area.h: how much of the unit sphere each point stands for. */
#pragma once
#include "dataset/cutout.h"
#include "graph/graph.h"

/* The areas of the Voronoi cells of places `first` to count - 1; earlier entries are zero. Points at one
 * place, as at the pole of a regular grid, share their cell. */
double *tl_voronoi_areas(tl_ctx *ctx, const tl_vec *places, size_t count, size_t first);
/* The same areas as weights of the loss, which still have to be scaled. */
float *tl_voronoi_weights(tl_ctx *ctx, const tl_nodes *points, size_t first);
/* For scores: each point's cell in its own dataset, unaffected by the border between region and globe. It is
 * 0 outside an output mask. */
double *tl_grid_areas(tl_ctx *ctx, const tl_cutout *grid);
