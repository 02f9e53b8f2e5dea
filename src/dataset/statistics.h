/* statistics.h: statistics of values that come in parts. */
#pragma once
#include "dataset/dataset.h"

/* Zeroed, it has seen nothing. */
typedef struct {
    double count, nans;
    double mean, squares; /* of the deviations from it */
    double minimum, maximum;
} tl_running_statistics;

/* Of the values or, unless `earlier` is NULL, of their changes since then. */
tl_running_statistics tl_statistics_of(const float *values, const float *earlier, size_t count);
void tl_statistics_add(tl_running_statistics *total, tl_running_statistics part);
/* NaN without values. */
tl_statistics tl_statistics_finish(tl_running_statistics summary);
