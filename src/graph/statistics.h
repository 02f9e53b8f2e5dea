/* statistics.h: what there is to know about a graph before training on it. */
#pragma once
#include "base/json.h"
#include "graph/graph.h"

/* [point], true for those that feed no mesh node: the encoder does not see them. */
bool *tl_unfed_points(tl_ctx *ctx, const tl_graph *graph);
/* Their share of the points of TL_REGION or TL_GLOBE; 0 if there are none. */
double tl_unfed_share(tl_ctx *ctx, const tl_graph *graph, int part);
/* Sizes, unfed points, spacings, and mesh levels that suit these. */
json_t *tl_graph_statistics(tl_ctx *ctx, const tl_graph *graph);
/* For each set of nodes and edges, how many are "kept" from the other graph, "new" and "dropped"; and whether
 * the graphs are the "same". */
json_t *tl_compare_graphs(tl_ctx *ctx, const tl_graph *graph, const tl_graph *other);
