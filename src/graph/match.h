/* match.h: which nodes and edges of two graphs are the same. */
#pragma once
#include "graph/graph.h"

/* For each node, the node of `base` at its place, or -1. Points at a pole are told apart by longitude. */
int32_t *tl_match_nodes(tl_ctx *ctx, const tl_nodes *nodes, const tl_nodes *base);
/* Whether the match pairs off all nodes of both sets. */
bool tl_match_is_complete(tl_ctx *ctx, const int32_t *match, size_t count, size_t base_count);

typedef struct {
    int32_t *in_base[TL_SETS]; /* [node or edge]: its index in the base, or -1 if it is new */
} tl_match;

tl_match tl_match_graphs(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base);
/* Matches only the points and the mesh nodes. */
tl_match tl_match_node_sets(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base);
/* Fills in the edges of one stage, in a match that has its nodes. */
void tl_match_edges(tl_ctx *ctx, tl_match *match, const tl_graph *graph, const tl_graph *base, tl_set stage);

static inline const int32_t *tl_matched_sources(const tl_match *match, tl_set stage)
{
    return match->in_base[stage == TL_ENCODER ? TL_POINTS : TL_MESH];
}

static inline const int32_t *tl_matched_targets(const tl_match *match, tl_set stage)
{
    return match->in_base[stage == TL_DECODER ? TL_POINTS : TL_MESH];
}

/* Copies the rows that `match` pairs and that are not `done` yet, and marks them. Returns their number. */
size_t tl_match_copy_rows(const tl_graph *graph, const tl_match *match, tl_set set, size_t width,
                          const float *base_rows, bool *done, float *rows);

/* Carries rows of learned values from the base's set to the graph's. A matched row is copied. A new node
 * takes the mean of the four nearest, weighted by inverse square distance. A new edge starts at zero. Returns
 * the number of rows that were copied. */
size_t tl_match_remap_rows(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base, const tl_match *match,
                           tl_set set, size_t width, const float *base_rows, float *rows);
