/* spline.h: fields from one set of places to another, as well as a bicubic spline does it on a regular grid.
 * docs/verify.md has the method. It takes 170 bytes for each place that has to be interpolated. */
#pragma once
#include "base/ctx.h"
#include "geo/sphere.h"

typedef struct tl_spline tl_spline;

/* Borrows the places. */
const tl_spline *tl_spline_new(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to, size_t n_to);
/* The same for only those of `to` that are wanted: [n_to], or NULL for all. Any other place that `from` does
 * not have gets NaN. */
const tl_spline *tl_spline_new_within(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to,
                                      size_t n_to, const bool *wanted);
/* False if `from` has every place of `to`, so that values are only copied. */
bool tl_spline_interpolates(const tl_spline *spline);
/* field: [n_from], NaN where it is masked. out: [n_to], within the range of the field, and NaN where the four
 * nearest values are masked. */
void tl_spline_apply(tl_ctx *ctx, const tl_spline *spline, const float *field, float *out);
