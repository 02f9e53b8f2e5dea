/* edges.h: from the nodes of a tile to its edges, and back. A matrix of edges has a row for each edge of the
 * tile, and one of targets a row for each of its targets. One of sources has the rows that tl_tile.source
 * counts. The order of every sum is that of the edges, so no result depends on the number of threads. */
#pragma once
#include "kernels/workspace.h"

/* For each edge j -> i: out_ji = of_edges_ji + of_targets_i + of_sources_j. Only the targets' term is needed,
 * and `out` may be `of_edges`. The job's `group` is chosen for it. */
void tl_edges_add_ends(tl_workspace *w, tl_ends_job job);
/* out_i = or += the sum over the edges into i. */
void tl_edges_sum_at_targets(tl_workspace *w, const tl_tile *tile, tl_matrix of_edges, tl_matrix out,
                             bool add);
/* out_j = or += the sum over the edges out of j. The rows of sources without such an edge stay as they are.
 */
void tl_edges_sum_at_sources(tl_workspace *w, const tl_tile *tile, tl_matrix of_edges, tl_matrix out,
                             bool add);
