/* limited.h: the graph of a limited-area model, which forecasts only the points of its output mask. Its other
 * points are the boundary, whose values come from outside at every step. */
#pragma once
#include "graph/graph.h"

static inline bool tl_limited_forecasts(const tl_graph *graph, size_t point)
{
    return !graph->output_mask || graph->output_mask[point];
}

/* How many points are forecast. */
size_t tl_limited_count(const tl_graph *graph);
/* Whether the graph has an output mask, and that marks just its regional points. */
bool tl_limited_is_region(const tl_graph *graph);
/* The decoder runs on so many of the first points: up to the last that is forecast, and on the whole grid
 * that a spectral loss would transform, which is the region or else all points. */
size_t tl_limited_decoded(const tl_graph *graph);
/* Returns [point]: true for the points outside the output mask that a step reads. The others reach no result,
 * and need no values after the start. */
bool *tl_limited_boundary(tl_ctx *ctx, const tl_graph *graph);

/* The steps by which build.h makes such a graph of a stretched one. */

/* Sets the output mask to the region. If the base has the same region with another mask, that mask stays. */
void tl_limited_set_mask(tl_ctx *ctx, tl_graph *graph, const tl_graph *base);
/* Drops the mesh nodes that lie beyond the margin of every regional point, and their edges. */
void tl_limited_crop_mesh(tl_ctx *ctx, tl_graph *graph, double margin_km);
/* Drops the decoder's edges into points that are not forecast. */
void tl_limited_crop_decoder(tl_ctx *ctx, tl_graph *graph);
/* Drops the points outside the region that feed no mesh node. */
void tl_limited_drop_unconnected(tl_ctx *ctx, tl_graph *graph);
