/* quantile.h: sorted numbers and their quantiles. */
#pragma once
#include "base/ctx.h"

/* Sorts in rising order. Either none of the values may be NaN, or all. */
void tl_sort_floats(float *values, size_t count);
/* Level 0 gives the least value and level 1 the greatest. In between it interpolates linearly, as NumPy does
 * by default. */
double tl_quantile(const float *sorted, size_t count, double level);
/* Sorts the values in place. There must be at least one. */
double tl_median(float *values, size_t count);
