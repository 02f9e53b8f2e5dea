/* differences.h: how much one system's score differs from another's, with its 95% interval. */
#pragma once
#include "verify/accumulator.h"

typedef struct {
    double value;         /* the system's score minus the other's */
    double half_interval; /* NaN if there is no interval */
} tl_difference;

/* Whether the interval leaves out zero. */
static inline bool tl_difference_is_significant(tl_difference difference)
{
    return fabs(difference.value) > difference.half_interval;
}

typedef struct tl_differences tl_differences;

/* Resamples the sums of an accumulator that has ended. Both sides of a difference get the same resamples. */
const tl_differences *tl_differences_new(tl_ctx *ctx, const tl_accumulator *accumulator);
/* Its value is NaN unless the two systems and the metric are compared, and the cell has that metric. A
 * scoring that summarises has no differences at single thresholds. */
tl_difference tl_differences_get(const tl_differences *differences, int system, int against, tl_cell cell,
                                 tl_metric metric);
