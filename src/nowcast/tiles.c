#include "nowcast/tiles.h"

#include "base/ops.h"

static float fade(int at, int side)
{
    float inside = (float)TL_MIN(at, side - 1 - at) + 0.5F;
    return inside * inside;
}

static void weigh(tl_ctx *ctx, tl_nowcast_tiles *m, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t cells = (size_t)m->side * (size_t)m->side;
    float *sums = TL_NEW(ctx, float, (size_t)m->rows * (size_t)m->columns),
          *weights = TL_NEW(ctx, float, (size_t)m->count * cells);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < (size_t)m->count * cells; i++) {
            tl_corner corner = m->corners[i / cells];
            int row = (int)(i % cells) / m->side, column = (int)(i % cells) % m->side;
            float own = fade(row, m->side) * fade(column, m->side),
                  *sum = &sums[(size_t)(corner.row + row) * (size_t)m->columns +
                               (size_t)(corner.column + column)];
            if (pass == 0)
                *sum += own;
            else
                weights[i] = own / *sum;
        }
    }
    m->weights = tl_scope_return(
        ctx, scope, tl_from_floats(ctx, weights, device, TL_SHAPE(m->count, m->side, m->side, 1)));
}

static int tiles_along(int length, int side)
{
    return 1 + (int)tl_units(length - side, side - side / 4);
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
    tl_nowcast_tiles mosaic = {rows, columns, side, .corners = corners};
    for (int tile = 0; tile < down * across; tile++) {
        tl_corner corner = {start_of(tile / across, rows, side), start_of(tile % across, columns, side)};
        bool any = false;
        for (int cell = 0; cell < side * side; cell++)
            any |= wanted[(corner.row + cell / side) * columns + corner.column + cell % side];
        if (any)
            corners[mosaic.count++] = corner;
    }
    weigh(ctx, &mosaic, device);
    return mosaic;
}

tl_nowcast_tiles tl_nowcast_tiles_finer(tl_ctx *ctx, const tl_nowcast_tiles *mosaic, int factor)
{
    tl_corner *corners = TL_NEW(ctx, tl_corner, (size_t)mosaic->count);
    for (int tile = 0; tile < mosaic->count; tile++)
        corners[tile] =
            (tl_corner){mosaic->corners[tile].row * factor, mosaic->corners[tile].column * factor};
    tl_nowcast_tiles finer = {mosaic->rows * factor, mosaic->columns * factor, mosaic->side * factor,
                              mosaic->count, .corners = corners};
    weigh(ctx, &finer, tl_info(ctx, mosaic->weights).device);
    return finer;
}

tl_tensor tl_nowcast_tiles_cut(tl_ctx *ctx, const tl_nowcast_tiles *mosaic, tl_tensor field, int tile)
{
    tl_corner corner = mosaic->corners[tile];
    return tl_narrow(ctx, tl_narrow(ctx, field, 1, corner.row, mosaic->side), 2, corner.column, mosaic->side);
}

void tl_nowcast_tiles_blend(tl_ctx *ctx, const tl_nowcast_tiles *mosaic, tl_tensor field, int tile,
                            tl_tensor values)
{
    tl_scope scope = tl_scope_open(ctx);
    TL_OP("addcmul_", TL_T(tl_nowcast_tiles_cut(ctx, mosaic, field, tile)), TL_T(values),
          TL_T(tl_narrow(ctx, mosaic->weights, 0, tile, 1)));
    tl_scope_close(ctx, scope);
}
