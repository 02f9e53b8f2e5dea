/* spectra.h: how a field's variance is spread over wavelengths. */
#pragma once
#include "base/tensor.h"
#include "dataset/cutout.h"

typedef struct {
    int bins;            /* 0 if the grid allows no spectrum */
    double *wavelengths; /* [bin], in km, falling */
    /* A region's: */
    size_t rows, columns;
    tl_tensor bases[2];
    int32_t
        *bin_of; /* [row, column]; -1 for the mean and the corners beyond the coarser axis' shortest wave */
    /* The globe's: */
    int32_t *points, *ring_start;
    int n_rings;
} tl_spectrometer;

/* By the discrete cosine transform (Denis et al., 2002), of a region in rows. */
tl_spectrometer tl_regional_spectrometer(tl_ctx *ctx, const tl_part *region);
/* By Fourier transforms around the whole circles of latitude from 30 to 60 degrees, north and south. */
tl_spectrometer tl_zonal_spectrometer(tl_ctx *ctx, const tl_cutout *grid);
/* Whether all its points are finite. */
bool tl_can_measure(const tl_spectrometer *meter, const float *field);
/* Adds `factor` times the variance in each bin. */
void tl_add_power(tl_ctx *ctx, const tl_spectrometer *meter, const float *field, double factor,
                  double *power);
