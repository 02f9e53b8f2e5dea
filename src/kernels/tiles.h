/* tiles.h: the edges of a graph, cut into tiles of consecutive targets. */
#pragma once
#include "kernels/workspace.h"

typedef struct {
    const int32_t *source, *target; /* [edge], sorted by target; NULL if there are no edges */
    int64_t n_edges, n_sources, n_targets;
    bool gathered;      /* as in tl_tile */
    int64_t tile_edges; /* if positive, a tile has up to so many edges, or one target */
} tl_links;

typedef struct {
    tl_links links;
    tl_tile *tiles;
    int64_t count;
    int32_t *indices; /* what the tiles point into, beside the links */
    int64_t n_indices;
} tl_tiling;

static inline tl_matrix tl_of_tile(tl_matrix m, const tl_tile *tile)
{
    return tl_rows(m, tile->first, tile->count);
}

static inline tl_matrix tl_edges_of_tile(tl_matrix m, const tl_tile *tile)
{
    return tl_rows(m, tile->first_edge, tile->n_edges);
}

/* Tiles of up to `rows` targets. Gathered ones also have up to twice as many sources, or one target. Borrows
 * the links. */
tl_tiling tl_tiling_new(tl_ctx *ctx, tl_links links, int64_t rows);
/* What tl_tiling_upload takes on a GPU. */
int64_t tl_tiling_bytes(const tl_tiling *tiling);
/* Makes the tiles point to the device. */
void tl_tiling_upload(tl_ctx *ctx, tl_tiling *tiling, tl_placement on);
