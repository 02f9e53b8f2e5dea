/* noise_matrix.h: matrices that turn white noise at nodes of its own into correlated noise at the mesh. */
#pragma once
#include "graph/graph.h"

/* Interpolates from the octahedral grid of this size. Every mesh node keeps the variance of the white noise.
 */
tl_noise_matrix tl_noise_matrix_new(tl_ctx *ctx, const tl_nodes *mesh, int octahedral);
/* Gives another mesh the base's field of noise, and so its scales. A node that the base has keeps its row.
 * Any other interpolates between the rows near it, and has the variance of the nearest. */
tl_noise_matrix tl_noise_matrix_move(tl_ctx *ctx, const tl_nodes *mesh, const tl_graph *base);
