/* statistics.h: statistics of values that come in parts. */
#pragma once
#include "dataset/field.h"

/* Zeroed, it has seen no values. */
typedef struct {
    double count, nans; /* the numbers of values that are not NaN, and that are */
    double mean;
    double squares; /* the sum of the squared deviations from the mean */
    double minimum, maximum;
} tl_running_statistics;

tl_running_statistics tl_statistics_of(const float *values, size_t count);
/* The statistics of values[i] - earlier[i]. */
tl_running_statistics tl_statistics_of_changes(const float *values, const float *earlier, size_t count);
void tl_statistics_add(tl_running_statistics *total, tl_running_statistics part);
/* All members are NaN if it has seen no values. */
tl_statistics tl_statistics_finish(tl_running_statistics running);
