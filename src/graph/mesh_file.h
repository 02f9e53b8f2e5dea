/* mesh_file.h: a mesh that comes from a file: a list of nodes in NumPy's npz, or the grid file of ICON. */
#pragma once
#include "graph/graph.h"

enum { TL_CORNERS = 3 };

typedef struct {
    tl_nodes nodes;

    /* Only ICON's has the rest. */
    int level;      /* how often the root grid was bisected */
    tl_edges edges; /* of that level and all below it, both ways, and without features */
    tl_nodes cells; /* the centres of the file's own triangles */
    int32_t
        *around; /* [cell, corner]: the mesh's triangle that it lies in; -1 at the rim of a regional grid */
} tl_mesh_file;

/* `level` counts for ICON's only. If it is negative, the mesh is the finest that has at most a node for four
 * of the `n_points`. NULL after an error. */
const tl_mesh_file *tl_mesh_file_read(tl_ctx *ctx, const char *path, int level, size_t n_points);
/* The edges lead from the three nearest nodes to each point in turn. This makes them lead from the corners of
 * the triangle that the point's cell lies in, as anemoi-graphs does. It does nothing without cells. */
void tl_mesh_file_use_corners(tl_ctx *ctx, const tl_mesh_file *file, const tl_nodes *points, tl_edges *edges);
