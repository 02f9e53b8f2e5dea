/* bands.h: a member's noise, in bands of scale that drift with the echoes. Band b is white noise on a lattice
 * with a spacing of 2^b pixels, which lies on the latest frame. A pixel reads it at its origin. */
#pragma once
#include "kernels/workspace.h"
#include "nowcast/motion/image.h"

enum { TL_BANDS = 6 };

/* The rectangle that the lattices cover. Its sides are multiples of the widest spacing. */
typedef struct {
    tl_position corner;
    int height, width;
} tl_band_area;

/* The origins are those of a frame of this size, at one or more leads. */
tl_band_area tl_bands_cover(const tl_position *origins, size_t count, int rows, int columns);

/* Where the pixels of one lead read the lattices. */
typedef struct {
    tl_tensor grid;  /* [1, row, column, 2], as grid_sampler wants it */
    tl_tensor gains; /* [1, band, row, column]: these restore the variance that interpolation takes */
} tl_band_places;

tl_band_places tl_bands_locate(tl_ctx *ctx, ts_device device, tl_band_area area, const tl_position *origins,
                               int rows, int columns);

typedef struct {
    tl_tensor bands[TL_BANDS]; /* [member, row, column] */
} tl_lattices;

/* Standard normal values, which depend on a member's key and on the lead alone. */
tl_lattices tl_bands_draw(tl_ctx *ctx, tl_placement on, tl_band_area area, const uint64_t *keys, int members,
                          int lead);
/* Takes the lattices on to this lead, from 2 on, in place. Fine bands forget their past sooner than wide
 * ones.
 */
void tl_bands_advance(tl_ctx *ctx, tl_lattices lattices, tl_lattices fresh, int lead, double minutes,
                      double pixel_km);
/* [member, band, row, column], still without the gains. */
tl_tensor tl_bands_read(tl_ctx *ctx, tl_lattices lattices, tl_tensor grid);
