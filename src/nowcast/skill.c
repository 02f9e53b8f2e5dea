#include "nowcast/skill.h"

#include "base/quantile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POOLS = 3, WINDOWS = 4 };
/* Each pool is this many of the one before, across. */
enum { POOLING = 4 };
static const int windows[WINDOWS] = {1, 3, 9, 27};

/* The sums are those of values and then, for each threshold, those of events: of the members, as a mean over
 * them, and of their mean. */
enum { PIXELS, CRPS, FAIR_CRPS, BIAS, SQUARES, MEAN_SQUARES, ABSOLUTE, MEAN_ABSOLUTE, VALUE_SUMS };
enum { HITS, MISSES = POOLS, FALSE_ALARMS = 2 * POOLS, MISMATCH = 3 * POOLS, WORST = MISMATCH + WINDOWS };
enum { EVENT_SUMS = WORST + WINDOWS };

const tl_skill tl_skills[TL_SKILLS] = {
    {"crps", CRPS, 0, false, false},
    {"fair_crps", FAIR_CRPS, 0, false, false},
    {"bias", BIAS, 0, false, false},
    {"mse", SQUARES, 0, false, false},
    {"mse_of_mean", MEAN_SQUARES, 0, true, false},
    {"mae", ABSOLUTE, 0, false, false},
    {"mae_of_mean", MEAN_ABSOLUTE, 0, true, false},
#define BOTH(key, kind, scale)                                                                               \
    {key, kind, scale, false, true},                                                                         \
    {                                                                                                        \
        key "_of_mean", kind, scale, true, true                                                              \
    }
    BOTH("csi_1", HITS, 0),
    BOTH("csi_4", HITS, 1),
    BOTH("csi_16", HITS, 2),
    BOTH("fss_1", MISMATCH, 0),
    BOTH("fss_3", MISMATCH, 1),
    BOTH("fss_9", MISMATCH, 2),
    BOTH("fss_27", MISMATCH, 3),
};

static size_t events_at(int threshold, bool of_mean)
{
    return VALUE_SUMS + (size_t)(2 * threshold + of_mean) * EVENT_SUMS;
}

size_t tl_skill_sums(const tl_named *thresholds)
{
    return events_at(thresholds->count, false);
}

static void add_values(const tl_frame_case *c, double *sums)
{
    float *sorted = tl_calloc((size_t)c->members, sizeof *sorted);
    double n = c->members;
    for (size_t i = 0; i < (size_t)c->rows * (size_t)c->columns; i++) {
        if (isnan(c->truth[i]))
            continue;
        for (size_t m = 0; m < (size_t)c->members; m++)
            sorted[m] = c->values[m * c->stride + i];
        tl_sort_floats(sorted, (size_t)c->members);
        double truth = c->truth[i], error = c->mean[i] - truth, absolute = 0, squares = 0, pairs = 0;
        for (int m = 0; m < c->members; m++) {
            absolute += fabs(sorted[m] - truth) / n;
            squares += (sorted[m] - truth) * (sorted[m] - truth) / n;
            /* The distances of all pairs, each once: a member is above m others, and below the rest. */
            pairs += (2 * m + 1 - n) * sorted[m];
        }
        sums[PIXELS]++;
        sums[CRPS] += absolute - pairs / (n * n);
        sums[FAIR_CRPS] += absolute - pairs / (n * fmax(n - 1, 1));
        sums[BIAS] += error;
        sums[SQUARES] += squares;
        sums[MEAN_SQUARES] += error * error;
        sums[ABSOLUTE] += absolute;
        sums[MEAN_ABSOLUTE] += fabs(error);
    }
    free(sorted);
}

/* A summed-area table, [rows + 1, columns + 1], of the pixels that count and reach the threshold. */
static void tabulate(const tl_frame_case *c, const float *field, float threshold, int32_t *table)
{
    size_t width = (size_t)c->columns + 1;
    for (size_t row = 0, i = 0; row < (size_t)c->rows; row++) {
        int32_t line = 0;
        for (size_t column = 1; column < width; column++, i++) {
            line += field[i] >= threshold && !isnan(c->truth[i]);
            table[(row + 1) * width + column] = table[row * width + column] + line;
        }
    }
}

static int32_t box(const int32_t *corner, ptrdiff_t down, ptrdiff_t across)
{
    return corner[down + across] - corner[down] - corner[across] + corner[0];
}

static void add_events(const tl_frame_case *c, const int32_t *forecast, const int32_t *truth, double weight,
                       double *sums)
{
    ptrdiff_t width = c->columns + 1;
    for (int pool = 0, side = 1; pool < POOLS; pool++, side *= POOLING) {
        int64_t said = 0, seen = 0, hits = 0;
        for (int row = 0; row < c->rows; row += side) {
            for (int column = 0; column < c->columns; column += side) {
                ptrdiff_t at = row * width + column, down = TL_MIN(side, c->rows - row) * width,
                          across = TL_MIN(side, c->columns - column);
                bool f = box(forecast + at, down, across) > 0, o = box(truth + at, down, across) > 0;
                said += f;
                seen += o;
                hits += f & o;
            }
        }
        sums[HITS + pool] += weight * (double)hits;
        sums[MISSES + pool] += weight * (double)(seen - hits);
        sums[FALSE_ALARMS + pool] += weight * (double)(said - hits);
    }
    for (int w = 0; w < WINDOWS; w++) {
        int side = windows[w];
        int64_t mismatch = 0, worst = 0;
        for (int row = 0; row + side <= c->rows; row++) {
            for (ptrdiff_t at = row * width; at + side <= row * width + c->columns; at++) {
                int32_t f = box(forecast + at, side * width, side), o = box(truth + at, side * width, side),
                        apart = (f - o) * (f - o), both = f * f + o * o;
                mismatch += apart;
                worst += both;
            }
        }
        sums[MISMATCH + w] += weight * (double)mismatch;
        sums[WORST + w] += weight * (double)worst;
    }
}

void tl_skill_add(const tl_frame_case *c, const tl_named *thresholds, double *sums)
{
    add_values(c, sums);
    size_t size = ((size_t)c->rows + 1) * ((size_t)c->columns + 1);
    int32_t *truth = tl_calloc(2 * size, sizeof *truth), *forecast = truth + size;
    for (int t = 0; t < thresholds->count; t++) {
        float threshold = (float)thresholds->numbers[t];
        tabulate(c, c->truth, threshold, truth);
        for (int m = 0; m <= c->members; m++) {
            bool of_mean = m == c->members;
            tabulate(c, of_mean ? c->mean : c->values + (size_t)m * c->stride, threshold, forecast);
            add_events(c, forecast, truth, of_mean ? 1 : 1.0 / c->members, sums + events_at(t, of_mean));
        }
    }
    free(truth);
}

double tl_skill_frequency(const double *sums, int threshold)
{
    const double *events = sums + events_at(threshold, true);
    return (events[HITS] + events[MISSES]) / sums[PIXELS];
}

double tl_skill_of(const tl_skill *skill, const double *sums, int first, int count)
{
    if (!skill->of_events)
        return sums[skill->kind] / sums[PIXELS];
    double sum = 0;
    for (int t = first; t < first + count; t++) {
        const double *e = sums + events_at(t, skill->of_mean) + skill->scale;
        sum += skill->kind == HITS ? e[HITS] / (e[HITS] + e[MISSES] + e[FALSE_ALARMS])
                                   : 1 - e[MISMATCH] / e[WORST];
    }
    return sum / count;
}
