/* statistics.h: what there is to know about a graph before training on it. */
#pragma once
#include "base/json.h"
#include "graph/graph.h"

/* Returns [point]: true for those that have no encoder edge, so that the model does not see them. */
bool *tl_graph_unfed_points(tl_ctx *ctx, const tl_graph *graph);
/* The share of such points among those of TL_REGION or TL_GLOBE; 0 if there are none. */
double tl_graph_unfed_share(tl_ctx *ctx, const tl_graph *graph, int part);
/* The graph's sizes, unfed points and spacing, and the mesh levels that suit it, as tl-graph prints them. */
json_t *tl_graph_statistics(tl_ctx *ctx, const tl_graph *graph);
/* For each set of nodes and edges, how many are "kept" from the other graph, "new" and "dropped"; and whether
 * the graphs are the "same". */
json_t *tl_graph_compare(tl_ctx *ctx, const tl_graph *graph, const tl_graph *other);
