/* window_mesh.h: the mesh of a transformer: nodes without edges, in the order that its window slides over. */
#pragma once
#include "graph/settings.h"

/* Sets the graph's mesh: the base's, a Gaussian grid or an icosahedron, with an icosahedron's nodes over the
 * region if the regional level is above the global one. Nodes run from north to south, and those that the
 * base has keep its order. `base` may be NULL. */
void tl_window_mesh_build(tl_ctx *ctx, tl_graph *graph, const tl_graph_settings *settings,
                          const tl_graph *base);
/* The points of the octahedral Gaussian grid with n rows in each hemisphere. */
tl_nodes tl_octahedral_nodes(tl_ctx *ctx, int n);
/* The n of a name such as "o96". Returns 0 for any other name, and over the limit. */
int tl_octahedral_size(const char *name);
