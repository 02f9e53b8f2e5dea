/* spectrometer.h: how a field's variance is spread over wavelengths. */
#pragma once
#include "base/tensor.h"
#include "dataset/cutout.h"

typedef struct {
    int bins;            /* 0 if the grid allows no spectrum */
    double *wavelengths; /* [bin], in km, falling */

    /* Only a regional spectrometer has these. */
    size_t rows, columns;
    tl_tensor row_basis, column_basis;
    /* [row, column]: the bin of each coefficient. It is -1 for the mean, and for waves that are shorter than
     * the coarser axis can hold. */
    int32_t *bin_of;

    /* Only a zonal one has these. A ring is a circle of latitude. */
    int32_t *points;     /* of the grid, ring by ring and from west to east */
    int32_t *ring_start; /* [n_rings + 1], among those points */
    int n_rings;
} tl_spectrometer;

/* Measures a rectangular region by the discrete cosine transform (Denis et al., 2002). */
tl_spectrometer tl_spectrometer_regional(tl_ctx *ctx, const tl_part *region);
/* Measures by Fourier transforms around the whole circles of latitude from 30 to 60 degrees, north and south.
 */
tl_spectrometer tl_spectrometer_zonal(tl_ctx *ctx, const tl_cutout *grid);
/* Whether the field is finite at all points that are measured. */
bool tl_spectrometer_can_measure(const tl_spectrometer *meter, const float *field);
/* Adds `factor` times the field's variance in each bin to `power`. */
void tl_spectrometer_add_power(tl_ctx *ctx, const tl_spectrometer *meter, const float *field, double factor,
                               double *power);
