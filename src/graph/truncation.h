/* truncation.h: a coarse grid for a graph's points, and the interpolations to it and back. */
#pragma once
#include "dataset/cutout.h"
#include "graph/graph.h"

/* The octahedral grid of this size. In a region, its nodes give way to every n-th row and column, which makes
 * the region as much coarser as the globe. A node is the mean of the points that are nearest to it, and a
 * point lies on a plane through its nearest nodes. */
tl_truncation tl_truncation_new(tl_ctx *ctx, const tl_graph *graph, const tl_cutout *grid, int octahedral);
/* The size of the octahedral grid whose truncation smooths about as far as the graph's does. */
int tl_truncation_size_by_reach(tl_ctx *ctx, const tl_graph *graph);
