#include "verify/partial_sums.h"

#include "base/threads.h"

enum { RUN = 256 };

typedef struct {
    const tl_case *c;
    float *mean, *variance, *crps;
} summary;

static void summarise_run(const summary *s, size_t first, size_t count)
{
    const tl_case *c = s->c;
    const float *base = c->values + first, *truth = c->truth + first;
    double members = c->members, sum[RUN] = {0}, squares[RUN] = {0}, errors[RUN] = {0}, gaps[RUN] = {0};
    for (const float *x = base; x < base + (size_t)c->members * c->points; x += c->points) {
        float gap[RUN] = {0};
        for (const float *other = base; other < x; other += c->points)
            for (size_t i = 0; i < count; i++)
                gap[i] += fabsf(x[i] - other[i]);
        for (size_t i = 0; i < count; i++) {
            double offset = (double)x[i] - base[i];
            sum[i] += offset;
            squares[i] += offset * offset;
            errors[i] += fabs((double)x[i] - truth[i]);
            gaps[i] += gap[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        s->mean[first + i] = (float)(base[i] + sum[i] / members);
        s->variance[first + i] = (float)((squares[i] - sum[i] * sum[i] / members) / (members - 1));
        s->crps[first + i] = (float)((errors[i] - gaps[i] / (members - 1)) / members);
    }
}

static void summarise_runs(void *payload, int64_t begin, int64_t end)
{
    for (int64_t first = begin; first < end; first += RUN)
        summarise_run(payload, (size_t)first, (size_t)TL_MIN(end - first, RUN));
}

void tl_summarise(tl_ctx *ctx, tl_case *c)
{
    c->mean = c->values;
    if (c->members == 1)
        return;
    summary s = {c, TL_NEW(ctx, float, c->points), TL_NEW(ctx, float, c->points),
                 TL_NEW(ctx, float, c->points)};
    tl_parallel_for(ctx, (int64_t)c->points, RUN, summarise_runs, &s);
    c->mean = s.mean;
    c->variance = s.variance;
    c->crps = s.crps;
}

static bool counts(const tl_case *c, size_t point)
{
    return isfinite(c->mean[point]) && isfinite(c->truth[point]);
}

/* The share of the members from `low` up to, but without, `high`. */
static double share_within(const tl_case *c, size_t point, float low, float high)
{
    int count = 0;
    for (int m = 0; m < c->members; m++) {
        float value = c->values[(size_t)m * c->points + point];
        count += value >= low && value < high;
    }
    return (double)count / c->members;
}

/* Centred, as the WMO defines it. */
static void add_correlation(const tl_case *c, const tl_area *area, double sums[TL_SUMS])
{
    double total = 0, f = 0, o = 0, ff = 0, oo = 0, fo = 0;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!counts(c, i) || !isfinite(c->climate[i]))
            continue;
        double w = area->weights[i], forecast = (double)c->mean[i] - c->climate[i],
               truth = (double)c->truth[i] - c->climate[i];
        total += w;
        f += w * forecast;
        o += w * truth;
        ff += w * forecast * forecast;
        oo += w * truth * truth;
        fo += w * forecast * truth;
    }
    double of_forecast = ff - f * f / total, of_truth = oo - o * o / total;
    if (of_forecast > 1e-12 * ff && of_truth > 1e-12 * oo) {
        sums[TL_CORRELATION] += (fo - f * o / total) / sqrt(of_forecast * of_truth);
        sums[TL_CORRELATED]++;
    }
}

/* A value has run away if it is a tenth of the range beyond anything in the analysis. */
static void add_buried(const tl_case *c, const tl_area *area, double sums[TL_SUMS])
{
    float low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < c->points; i++) {
        low = fminf(low, c->truth[i]);
        high = fmaxf(high, c->truth[i]);
    }
    float margin = (high - low) / 10;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!c->buried[i] || !counts(c, i))
            continue;
        sums[TL_BURIED] += area->weights[i];
        sums[TL_BURIED_SQUARED] += area->weights[i] * pow((double)c->mean[i] - c->truth[i], 2);
        sums[TL_RUNAWAY] +=
            area->weights[i] * (1 - share_within(c, i, low - margin, nextafterf(high + margin, INFINITY)));
    }
}

void tl_add_sums(const tl_case *c, const tl_area *area, double sums[TL_SUMS])
{
    /* Zero seldom survives normalising exactly, nor packing. */
    float trace = c->tiny / 100;
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!counts(c, i))
            continue;
        double w = area->weights[i], error = (double)c->mean[i] - c->truth[i];
        sums[TL_WEIGHT] += w;
        sums[TL_ERROR] += w * error;
        sums[TL_ABSOLUTE] += w * fabs(error);
        sums[TL_SQUARED] += w * error * error;
        sums[TL_CRPS] += w * (c->crps ? c->crps[i] : fabs(error));
        sums[TL_VARIANCE] += c->variance ? w * c->variance[i] : 0;
        if (c->tiny > 0) {
            sums[TL_TINY_FORECAST] += w * share_within(c, i, trace, c->tiny);
            sums[TL_TINY_TRUTH] += w * (c->truth[i] >= trace && c->truth[i] < c->tiny);
        }
    }
    if (c->climate)
        add_correlation(c, area, sums);
    if (c->buried)
        add_buried(c, area, sums);
}

void tl_add_ranks(const tl_case *c, const tl_area *area, double *ranks)
{
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        int below = 0, ties = 0;
        for (int m = 0; m < c->members; m++) {
            below += c->values[(size_t)m * c->points + i] < c->truth[i];
            ties += c->values[(size_t)m * c->points + i] == c->truth[i];
        }
        for (int rank = below; counts(c, i) && rank <= below + ties; rank++)
            ranks[rank] += area->weights[i] / (ties + 1);
    }
}

/* Sums over all that lies above and to the left, with a row and a column of zeros first. */
typedef struct {
    double forecast, truth, gaps;
} corner;

static corner box(const corner *at, size_t down, size_t across)
{
    const corner *a = at, *b = at + across, *c = at + down, *d = at + down + across;
    return (corner){d->forecast - b->forecast - c->forecast + a->forecast,
                    d->truth - b->truth - c->truth + a->truth, d->gaps - b->gaps - c->gaps + a->gaps};
}

static void add_fractions(tl_ctx *ctx, const tl_case *c, const tl_area *area, float threshold, double *sums)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t width = area->columns + 1;
    corner *table = TL_NEW(ctx, corner, (area->rows + 1) * width);
    for (size_t row = 0, i = 0; row < area->rows; row++) {
        corner line = {0};
        for (size_t column = 1; column < width; column++, i++) {
            /* Whole numbers, so that an empty window has exactly none. */
            line.forecast += rint(c->members * share_within(c, i, threshold, INFINITY));
            line.truth += c->truth[i] >= threshold;
            line.gaps += !counts(c, i);
            const corner *above = &table[row * width + column];
            table[(row + 1) * width + column] =
                (corner){above->forecast + line.forecast, above->truth + line.truth, above->gaps + line.gaps};
        }
    }
    for (size_t w = 0; w < TL_WINDOWS; w++) {
        size_t side = tl_windows[w];
        for (size_t row = 0; row + side <= area->rows; row++) {
            for (size_t column = 0; column + side <= area->columns; column++) {
                corner in = box(&table[row * width + column], side * width, side);
                double forecast = in.forecast / c->members;
                sums[2 * w] += in.gaps > 0 ? 0 : (forecast - in.truth) * (forecast - in.truth);
                sums[2 * w + 1] += in.gaps > 0 ? 0 : forecast * forecast + in.truth * in.truth;
            }
        }
    }
    tl_scope_close(ctx, scope);
}

void tl_add_events(tl_ctx *ctx, const tl_case *c, const tl_area *area, float threshold,
                   double sums[TL_EVENT_SUMS])
{
    for (size_t n = 0; n < area->count; n++) {
        size_t i = (size_t)area->index[n];
        if (!counts(c, i))
            continue;
        double w = area->weights[i], probability = share_within(c, i, threshold, INFINITY);
        bool happened = c->truth[i] >= threshold;
        sums[happened ? TL_HITS : TL_FALSE_ALARMS] += w * probability;
        sums[happened ? TL_MISSES : TL_REJECTIONS] += w * (1 - probability);
        sums[TL_BRIER] += w * (probability - happened) * (probability - happened);
    }
    if (area->rows > 0)
        add_fractions(ctx, c, area, threshold, sums + TL_FRACTIONS);
}
