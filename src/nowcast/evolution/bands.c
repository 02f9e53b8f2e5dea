#include "nowcast/evolution/bands.h"

#include "base/ops.h"
#include "nowcast/prediff/noise.h"

/* An origin that lies farther outside the frame than the margin reads the lattices at their edge. */
enum { WIDEST_SPACING = 1 << (TL_BANDS - 1), MARGIN = 512 };

static int side_over(float least, float most)
{
    return (int)tl_round_up((int64_t)(most - least) + 1, WIDEST_SPACING);
}

tl_band_area tl_bands_cover(const tl_position *origins, size_t count, int rows, int columns)
{
    tl_position least = {(float)rows, (float)columns}, most = {0, 0};
    for (const tl_position *at = origins; at < origins + count; at++) {
        least = (tl_position){TL_MIN(at->row, least.row), TL_MIN(at->column, least.column)};
        most = (tl_position){TL_MAX(at->row, most.row), TL_MAX(at->column, most.column)};
    }

    least = (tl_position){floorf(fmaxf(least.row, -MARGIN)), floorf(fmaxf(least.column, -MARGIN))};
    most =
        (tl_position){fminf(most.row, (float)(rows + MARGIN)), fminf(most.column, (float)(columns + MARGIN))};
    return (tl_band_area){.corner = least,
                          .height = side_over(least.row, most.row),
                          .width = side_over(least.column, most.column)};
}

/* Of a linear interpolation between independent standard normal values at the whole numbers. */
static float variance_at(float position)
{
    float share = position - (float)(int)position;
    return share * share + (1 - share) * (1 - share);
}

tl_band_places tl_bands_locate(tl_ctx *ctx, ts_device device, tl_band_area area, const tl_position *origins,
                               int rows, int columns)
{
    size_t pixels = (size_t)rows * (size_t)columns;
    float *grid = TL_NEW(ctx, float, 2 * pixels), *gains = TL_NEW(ctx, float, TL_BANDS * pixels);
    for (size_t i = 0; i < pixels; i++) {
        float y = tl_image_clamp(origins[i].row - area.corner.row, area.height + 1);
        float x = tl_image_clamp(origins[i].column - area.corner.column, area.width + 1);
        grid[2 * i] = 2 * x / (float)area.width - 1;
        grid[2 * i + 1] = 2 * y / (float)area.height - 1;

        gains[i] = 1;
        for (size_t band = 1; band < TL_BANDS; band++) {
            y /= 2;
            x /= 2;
            gains[band * pixels + i] = 1 / sqrtf(variance_at(y) * variance_at(x));
        }
    }
    return (tl_band_places){.grid = tl_from_floats(ctx, grid, device, TL_SHAPE(1, rows, columns, 2)),
                            .gains =
                                tl_from_floats(ctx, gains, device, TL_SHAPE(1, TL_BANDS, rows, columns))};
}

tl_lattices tl_bands_draw(tl_ctx *ctx, tl_placement on, tl_band_area area, const uint64_t *keys, int members,
                          int lead)
{
    tl_lattices lattices;
    for (int band = 0; band < TL_BANDS; band++)
        lattices.bands[band] =
            tl_keyed_normal(ctx, on, keys, (uint64_t)lead * TL_BANDS + (uint64_t)band,
                            TL_SHAPE(members, (area.height >> band) + 1, (area.width >> band) + 1));
    return lattices;
}

/* The minutes in which echoes of a lattice's scale lose all but 1 / e of their correlation along the motion.
 */
static double lifetime(double spacing_km)
{
    return 15 * pow(spacing_km / 2, 0.8);
}

/* The noise stands for the forecast's error, which is an autoregressive process that starts at zero. */
void tl_bands_advance(tl_ctx *ctx, tl_lattices lattices, tl_lattices fresh, int lead, double minutes,
                      double pixel_km)
{
    for (int band = 0; band < TL_BANDS; band++) {
        double decay = minutes / lifetime(ldexp(pixel_km, band));
        double kept = exp(-decay) * sqrt(expm1(-2 * decay * (lead - 1)) / expm1(-2 * decay * lead));
        TL_OP("mul_.Scalar", TL_T(lattices.bands[band]), TL_R(kept));
        TL_OP("add_.Tensor", TL_T(lattices.bands[band]), TL_T(fresh.bands[band]),
              TL_R(sqrt(1 - kept * kept)));
    }
}

tl_tensor tl_bands_read(tl_ctx *ctx, tl_lattices lattices, tl_tensor grid)
{
    enum { BILINEAR = 0, NEAREST = 1, BORDER = 1 };
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor bands[TL_BANDS];
    /* The finest band is not interpolated, which would blur it wherever an origin lies between pixels. */
    for (int band = 0; band < TL_BANDS; band++)
        bands[band] = TL_OP("grid_sampler_2d", TL_T(TL_OP("unsqueeze", TL_T(lattices.bands[band]), TL_I(0))),
                            TL_T(grid), TL_I(band == 0 ? NEAREST : BILINEAR), TL_I(BORDER), TL_B(true));
    tl_tensor by_band = tl_cat(ctx, 0, bands, TL_BANDS);
    return tl_scope_return(ctx, scope, TL_OP("transpose.int", TL_T(by_band), TL_I(0), TL_I(1)));
}
