#include "checks/typical.h"

#include "base/quantile.h"
#include "checks/screen.h"
#include "dataset/estimate.h"
#include "dataset/statistics.h"
#include "remote/object.h"

/* With fewer dates than DATES_OF_A_MEDIAN, a damaged one may be the typical one. */
enum { FEWEST_DATES = 8, MOST_DATES = 64, DATES_OF_A_MEDIAN = 5 };

size_t tl_typical_sample_size(double values_of_a_date, size_t fewest, size_t most)
{
    return (size_t)fmin(fmax(0x1p23 / values_of_a_date, (double)fewest), (double)most);
}

/* One field on the sampled dates. */
typedef struct {
    tl_field_summary dates[MOST_DATES];
    size_t count;
} field_sample;

/* Returns [field], of which those before `first` are empty. */
static const field_sample *read_samples(tl_ctx *ctx, const tl_dataset *dataset, size_t first)
{
    size_t n_points = dataset->n_points, date_size = dataset->n_fields * n_points;
    size_t affordable = tl_typical_sample_size((double)date_size, FEWEST_DATES, MOST_DATES);
    tl_date_indices dates = tl_dataset_sample_dates(ctx, dataset, affordable);

    field_sample *samples = TL_NEW(ctx, field_sample, dataset->n_fields);
    float *values = TL_NEW(ctx, float, date_size);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    const bool *wanted = tl_estimate_wanted(ctx, dataset, first);
    const uint32_t *no_hashes = TL_NEW(ctx, uint32_t, n_points); /* the checksums are not used */
    for (size_t d = 0, ahead = 0; d < dates.count; d++) {
        for (; ahead < TL_MIN(d + TL_DATES_AHEAD, dates.count); ahead++)
            tl_dataset_ahead(dataset, (tl_dataset_request){.date = dates.indices[ahead], .wanted = wanted});
        tl_dataset_read_wanted(ctx, dataset, dates.indices[d], wanted, values, scratch);
        if (!tl_ok(ctx)) {
            if (!tl_object_has_failed(ctx))
                tl_recover(ctx);
            continue;
        }
        for (size_t f = first; f < dataset->n_fields; f++)
            samples[f].dates[samples[f].count++] =
                tl_field_summary_of(values + f * n_points, no_hashes, n_points);
    }
    return samples;
}

static bool is_absurd(tl_statistics values)
{
    return values.minimum < -TL_ABSURD || values.maximum > TL_ABSURD;
}

/* Twice the median distance from the median. That is the range between the quartiles, and still holds if a
 * third of the dates are damaged. Overwrites the values. */
static double robust_spread(float *values, size_t count, double median)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)fabs(values[i] - median);
    return 2 * tl_median(values, count);
}

static tl_typical typical_of(const field_sample *sample, size_t n_points)
{
    float means[MOST_DATES], stdevs[MOST_DATES], minima[MOST_DATES], maxima[MOST_DATES], zeros[MOST_DATES];
    size_t count = 0, n_empty = 0;
    for (const tl_field_summary *date = sample->dates; date < sample->dates + sample->count; date++) {
        bool empty = date->nans == n_points;
        n_empty += empty;
        if (empty || is_absurd(date->values))
            continue;
        means[count] = (float)date->values.mean;
        stdevs[count] = (float)date->values.stdev;
        minima[count] = (float)date->values.minimum;
        maxima[count] = (float)date->values.maximum;
        zeros[count] = (float)date->zeros / (float)n_points;
        count++;
    }

    tl_typical typical = {.points = n_points,
                          .empty = sample->count > 0 && n_empty == sample->count,
                          .mean = NAN,
                          .stdev = NAN,
                          .minimum = NAN,
                          .maximum = NAN,
                          .zeros = NAN,
                          .mean_spread = NAN};
    if (count < DATES_OF_A_MEDIAN)
        return typical;

    typical.dates = count;
    typical.mean = tl_median(means, count);
    typical.stdev = tl_median(stdevs, count);
    typical.minimum = tl_median(minima, count);
    typical.maximum = tl_median(maxima, count);
    typical.zeros = tl_median(zeros, count);
    typical.mean_spread = robust_spread(means, count, typical.mean);
    typical.steady = typical.mean_spread == 0 && typical.zeros < 1;
    return typical;
}

/* The limits that the field would have in a model of the same data without its damage. */
static tl_limits own_limits(tl_ctx *ctx, const tl_field *field)
{
    const tl_typical *typical = &field->typical;
    tl_variable undamaged = {.name = field->name,
                             .mean = typical->mean,
                             .stdev = hypot(typical->stdev, typical->mean_spread),
                             .meaning = field->meaning};
    if (typical->dates == 0)
        return tl_screen_loose_limits(&undamaged);

    /* The typical date of a dry region tells nothing of its wet ones, not even their units. */
    tl_limits limits = tl_screen_limits(ctx, &undamaged, field, TL_REGION);
    tl_behaviour behaviour = limits.plausible.behaviour;
    if (behaviour == TL_INTERMITTENT || behaviour == TL_MODEL_DEPENDENT || typical->zeros > 0.5) {
        limits.plausible.highest = TL_ABSURD;
        limits.highest = INFINITY;
    }
    return limits;
}

static bool is_beyond(const tl_limits *limits, tl_statistics values)
{
    return values.minimum < fmax(limits->plausible.lowest, limits->lowest) ||
           values.maximum > fmin(limits->plausible.highest, limits->highest);
}

static tl_running_statistics statistics_within(const tl_limits *limits, const field_sample *sample,
                                               size_t n_points)
{
    tl_running_statistics total = {0};
    for (const tl_field_summary *date = sample->dates; date < sample->dates + sample->count; date++) {
        tl_statistics values = date->values;
        if (is_beyond(limits, values))
            continue;
        double count = (double)(n_points - date->nans);
        tl_statistics_add(&total, (tl_running_statistics){.count = count,
                                                          .mean = values.mean,
                                                          .squares = count * values.stdev * values.stdev,
                                                          .minimum = values.minimum,
                                                          .maximum = values.maximum});
    }
    return total;
}

/* Replaces statistics whose extremes are impossible and have inflated the standard deviation. */
static void mend_statistics(tl_ctx *ctx, const tl_dataset *dataset, tl_field *field,
                            const field_sample *sample)
{
    tl_limits limits = own_limits(ctx, field);
    if (!is_beyond(&limits, field->statistics))
        return;

    tl_running_statistics undamaged = statistics_within(&limits, sample, dataset->n_points);
    tl_statistics mended = tl_statistics_finish(undamaged);
    if (undamaged.count == 0 || field->statistics.stdev < 1.25 * mended.stdev)
        return;

    tl_note(ctx, "statistics  of %s in %s include values from %g to %g, so those of its sound dates are used",
            field->name, dataset->path, field->statistics.minimum, field->statistics.maximum);
    field->statistics = mended;
}

void tl_typical_measure_from(tl_ctx *ctx, const tl_dataset *dataset, size_t first)
{
    if (!tl_ok(ctx) || dataset->described)
        return;

    tl_scope scope = tl_scope_open(ctx);
    const field_sample *samples = read_samples(ctx, dataset, first);
    for (size_t f = first; f < dataset->n_fields; f++) {
        dataset->fields[f].typical = typical_of(&samples[f], dataset->n_points);
        mend_statistics(ctx, dataset, &dataset->fields[f], &samples[f]);
    }
    tl_scope_close(ctx, scope);
}

void tl_typical_measure(tl_ctx *ctx, const tl_dataset *dataset)
{
    tl_typical_measure_from(ctx, dataset, 0);
}
