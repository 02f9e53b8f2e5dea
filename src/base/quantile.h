/* quantile.h: sorted numbers and their quantiles. */
#pragma once
#include "base/ctx.h"

bool tl_is_all_nan(const float *values, size_t count);
/* These sort in rising order. Either none of the values may be NaN, or all. */
void tl_sort_floats(float *values, size_t count);
void tl_sort_doubles(double *values, size_t count);
/* Level 0 gives the least value and level 1 the greatest. In between it interpolates linearly, as NumPy does
 * by default. */
double tl_quantile(const float *sorted, size_t count, double level);
/* Sorts the values in place. There must be at least one. */
double tl_median(float *values, size_t count);
