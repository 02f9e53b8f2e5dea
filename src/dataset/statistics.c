#include "dataset/statistics.h"

tl_running_statistics tl_statistics_of(const float *values, const float *earlier, size_t count)
{
    /* Sums are taken about the first value, so that a large mean does not drown the deviations. */
    double centre = NAN, sum = 0, squares = 0, low = INFINITY, high = -INFINITY;
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        double value = (double)values[i] - (earlier ? earlier[i] : 0);
        if (isnan(value))
            continue;
        centre = found++ == 0 ? value : centre;
        sum += value - centre;
        squares += (value - centre) * (value - centre);
        low = TL_MIN(low, value);
        high = TL_MAX(high, value);
    }
    double n = (double)found;
    return found == 0
               ? (tl_running_statistics){.nans = (double)count}
               : (tl_running_statistics){
                     n,   (double)(count - found), centre + sum / n, fmax(squares - sum * sum / n, 0), low,
                     high};
}

void tl_statistics_add(tl_running_statistics *total, tl_running_statistics part)
{
    total->nans += part.nans;
    if (part.count == 0)
        return;
    double count = total->count + part.count, shift = part.mean - total->mean;
    total->minimum = total->count > 0 ? fmin(total->minimum, part.minimum) : part.minimum;
    total->maximum = total->count > 0 ? fmax(total->maximum, part.maximum) : part.maximum;
    total->squares += part.squares + shift * shift * total->count * part.count / count;
    total->mean += shift * (part.count / count);
    total->count = count;
}

tl_statistics tl_statistics_finish(tl_running_statistics summary)
{
    return summary.count > 0 ? (tl_statistics){summary.mean, sqrt(summary.squares / summary.count),
                                               summary.minimum, summary.maximum}
                             : (tl_statistics){NAN, NAN, NAN, NAN};
}
