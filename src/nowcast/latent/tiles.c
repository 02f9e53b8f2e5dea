#include "nowcast/latent/tiles.h"

#include "base/ops.h"

/* The square of the distance from the edge of the tile. */
static float fade(int at, int side)
{
    float inside = (float)TL_MIN(at, side - 1 - at) + 0.5F;
    return inside * inside;
}

/* The index, in the whole field, of a tile's cell. */
static size_t cell_of(const tl_nowcast_tiles *tiling, tl_corner corner, int cell)
{
    int row = corner.row + cell / tiling->side, column = corner.column + cell % tiling->side;
    return (size_t)row * (size_t)tiling->columns + (size_t)column;
}

static void weigh(tl_ctx *ctx, tl_nowcast_tiles *tiling, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    int side = tiling->side, cells = side * side;
    float *fades = TL_NEW(ctx, float, (size_t)cells);
    for (int cell = 0; cell < cells; cell++)
        fades[cell] = fade(cell / side, side) * fade(cell % side, side);

    float *sums = TL_NEW(ctx, float, (size_t)tiling->rows * (size_t)tiling->columns);
    for (int tile = 0; tile < tiling->count; tile++)
        for (int cell = 0; cell < cells; cell++)
            sums[cell_of(tiling, tiling->corners[tile], cell)] += fades[cell];

    float *weights = TL_NEW(ctx, float, (size_t)tiling->count * (size_t)cells);
    for (int tile = 0; tile < tiling->count; tile++)
        for (int cell = 0; cell < cells; cell++)
            weights[(size_t)tile * (size_t)cells + (size_t)cell] =
                fades[cell] / sums[cell_of(tiling, tiling->corners[tile], cell)];

    tl_tensor on_device = tl_from_floats(ctx, weights, device, TL_SHAPE(tiling->count, side, side, 1));
    tiling->weights = tl_scope_return(ctx, scope, on_device);
}

static int tiles_along(int length, int side)
{
    return 1 + (int)tl_divide_up(length - side, side - side / 4);
}

static int start_of(int index, int length, int side)
{
    int gaps = tiles_along(length, side) - 1;
    return gaps > 0 ? index * (length - side) / gaps : 0;
}

tl_nowcast_tiles tl_nowcast_tiles_new(tl_ctx *ctx, int rows, int columns, int side, const bool *wanted,
                                      ts_device device)
{
    int down = tiles_along(rows, side), across = tiles_along(columns, side);
    tl_corner *corners = TL_NEW(ctx, tl_corner, (size_t)down * (size_t)across);
    tl_nowcast_tiles tiling = {.rows = rows, .columns = columns, .side = side, .corners = corners};
    for (int tile = 0; tile < down * across; tile++) {
        tl_corner corner = {start_of(tile / across, rows, side), start_of(tile % across, columns, side)};
        bool any = false;
        for (int cell = 0; cell < side * side; cell++)
            any |= wanted[cell_of(&tiling, corner, cell)];
        if (any)
            corners[tiling.count++] = corner;
    }
    weigh(ctx, &tiling, device);
    return tiling;
}

tl_nowcast_tiles tl_nowcast_tiles_finer(tl_ctx *ctx, const tl_nowcast_tiles *tiling, int factor)
{
    tl_corner *corners = TL_NEW(ctx, tl_corner, (size_t)tiling->count);
    for (int tile = 0; tile < tiling->count; tile++)
        corners[tile] =
            (tl_corner){tiling->corners[tile].row * factor, tiling->corners[tile].column * factor};

    tl_nowcast_tiles finer = {.rows = tiling->rows * factor,
                              .columns = tiling->columns * factor,
                              .side = tiling->side * factor,
                              .count = tiling->count,
                              .corners = corners};
    weigh(ctx, &finer, tl_info(ctx, tiling->weights).device);
    return finer;
}

tl_tensor tl_nowcast_tiles_cut(tl_ctx *ctx, const tl_nowcast_tiles *tiling, tl_tensor field, int tile)
{
    tl_corner corner = tiling->corners[tile];
    return tl_narrow(ctx, tl_narrow(ctx, field, 1, corner.row, tiling->side), 2, corner.column, tiling->side);
}

void tl_nowcast_tiles_blend(tl_ctx *ctx, const tl_nowcast_tiles *tiling, tl_tensor field, int tile,
                            tl_tensor values)
{
    tl_scope scope = tl_scope_open(ctx);
    TL_OP("addcmul_", TL_T(tl_nowcast_tiles_cut(ctx, tiling, field, tile)), TL_T(values),
          TL_T(tl_narrow(ctx, tiling->weights, 0, tile, 1)));
    tl_scope_close(ctx, scope);
}
