/* quantile.h: sorted numbers and their quantiles. */
#pragma once
#include "base/ctx.h"

/* None or all may be NaN. */
void tl_sort_floats(float *values, size_t count);
/* Linear between neighbours, from the least at 0 to the most at 1, as NumPy's default is. */
double tl_quantile(const float *sorted, size_t count, double level);
/* Sorts the values, of which there is at least one. */
double tl_median(float *values, size_t count);
