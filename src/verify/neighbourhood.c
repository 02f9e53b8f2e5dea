#include "verify/neighbourhood.h"

#include "verify/partial_sums.h"

#include <stdlib.h>

static const size_t window_sides[TL_WINDOWS] = {1, 3, 9, 27};
static const size_t pool_sides[TL_POOLS] = {1, 4, 16};

/* A summed-area table, [rows + 1, columns + 1]. An entry is the count over all points above it and to its
 * left. Entries may wrap around, which leaves the count within a small square right. */
typedef struct {
    uint32_t *entries;
    size_t rows, columns;
} table;

static table table_new(const tl_area *area)
{
    return (table){.entries = tl_calloc((area->rows + 1) * (area->columns + 1), sizeof(uint32_t)),
                   .rows = area->rows,
                   .columns = area->columns};
}

/* Sets the entry that includes the point. Points must come row by row. */
static void table_enter(table t, size_t row, size_t column, uint32_t count)
{
    uint32_t *above = t.entries + row * (t.columns + 1) + column;
    uint32_t *below = above + t.columns + 1;
    below[1] = count + below[0] + above[1] - above[0];
}

/* The count in the rectangle whose first point is at the row and the column. */
static uint32_t table_count(table t, size_t row, size_t column, size_t height, size_t width)
{
    const uint32_t *top = t.entries + row * (t.columns + 1) + column;
    const uint32_t *bottom = top + height * (t.columns + 1);
    return bottom[width] - bottom[0] - top[width] + top[0];
}

/* Counts how many of the fields, [n_fields, point], have the event at each point that is scored. */
static void count_events(table t, const tl_case *c, const float *fields, int n_fields, float threshold)
{
    for (size_t row = 0; row < t.rows; row++) {
        for (size_t column = 0; column < t.columns; column++) {
            size_t point = row * t.columns + column;
            uint32_t count = 0;
            for (size_t f = 0; f < (size_t)n_fields; f++)
                count += fields[f * c->points + point] >= threshold;
            table_enter(t, row, column, tl_case_is_scored(c, point) ? count : 0);
        }
    }
}

static void count_gaps(table t, const tl_case *c)
{
    for (size_t row = 0; row < t.rows; row++)
        for (size_t column = 0; column < t.columns; column++)
            table_enter(t, row, column, !tl_case_is_scored(c, row * t.columns + column));
}

typedef struct {
    table forecast, truth;
    table gaps;    /* windows with any of these points are left out; without entries, none is */
    int n_fields;  /* that the forecast's table counts together */
    double weight; /* of this comparison in the sums */
} comparison;

/* Adds one row of windows. Their sums are whole numbers, in which the truth counts once for each of the
 * forecast's fields, so the loop is vectorised without changing them. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void add_window_row(const comparison *pair, size_t row, size_t side, double sums[TL_WINDOW_SUMS])
{
    table forecast = pair->forecast, truth = pair->truth;
    bool has_gaps = pair->gaps.entries != NULL;
    table gaps = has_gaps ? pair->gaps : truth;
    int32_t n_fields = pair->n_fields;

    int64_t mismatch = 0, worst = 0;
    for (size_t column = 0; column < truth.columns + 1 - side; column++) {
        int32_t counts = !has_gaps | (table_count(gaps, row, column, side, side) == 0);
        int32_t f = counts * (int32_t)table_count(forecast, row, column, side, side);
        int32_t o = counts * n_fields * (int32_t)table_count(truth, row, column, side, side);
        mismatch += (int64_t)(f - o) * (f - o);
        worst += (int64_t)f * f + (int64_t)o * o;
    }
    sums[TL_SUM_MISMATCH] += (double)mismatch;
    sums[TL_SUM_WORST_MISMATCH] += (double)worst;
}

static void add_fractions(const comparison *pair, double sums[TL_FRACTION_SUMS])
{
    double weight = pair->weight / pair->n_fields / pair->n_fields;
    for (size_t w = 0; w < TL_WINDOWS && window_sides[w] <= pair->truth.columns; w++) {
        double of_windows[TL_WINDOW_SUMS] = {0};
        for (size_t row = 0; row + window_sides[w] <= pair->truth.rows; row++)
            add_window_row(pair, row, window_sides[w], of_windows);
        for (size_t i = 0; i < TL_WINDOW_SUMS; i++)
            sums[w * TL_WINDOW_SUMS + i] += weight * of_windows[i];
    }
}

static void add_pools(const comparison *pair, double sums[TL_POOLS * TL_POOL_SUMS])
{
    size_t rows = pair->truth.rows, columns = pair->truth.columns;
    for (size_t p = 0; p < TL_POOLS; p++) {
        size_t side = pool_sides[p];
        int64_t hits = 0, false_alarms = 0, misses = 0;
        for (size_t row = 0; row < rows; row += side) {
            for (size_t column = 0; column < columns; column += side) {
                size_t height = TL_MIN(side, rows - row), width = TL_MIN(side, columns - column);
                bool forecast = table_count(pair->forecast, row, column, height, width) > 0;
                bool observed = table_count(pair->truth, row, column, height, width) > 0;
                hits += forecast && observed;
                false_alarms += forecast && !observed;
                misses += observed && !forecast;
            }
        }

        sums[p * TL_POOL_SUMS + TL_SUM_HITS] += pair->weight * (double)hits;
        sums[p * TL_POOL_SUMS + TL_SUM_FALSE_ALARMS] += pair->weight * (double)false_alarms;
        sums[p * TL_POOL_SUMS + TL_SUM_MISSES] += pair->weight * (double)misses;
    }
}

void tl_neighbourhood_add_ensemble(const tl_case *c, const tl_area *area, float threshold,
                                   double sums[TL_FRACTION_SUMS])
{
    comparison pair = {.forecast = table_new(area),
                       .truth = table_new(area),
                       .gaps = table_new(area),
                       .n_fields = c->members,
                       .weight = 1};
    count_events(pair.forecast, c, c->values, c->members, threshold);
    count_events(pair.truth, c, c->truth, 1, threshold);
    count_gaps(pair.gaps, c);
    add_fractions(&pair, sums);

    free(pair.forecast.entries);
    free(pair.truth.entries);
    free(pair.gaps.entries);
}

static void add_field(const comparison *pair, double sums[TL_FIELD_SUMS])
{
    add_fractions(pair, sums);
    add_pools(pair, sums + TL_FIELD_POOLS);
}

void tl_neighbourhood_add_fields(const tl_case *c, const tl_area *area, float threshold,
                                 double of_members[TL_FIELD_SUMS], double of_mean[TL_FIELD_SUMS])
{
    comparison pair = {.forecast = table_new(area), .truth = table_new(area), .n_fields = 1};
    count_events(pair.truth, c, c->truth, 1, threshold);

    pair.weight = 1.0 / c->members;
    for (int m = 0; m < c->members; m++) {
        count_events(pair.forecast, c, tl_case_member(c, m), 1, threshold);
        add_field(&pair, of_members);
    }

    pair.weight = 1;
    count_events(pair.forecast, c, c->mean, 1, threshold);
    add_field(&pair, of_mean);

    free(pair.forecast.entries);
    free(pair.truth.entries);
}
