/* interpolate.h: fields from one set of places to another, by planes. That is cheap and smooths a little,
 * which suits an ensemble's truncation and perturbations. Scores need spline.h. */
#pragma once
#include "base/ctx.h"
#include "geo/sphere.h"

enum { TL_STENCIL = 6 };

typedef struct {
    int32_t index[TL_STENCIL];
    float weight[TL_STENCIL];
    int count; /* 1 where both sets have the place */
} tl_stencil;

/* For each of `to`: a plane through the nearest of `from`, by least squares with inverse-square weights. */
tl_stencil *tl_interpolate_stencils(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to,
                                    size_t n_to);
/* Within the range of the neighbours, and NaN if any of them is. */
float tl_interpolate(const tl_stencil *stencil, const float *field);
