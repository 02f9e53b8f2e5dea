/* keep.h: edges that keep a base's function on other points and on a finer mesh.
 *
 * A model has learned what its edges mean at their lengths. Anemoi's builders link each node to its nearest
 * neighbours, which on finer data are much nearer, and the forecast falls apart. Here the edges go on
 * spanning the distances that they spanned in the base, and their features stay those of their true ends.
 *
 *     encoder     A node reads the fine points around each place that it read. A new node reads the pattern
 *                 of the nearest old node, moved to its own place.
 *     processor   An old node reads only old nodes. A new node has its plain edges.
 *     decoder     A new point reads its nearest old nodes, and with less weight its nearest new one.
 *
 * Where the data is only about twice as fine, plain edges do little harm, and the model learns faster with
 * them. A target that is new or has a new node among its plain sources then gets those edges as well.
 *
 * Attention has no weights on edges, so an edge that is to count more is repeated. Where the base's edges
 * have no counterpart, as where the data has become coarser, a target has its plain edges. */
#pragma once
#include "graph/match.h"

typedef struct {
    int decoder_neighbours;
    bool mappers_sum, processor_sums; /* they are a GNN's, for which the number of a node's edges counts */
} tl_keep_settings;

/* Replaces the edges of a graph from tl_graph_build, and sets its keeps_edges if that changes any. */
void tl_keep_edges(tl_ctx *ctx, tl_graph *graph, const tl_graph *base, tl_keep_settings settings);

/* Gives each edge of a stage that is not `done` the learned row of the base's edges that it stands
 * for, if there are any. rows: [edge, width], zero for those edges. Returns how many got a row. */
size_t tl_keep_rows(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base, const tl_match *match,
                    tl_set stage, size_t width, const float *base_rows, const bool *done, float *rows);
