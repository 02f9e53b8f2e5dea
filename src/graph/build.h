/* build.h: builds a new graph for a set of points. */
#pragma once
#include "graph/settings.h"

/* With a base, edge features follow its convention and scaling, edges that it has keep its values, and its
 * choices settle ties between neighbours. `base` may be NULL. A limited area keeps only those points
 * outside its region that feed its mesh. */
tl_graph *tl_graph_build(tl_ctx *ctx, tl_nodes points, size_t n_regional, const tl_graph_settings *settings,
                         const tl_graph *base);
/* Gives a graph that was made elsewhere the edge features that tl_graph_build would. */
void tl_graph_restyle(tl_ctx *ctx, tl_graph *graph, const tl_graph *base);
/* The largest chord from a node to its nearest neighbour: the unit of encoder_cutoff. */
double tl_graph_largest_spacing(tl_ctx *ctx, const tl_nodes *nodes);
