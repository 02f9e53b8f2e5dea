/* transform.h: the spectral transforms on which losses compare fields. They are scaled as Anemoi's are, and
 * autograd differentiates them. */
#pragma once
#include "base/tensor.h"
#include "geo/circles.h"

/* The Fourier and the cosine transform of a plane, and spherical harmonics. */
typedef enum { TL_FFT, TL_DCT, TL_SHT, TL_TRANSFORMS } tl_transform_kind;
extern const char *const tl_transform_names[TL_TRANSFORMS];

typedef struct {
    tl_transform_kind kind;
    int64_t rows, columns; /* of a plane, whose points are the first of the graph, row by row */
    bool lowpass;          /* the Fourier transform is zero from half a cycle per grid length on */
    tl_circles circles;    /* of the sphere */
    int truncation;        /* the highest degree on the sphere */

    /* tl_transform_prepare makes these, on the device. Each kind has some. */
    tl_tensor mask, shares, powers, bands;       /* [coefficient] */
    tl_tensor row_cosines, column_cosines;       /* [wavenumber, point] */
    tl_tensor padded_points, chirp_in;           /* [circle, place on it] */
    tl_tensor chirp_filter, chirp_out, legendre; /* spherical.c explains them */
} tl_transform;

/* The number of coefficients that Anemoi counts, and that of the bands of total wavenumber. */
int64_t tl_transform_coefficients(const tl_transform *transform);
int64_t tl_transform_bands(const tl_transform *transform);

/* What a transform takes. The first is for its tables, and the others for each field. */
typedef struct {
    int64_t table_bytes;
    int64_t elements;  /* floats in its largest intermediate result */
    double operations; /* in matrix products */
} tl_transform_cost;

tl_transform_cost tl_transform_cost_of(const tl_transform *transform);
void tl_transform_prepare(tl_ctx *ctx, tl_transform *transform, ts_device device);

/* From fields [field, point of the graph] to [field, coefficient]. Only the cosine transform's are real. */
tl_tensor tl_transform_apply(tl_ctx *ctx, const tl_transform *transform, tl_tensor fields);
/* The mean over the last axis, which has a real value for each coefficient. */
tl_tensor tl_transform_mean(tl_ctx *ctx, const tl_transform *transform, tl_tensor values);
/* Re(a conj(b)), summed within each band of total wavenumber: from [..., coefficient] to [..., band]. On a
 * plane, the mean over the bands is the mean of the product of the two fields. */
tl_tensor tl_transform_cross_spectrum(tl_ctx *ctx, const tl_transform *transform, tl_tensor a, tl_tensor b);

/* spherical.c has these for transform.c. Its coefficients are [field, order x degree], with zeros where the
 * order is above the degree. */
tl_transform_cost tl_spherical_cost(const tl_transform *transform);
void tl_spherical_prepare(tl_ctx *ctx, tl_transform *transform, ts_device device);
tl_tensor tl_spherical_apply(tl_ctx *ctx, const tl_transform *transform, tl_tensor fields);
