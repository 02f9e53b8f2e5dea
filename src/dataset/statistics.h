/* statistics.h: statistics of values that come in parts. */
#pragma once
#include "dataset/dataset.h"

/* Zeroed, it has seen nothing. */
typedef struct {
    double count, nans;
    double mean, squares; /* of the deviations from it */
    double minimum, maximum;
} tl_summary;

/* Of the values or, unless `earlier` is NULL, of their changes since then. */
tl_summary tl_summary_of(const float *values, const float *earlier, size_t count);
void tl_summary_add(tl_summary *total, tl_summary part);
/* NaN without values. */
tl_statistics tl_summary_statistics(tl_summary summary);
