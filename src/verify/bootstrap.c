#include "verify/bootstrap.h"

#include "base/random.h"

#include <math.h>
#include <string.h>

tl_blocks tl_bootstrap_blocks_by_time(tl_ctx *ctx, const int64_t *starts, size_t count, int64_t timestep,
                                      int64_t least_seconds)
{
    int64_t span = starts[count - 1] - starts[0] + 1;
    int64_t stretches = TL_MAX((span + timestep) / least_seconds, 1);
    int64_t seconds = tl_divide_up(span, TL_MIN(stretches, TL_MOST_BLOCKS));

    tl_blocks blocks = {.count = 1,
                        .of_start = TL_NEW(ctx, int, count),
                        .content = tl_format(ctx, "%.2g days", (double)seconds / 86400)};
    for (size_t s = 1; s < count; s++) {
        if ((starts[s] - starts[0]) / seconds != (starts[s - 1] - starts[0]) / seconds)
            blocks.count++;
        blocks.of_start[s] = blocks.count - 1;
    }
    return blocks;
}

tl_blocks tl_bootstrap_blocks_by_event(tl_ctx *ctx, const size_t *events, size_t count)
{
    int *of_start = TL_NEW(ctx, int, count);
    int n_events = 1;
    for (size_t s = 1; s < count; s++) {
        if (events[s] != events[s - 1])
            n_events++;
        of_start[s] = n_events - 1;
    }

    int n_blocks = TL_MIN(n_events, TL_MOST_BLOCKS);
    for (size_t s = 0; s < count; s++)
        of_start[s] = of_start[s] * n_blocks / n_events;
    return (tl_blocks){.count = n_blocks, .of_start = of_start, .content = "whole events"};
}

tl_bootstrap *tl_bootstrap_new(tl_ctx *ctx, int blocks)
{
    tl_bootstrap *bootstrap = TL_NEW(ctx, tl_bootstrap, 1);
    bootstrap->blocks = blocks;

    tl_random random = tl_random_stream(1, 0);
    for (int r = 0; r < TL_RESAMPLES; r++) {
        for (int b = 0; b < blocks; b++) {
            size_t drawn = tl_random_index(&random, (size_t)blocks);
            bootstrap->draws[r][drawn]++;
        }
    }
    return bootstrap;
}

void tl_bootstrap_resample(const tl_bootstrap *bootstrap, int resample, const double *sums, size_t count,
                           double *out)
{
    memset(out, 0, count * sizeof *out);
    for (size_t b = 0; b < (size_t)bootstrap->blocks; b++)
        for (size_t i = 0; i < count; i++)
            out[i] += bootstrap->draws[resample][b] * sums[b * count + i];
}

/* The 97.5th percentile of Student's t, by formula 26.7.5 of Abramowitz and Stegun. It is within 0.2% from 3
 * degrees of freedom on. */
static double student_t(double degrees)
{
    return 1.959964 + (2.372271 + (2.822499 + (2.555850 + 1.589534 / degrees) / degrees) / degrees) / degrees;
}

double tl_bootstrap_half_interval(const tl_bootstrap *bootstrap, const double *one, const double *other)
{
    /* Welford's running mean and sum of squared deviations. */
    double count = 0, mean = 0, squares = 0;
    for (int r = 0; r < TL_RESAMPLES; r++) {
        double difference = one[r] - other[r];
        if (isnan(difference))
            continue;
        double deviation = difference - mean;
        count++;
        mean += deviation / count;
        squares += deviation * (difference - mean);
    }
    if (bootstrap->blocks < TL_FEWEST_BLOCKS || count < 0.9 * TL_RESAMPLES)
        return NAN;

    double blocks = bootstrap->blocks;
    return student_t(blocks - 1) * sqrt(squares / (count - 1) * blocks / (blocks - 1));
}
