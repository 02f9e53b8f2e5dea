#include "verify/partial_sums.h"

/* The share of the members that have low <= value < high at the point. */
static double share_within(const tl_case *c, size_t point, float low, float high)
{
    int count = 0;
    for (int m = 0; m < c->members; m++) {
        float value = tl_case_member(c, m)[point];
        count += value >= low && value < high;
    }
    return (double)count / c->members;
}

/* Here and below, the sums run in variables of their own, which stay in registers. */
static void add_errors(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    double total = 0, errors = 0, absolute = 0, squared = 0, member_error = 0, crps = 0, variance = 0;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!tl_case_is_scored(c, i))
            continue;

        double weight = area->weights[i];
        double error = (double)c->mean[i] - c->truth[i];
        total += weight;
        errors += weight * error;
        absolute += weight * fabs(error);
        squared += weight * error * error;
        if (c->members > 1) {
            member_error += weight * c->member_error[i];
            crps += weight * c->fair_crps[i];
            variance += weight * c->variance[i];
        }
    }

    sums[TL_SUM_WEIGHT] += total;
    sums[TL_SUM_ERROR] += errors;
    sums[TL_SUM_ABSOLUTE_ERROR] += absolute;
    sums[TL_SUM_SQUARED_ERROR] += squared;
    sums[TL_SUM_MEMBER_ERROR] += c->members > 1 ? member_error : absolute;
    sums[TL_SUM_FAIR_CRPS] += c->members > 1 ? crps : absolute;
    sums[TL_SUM_VARIANCE] += variance;
}

static void add_tiny_precipitation(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    /* Less than this counts as dry, since an exact zero seldom survives normalising or packing. */
    float trace = c->tiny / 100;
    double forecast = 0, observed = 0;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!tl_case_is_scored(c, i))
            continue;

        forecast += area->weights[i] * share_within(c, i, trace, c->tiny);
        if (c->truth[i] >= trace && c->truth[i] < c->tiny)
            observed += area->weights[i];
    }
    sums[TL_SUM_TINY_FORECAST] += forecast;
    sums[TL_SUM_TINY_TRUTH] += observed;
}

/* The centred anomaly correlation, as the WMO defines it. A case in which either anomaly is the same at all
 * points has none. */
static void add_correlation(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    /* Weighted sums of the forecast's anomaly f, of the observed anomaly o, and of their products. */
    double total = 0, f = 0, o = 0, ff = 0, oo = 0, fo = 0;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!tl_case_is_scored(c, i) || !isfinite(c->climate[i]))
            continue;

        double weight = area->weights[i];
        double forecast = (double)c->mean[i] - c->climate[i];
        double observed = (double)c->truth[i] - c->climate[i];
        total += weight;
        f += weight * forecast;
        o += weight * observed;
        ff += weight * forecast * forecast;
        oo += weight * observed * observed;
        fo += weight * forecast * observed;
    }

    double forecast_variance = ff - f * f / total;
    double observed_variance = oo - o * o / total;
    if (forecast_variance > 1e-12 * ff && observed_variance > 1e-12 * oo) {
        sums[TL_SUM_CORRELATION] += (fo - f * o / total) / sqrt(forecast_variance * observed_variance);
        sums[TL_SUM_CORRELATED_CASES]++;
    }
}

/* A value has run away if it lies beyond the truth's range by more than a tenth of that range. */
static void add_underground(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    float low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < c->points; i++) {
        low = c->truth[i] < low ? c->truth[i] : low;
        high = c->truth[i] > high ? c->truth[i] : high;
    }
    float margin = (high - low) / 10;

    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!c->underground[i] || !tl_case_is_scored(c, i))
            continue;

        double weight = area->weights[i];
        double plausible = share_within(c, i, low - margin, nextafterf(high + margin, INFINITY));
        sums[TL_SUM_UNDERGROUND_WEIGHT] += weight;
        sums[TL_SUM_UNDERGROUND_SQUARED_ERROR] += weight * pow((double)c->mean[i] - c->truth[i], 2);
        sums[TL_SUM_RUNAWAYS] += weight * (1 - plausible);
    }
}

void tl_partial_sums_add_values(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    add_errors(c, area, sums);
    if (c->tiny > 0)
        add_tiny_precipitation(c, area, sums);
    /* The climatology itself has no anomaly. */
    if (c->climate && c->climate != c->mean)
        add_correlation(c, area, sums);
    if (c->underground)
        add_underground(c, area, sums);
}

void tl_partial_sums_add_events(const tl_case *c, const tl_area *area, float threshold,
                                double sums[TL_EVENT_SUMS])
{
    double hits = 0, false_alarms = 0, misses = 0, rejections = 0, brier = 0;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!tl_case_is_scored(c, i))
            continue;

        double weight = area->weights[i];
        double probability = share_within(c, i, threshold, INFINITY);
        double happened = c->truth[i] >= threshold;
        hits += weight * probability * happened;
        false_alarms += weight * probability * (1 - happened);
        misses += weight * (1 - probability) * happened;
        rejections += weight * (1 - probability) * (1 - happened);
        brier += weight * (probability - happened) * (probability - happened);
    }

    sums[TL_SUM_HITS] += hits;
    sums[TL_SUM_FALSE_ALARMS] += false_alarms;
    sums[TL_SUM_MISSES] += misses;
    sums[TL_SUM_REJECTIONS] += rejections;
    sums[TL_SUM_BRIER] += brier;
}

void tl_partial_sums_add_ranks(const tl_case *c, const tl_area *area, double *ranks)
{
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!tl_case_is_scored(c, i))
            continue;

        int below = 0, ties = 0;
        for (int m = 0; m < c->members; m++) {
            below += tl_case_member(c, m)[i] < c->truth[i];
            ties += tl_case_member(c, m)[i] == c->truth[i];
        }
        if (ties == 0) {
            ranks[below] += area->weights[i];
            continue;
        }
        for (int rank = below; rank <= below + ties; rank++)
            ranks[rank] += area->weights[i] / (ties + 1);
    }
}
