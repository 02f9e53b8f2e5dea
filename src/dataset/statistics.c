#include "dataset/statistics.h"

/* Sums are taken about the first value, so that a large mean does not drown the deviations. */
typedef struct {
    size_t count; /* of the values that are not NaN */
    double centre, sum, squares, minimum, maximum;
} sums;

static const sums no_sums = {.minimum = INFINITY, .maximum = -INFINITY};

static inline void add_value(sums *s, double value)
{
    if (isnan(value))
        return;
    if (s->count == 0)
        s->centre = value;

    double deviation = value - s->centre;
    s->count++;
    s->sum += deviation;
    s->squares += deviation * deviation;
    s->minimum = TL_MIN(s->minimum, value);
    s->maximum = TL_MAX(s->maximum, value);
}

static tl_running_statistics statistics_from(sums s, size_t n_values)
{
    if (s.count == 0)
        return (tl_running_statistics){.nans = (double)n_values};

    double n = (double)s.count;
    return (tl_running_statistics){.count = n,
                                   .nans = (double)(n_values - s.count),
                                   .mean = s.centre + s.sum / n,
                                   .squares = fmax(s.squares - s.sum * s.sum / n, 0),
                                   .minimum = s.minimum,
                                   .maximum = s.maximum};
}

tl_running_statistics tl_statistics_of(const float *values, size_t count)
{
    sums s = no_sums;
    for (size_t i = 0; i < count; i++)
        add_value(&s, values[i]);
    return statistics_from(s, count);
}

tl_running_statistics tl_statistics_of_changes(const float *values, const float *earlier, size_t count)
{
    sums s = no_sums;
    for (size_t i = 0; i < count; i++)
        add_value(&s, (double)values[i] - earlier[i]);
    return statistics_from(s, count);
}

void tl_statistics_add(tl_running_statistics *total, tl_running_statistics part)
{
    total->nans += part.nans;
    if (part.count == 0)
        return;

    total->minimum = total->count > 0 ? fmin(total->minimum, part.minimum) : part.minimum;
    total->maximum = total->count > 0 ? fmax(total->maximum, part.maximum) : part.maximum;

    double count = total->count + part.count, shift = part.mean - total->mean;
    total->squares += part.squares + shift * shift * total->count * part.count / count;
    total->mean += shift * (part.count / count);
    total->count = count;
}

tl_statistics tl_statistics_finish(tl_running_statistics running)
{
    if (running.count == 0)
        return TL_NO_STATISTICS;
    return (tl_statistics){.mean = running.mean,
                           .stdev = sqrt(running.squares / running.count),
                           .minimum = running.minimum,
                           .maximum = running.maximum};
}
