/* bootstrap.h: 95% intervals from resampled blocks of consecutive forecasts, whose errors hang together. */
#pragma once
#include "base/ctx.h"

enum { TL_RESAMPLES = 1000, TL_FEWEST_BLOCKS = 4, TL_MOST_BLOCKS = 64 };

typedef struct {
    int blocks;
    uint8_t times[TL_RESAMPLES][TL_MOST_BLOCKS]; /* that a resample has each block */
} tl_bootstrap;

/* Always the same draws. */
tl_bootstrap *tl_bootstrap_new(tl_ctx *ctx, int blocks);
/* sums: [block, stride], of which the first `count` are summed into `out`. */
void tl_resample(const tl_bootstrap *bootstrap, int resample, const double *sums, size_t stride, size_t count,
                 double *out);
/* Half the interval of one[r] - other[r]. With a month's few blocks, percentiles would be too narrow, so this
 * is Student's t times the resamples' deviation. NaN if there are too few blocks, or if over a tenth of the
 * resamples have no score. */
double tl_half_interval(const tl_bootstrap *bootstrap, const double *one, const double *other);
