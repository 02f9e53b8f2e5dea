#include "base/quantile.h"

#include <math.h>
#include <stdlib.h>

static int compare_floats(const void *a, const void *b)
{
    return TL_COMPARE(*(const float *)a, *(const float *)b);
}

void tl_sort_floats(float *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_floats);
}

double tl_quantile(const float *sorted, size_t count, double level)
{
    double position = level * (double)(count - 1);
    size_t below = (size_t)position, above = TL_MIN(below + 1, count - 1);
    return sorted[below] + (position - (double)below) * ((double)sorted[above] - sorted[below]);
}

double tl_median(float *values, size_t count)
{
    tl_sort_floats(values, count);
    return tl_quantile(values, count, 0.5);
}

static int compare_doubles(const void *a, const void *b)
{
    return TL_COMPARE(*(const double *)a, *(const double *)b);
}

void tl_sort_doubles(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
}

bool tl_is_all_nan(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            return false;
    return true;
}
