#include "verify/partial_sums.h"

#include <float.h>
#include <string.h>

/* An area is taken in stretches of consecutive points, whose loops have no branches and so are vectorised. */
enum { STRETCH = 256, LANES = 8 };

#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif
#define INLINED static inline __attribute__((always_inline))

typedef struct {
    size_t taken;        /* of the area's points, with this stretch's */
    size_t first, count; /* among the points of the case */
    /* They are 0 at a point that is not scored, and after the last point up to a multiple of LANES. */
    double weights[STRETCH];
} stretch;

INLINED bool is_finite(float value)
{
    return fabsf(value) <= FLT_MAX;
}

/* Moves on to the area's next stretch. Returns false at the end. */
INLINED bool next_stretch(const tl_case *c, const tl_area *area, stretch *s)
{
    size_t most = TL_MIN(area->count - s->taken, STRETCH);
    if (most == 0)
        return false;
    const int32_t *index = area->index + s->taken;
    size_t count = index[most - 1] == index[0] + (int32_t)most - 1 ? most : 1;
    while (count < most && index[count] == index[count - 1] + 1)
        count++;
    s->taken += count;
    s->first = (size_t)index[0];
    s->count = count;

    const float *mean = c->mean + s->first, *truth = c->truth + s->first;
    const double *weights = area->weights + s->first;
    for (size_t i = 0; i < count; i++)
        s->weights[i] = weights[i] * (is_finite(mean[i]) & is_finite(truth[i]));
    for (size_t i = count; i % LANES != 0; i++)
        s->weights[i] = 0;
    return true;
}

/* A sum that runs in several lanes. Their order is fixed, so that it is the same on every processor. */
typedef struct {
    double lanes[LANES];
} running_sum;

/* Adds each weight times its value. values: [STRETCH], which are finite up to a multiple of LANES. */
INLINED void add_weighted(running_sum *restrict sum, const stretch *restrict s, const double *restrict values)
{
    for (size_t i = 0; i < s->count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sum->lanes[lane] += s->weights[i + lane] * values[i + lane];
}

INLINED void add_weights(running_sum *restrict sum, const stretch *restrict s)
{
    for (size_t i = 0; i < s->count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sum->lanes[lane] += s->weights[i + lane];
}

static double total_of(running_sum sum)
{
    double total = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        total += sum.lanes[lane];
    return total;
}

/* NaN and infinities, which have no weight, become 0 so that they do not spoil a sum. */
INLINED double or_zero(double value)
{
    union {
        double number;
        int64_t bits;
    } both = {.number = value};
    both.bits &= -(int64_t)(fabs(value) <= DBL_MAX);
    return both.number;
}

/* The same for the stretch's part of values: [point]. room: [STRETCH] */
INLINED void add_field(running_sum *sum, const stretch *s, const double *values, double *room)
{
    for (size_t i = 0; i < s->count; i++)
        room[i] = or_zero(values[s->first + i]);
    add_weighted(sum, s, room);
}

/* shares: [point of the stretch], of the members that have low <= value < high. */
INLINED void share_within(const tl_case *c, const stretch *s, float low, float high, double *shares)
{
    int32_t counts[STRETCH];
    memset(counts, 0, s->count * sizeof *counts);
    for (int m = 0; m < c->members; m++) {
        const float *member = tl_case_member(c, m) + s->first;
        for (size_t i = 0; i < s->count; i++)
            counts[i] += (member[i] >= low) & (member[i] < high);
    }
    for (size_t i = 0; i < s->count; i++)
        shares[i] = (double)counts[i] / c->members;
}

VECTORISED static void add_errors(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    running_sum total = {0}, errors = {0}, absolute = {0}, squared = {0};
    running_sum member_error = {0}, crps = {0}, variance = {0};
    double error[STRETCH] = {0}, size[STRETCH] = {0}, square[STRETCH] = {0};
    for (stretch s = {0}; next_stretch(c, area, &s);) {
        for (size_t i = 0; i < s.count; i++) {
            error[i] = or_zero((double)c->mean[s.first + i] - c->truth[s.first + i]);
            size[i] = fabs(error[i]);
            square[i] = error[i] * error[i];
        }
        add_weights(&total, &s);
        add_weighted(&errors, &s, error);
        add_weighted(&absolute, &s, size);
        add_weighted(&squared, &s, square);
        if (c->members > 1) {
            add_field(&member_error, &s, c->member_error, error);
            add_field(&crps, &s, c->fair_crps, error);
            add_field(&variance, &s, c->variance, error);
        }
    }

    sums[TL_SUM_WEIGHT] += total_of(total);
    sums[TL_SUM_ERROR] += total_of(errors);
    sums[TL_SUM_ABSOLUTE_ERROR] += total_of(absolute);
    sums[TL_SUM_SQUARED_ERROR] += total_of(squared);
    sums[TL_SUM_MEMBER_ERROR] += total_of(c->members > 1 ? member_error : absolute);
    sums[TL_SUM_FAIR_CRPS] += total_of(c->members > 1 ? crps : absolute);
    sums[TL_SUM_VARIANCE] += total_of(variance);
}

/* The case with its truth as the only member. */
static tl_case truth_of(const tl_case *c)
{
    return (tl_case){.points = c->points, .members = 1, .values = c->truth};
}

VECTORISED static void add_tiny_precipitation(const tl_case *c, const tl_area *area,
                                              double sums[TL_VALUE_SUMS])
{
    /* Less than this counts as dry, since an exact zero seldom survives normalising or packing. */
    float trace = c->tiny / 100;
    const tl_case truth = truth_of(c);
    running_sum forecast = {0}, observed = {0};
    double shares[STRETCH] = {0};
    for (stretch s = {0}; next_stretch(c, area, &s);) {
        share_within(c, &s, trace, c->tiny, shares);
        add_weighted(&forecast, &s, shares);
        share_within(&truth, &s, trace, c->tiny, shares);
        add_weighted(&observed, &s, shares);
    }
    sums[TL_SUM_TINY_FORECAST] += total_of(forecast);
    sums[TL_SUM_TINY_TRUTH] += total_of(observed);
}

/* The centred anomaly correlation, as the WMO defines it. A case in which either anomaly is the same at all
 * points has none. */
VECTORISED static void add_correlation(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS])
{
    /* The forecast's anomaly f, the observed anomaly o, and their products. */
    enum { F, O, FF, OO, FO, TERMS };
    running_sum weights = {0}, running[TERMS] = {0};
    double terms[TERMS][STRETCH] = {0};
    for (stretch s = {0}; next_stretch(c, area, &s);) {
        for (size_t i = 0; i < s.count; i++) {
            float normal = c->climate[s.first + i];
            s.weights[i] *= is_finite(normal);
            terms[F][i] = or_zero((double)c->mean[s.first + i] - normal);
            terms[O][i] = or_zero((double)c->truth[s.first + i] - normal);
            terms[FF][i] = terms[F][i] * terms[F][i];
            terms[OO][i] = terms[O][i] * terms[O][i];
            terms[FO][i] = terms[F][i] * terms[O][i];
        }
        add_weights(&weights, &s);
        for (int t = 0; t < TERMS; t++)
            add_weighted(&running[t], &s, terms[t]);
    }

    double total = total_of(weights), f = total_of(running[F]), o = total_of(running[O]);
    double ff = total_of(running[FF]), oo = total_of(running[OO]), fo = total_of(running[FO]);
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
    if (!memchr(c->underground, true, c->points))
        return;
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
        int runaways = 0;
        for (int m = 0; m < c->members; m++)
            runaways += tl_case_member(c, m)[i] < low - margin || tl_case_member(c, m)[i] > high + margin;
        sums[TL_SUM_UNDERGROUND_WEIGHT] += weight;
        sums[TL_SUM_UNDERGROUND_SQUARED_ERROR] += weight * pow((double)c->mean[i] - c->truth[i], 2);
        sums[TL_SUM_RUNAWAYS] += weight * runaways / c->members;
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

VECTORISED static void add_events(const tl_case *c, const tl_area *area, float threshold,
                                  double sums[TL_EVENT_SUMS])
{
    running_sum running[TL_EVENT_SUMS] = {0};
    double probability[STRETCH], terms[TL_EVENT_SUMS][STRETCH] = {0};
    for (stretch s = {0}; next_stretch(c, area, &s);) {
        share_within(c, &s, threshold, INFINITY, probability);
        for (size_t i = 0; i < s.count; i++) {
            double happened = (int32_t)(c->truth[s.first + i] >= threshold);
            terms[TL_SUM_HITS][i] = probability[i] * happened;
            terms[TL_SUM_FALSE_ALARMS][i] = probability[i] * (1 - happened);
            terms[TL_SUM_MISSES][i] = (1 - probability[i]) * happened;
            terms[TL_SUM_REJECTIONS][i] = (1 - probability[i]) * (1 - happened);
            terms[TL_SUM_BRIER][i] = (probability[i] - happened) * (probability[i] - happened);
        }
        for (int t = 0; t < TL_EVENT_SUMS; t++)
            add_weighted(&running[t], &s, terms[t]);
    }

    for (int t = 0; t < TL_EVENT_SUMS; t++)
        sums[t] += total_of(running[t]);
}

void tl_partial_sums_add_events(const tl_case *c, const tl_area *area, float threshold,
                                double sums[TL_EVENT_SUMS])
{
    add_events(c, area, threshold, sums);
}

VECTORISED static void add_ranks(const tl_case *c, const tl_area *area, double *ranks)
{
    for (stretch s = {0}; next_stretch(c, area, &s);) {
        const float *truth = c->truth + s.first;
        int32_t below[STRETCH], ties[STRETCH];
        memset(below, 0, s.count * sizeof *below);
        memset(ties, 0, s.count * sizeof *ties);
        for (int m = 0; m < c->members; m++) {
            const float *member = tl_case_member(c, m) + s.first;
            for (size_t i = 0; i < s.count; i++) {
                below[i] += member[i] < truth[i];
                ties[i] += member[i] == truth[i];
            }
        }

        for (size_t i = 0; i < s.count; i++) {
            double share = ties[i] == 0 ? s.weights[i] : s.weights[i] / (ties[i] + 1);
            for (int rank = below[i]; rank <= below[i] + ties[i]; rank++)
                ranks[rank] += share;
        }
    }
}

void tl_partial_sums_add_ranks(const tl_case *c, const tl_area *area, double *ranks)
{
    add_ranks(c, area, ranks);
}
