/* draw.h: pictures of graphs. */
#pragma once
#include "graph/graph.h"

/* Whether the name ends in .png or .svg. */
bool tl_draw_accepts_path(const char *path);
/* Whether tl_draw_graphs wrote the file, and it is unchanged. */
bool tl_draw_is_own_picture(tl_ctx *ctx, const char *path);
/* A row for each graph: the mesh on the globe, over the region and at its border, and the weights of the
 * loss. The size of the file does not grow with that of the graphs. */
void tl_draw_graphs(tl_ctx *ctx, const char *path, const tl_graph *graphs, size_t count);
