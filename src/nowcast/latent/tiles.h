/* tiles.h: square tiles that overlap, and cover a composite that is larger than a network's crop. */
#pragma once
#include "base/tensor.h"

typedef struct {
    int row, column;
} tl_corner;

/* Fields are [frame, row, column, channel], and those of a tile likewise. */
typedef struct {
    int rows, columns, side, count;
    const tl_corner *corners;
    tl_tensor weights; /* [tile, side, side, 1]; they fade towards a tile's edge, and add up to 1 */
} tl_nowcast_tiles;

/* Neighbours share at least a quarter of a side. Tiles with no cell that is `wanted` are left out. */
tl_nowcast_tiles tl_nowcast_tiles_new(tl_ctx *ctx, int rows, int columns, int side, const bool *wanted,
                                      ts_device device);
/* The same tiles, where a cell is `factor` x `factor` pixels. */
tl_nowcast_tiles tl_nowcast_tiles_finer(tl_ctx *ctx, const tl_nowcast_tiles *tiling, int factor);
/* A view of the tile's part of the field. */
tl_tensor tl_nowcast_tiles_cut(tl_ctx *ctx, const tl_nowcast_tiles *tiling, tl_tensor field, int tile);
/* Adds the tile's share to the field. */
void tl_nowcast_tiles_blend(tl_ctx *ctx, const tl_nowcast_tiles *tiling, tl_tensor field, int tile,
                            tl_tensor values);
