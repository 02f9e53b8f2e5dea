#include "verify/bootstrap.h"

#include "base/random.h"

#include <math.h>
#include <string.h>

tl_bootstrap *tl_bootstrap_new(tl_ctx *ctx, int blocks)
{
    tl_bootstrap *bootstrap = TL_NEW(ctx, tl_bootstrap, 1);
    tl_random random = tl_random_stream(1, 0);
    bootstrap->blocks = blocks;
    for (int r = 0; r < TL_RESAMPLES; r++)
        for (int b = 0; b < blocks; b++)
            bootstrap->times[r][tl_random_index(&random, (size_t)blocks)]++;
    return bootstrap;
}

void tl_resample(const tl_bootstrap *bootstrap, int resample, const double *sums, size_t stride, size_t count,
                 double *out)
{
    memset(out, 0, count * sizeof *out);
    for (int b = 0; b < bootstrap->blocks; b++, sums += stride)
        for (size_t i = 0; i < count; i++)
            out[i] += bootstrap->times[resample][b] * sums[i];
}

/* Its 97.5th percentile, by formula 26.7.5 of Abramowitz and Stegun: within 0.2% from 3 degrees on. */
static double student(double degrees)
{
    return 1.959964 + (2.372271 + (2.822499 + (2.555850 + 1.589534 / degrees) / degrees) / degrees) / degrees;
}

double tl_half_interval(const tl_bootstrap *bootstrap, const double *one, const double *other)
{
    double count = 0, mean = 0, squares = 0, blocks = bootstrap->blocks;
    for (int r = 0; r < TL_RESAMPLES; r++) {
        double step = one[r] - other[r] - mean;
        if (isnan(step))
            continue;
        mean += step / ++count;
        squares += step * (one[r] - other[r] - mean);
    }
    if (bootstrap->blocks < TL_FEWEST_BLOCKS || count < 0.9 * TL_RESAMPLES)
        return NAN;
    return student(blocks - 1) * sqrt(squares / (count - 1) * blocks / (blocks - 1));
}
