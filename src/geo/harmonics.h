/* harmonics.h: spherical harmonics at triangular truncation 21, for the simulator. */
#pragma once
#include "base/ctx.h"

#include <complex.h>

enum { TL_WAVES = 22 };

/* [m][n], for m <= n. The harmonics have a mean square of 1 on the sphere. */
typedef struct {
    double complex at[TL_WAVES][TL_WAVES];
} tl_spectrum;

/* Evenly spaced points on one latitude. */
typedef struct {
    double latitude, first_longitude, spacing; /* radians */
    double weight;                             /* in Gaussian quadrature; 0 on other rings */

    size_t count;
    double legendre[TL_WAVES][TL_WAVES + 1]; /* [m][n]: the associated Legendre functions */
    double slope[TL_WAVES][TL_WAVES];        /* their derivatives by latitude */
} tl_ring;

typedef struct {
    tl_ring *rings;
    size_t n_rings, n_points;
    double complex *turn; /* [point]: e^(i longitude) */
} tl_rings;

/* 2 n latitudes, north first, with `count` points each or, if that is 0, those of the octahedral grid. */
tl_rings tl_harmonics_gaussian_rings(tl_ctx *ctx, int n, size_t count);
/* In radians, from the north-west corner. */
tl_rings tl_harmonics_box_rings(tl_ctx *ctx, double north, double west, double spacing, size_t rows,
                                size_t columns);

/* The field, or its derivative by distance on the unit sphere. */
typedef enum { TL_VALUE, TL_EASTWARD, TL_NORTHWARD } tl_derivative;

/* values: [point], ring by ring. */
void tl_harmonics_synthesise(const tl_rings *rings, const tl_spectrum *spectrum, tl_derivative derivative,
                             double *values);
/* The spectrum of values: [point]. The rings must be Gaussian. */
void tl_harmonics_analyse(const tl_rings *rings, const double *values, tl_spectrum *spectrum);
