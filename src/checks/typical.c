#include "checks/typical.h"

#include "base/quantile.h"
#include "base/random.h"
#include "checks/screen.h"
#include "dataset/statistics.h"

/* With fewer dates than DATES_OF_A_MEDIAN, a damaged one may be the typical one. */
enum { FEWEST_DATES = 8, MOST_DATES = 64, DATES_OF_A_MEDIAN = 5 };

size_t tl_sample_size(double values_of_a_date, size_t fewest, size_t most)
{
    return (size_t)fmin(fmax(0x1p23 / values_of_a_date, (double)fewest), (double)most);
}

typedef struct {
    tl_digest *digests; /* [field, date] */
    size_t n_dates;
} sample;

/* One date from each of equal parts of the record, and at any time of day. */
static sample read_sample(tl_ctx *ctx, const tl_dataset *dataset)
{
    size_t *present = TL_NEW(ctx, size_t, dataset->n_dates), n_present = 0, count = dataset->n_points;
    for (size_t d = 0; d < dataset->n_dates; d++)
        if (!dataset->missing[d])
            present[n_present++] = d;
    size_t parts =
        TL_MIN(n_present, tl_sample_size((double)(dataset->n_fields * count), FEWEST_DATES, MOST_DATES));

    sample s = {TL_NEW(ctx, tl_digest, dataset->n_fields * MOST_DATES), 0};
    float *fields = TL_NEW(ctx, float, dataset->n_fields * count);
    char *room = TL_NEW(ctx, char, tl_dataset_room(dataset));
    const uint32_t *keys = TL_NEW(ctx, uint32_t, count);
    tl_random random = tl_random_stream(0, 0);
    for (size_t part = 0; part < parts; part++) {
        size_t first = part * n_present / parts, end = (part + 1) * n_present / parts;
        tl_dataset_read(ctx, dataset, present[first + tl_random_index(&random, end - first)], fields, room);
        if (!tl_ok(ctx)) {
            tl_recover(ctx);
            continue;
        }
        for (size_t f = 0; f < dataset->n_fields; f++)
            s.digests[f * MOST_DATES + s.n_dates] = tl_digest_of(fields + f * count, keys, count);
        s.n_dates++;
    }
    return s;
}

static bool is_absurd(tl_statistics s)
{
    return s.minimum < -TL_ABSURD || s.maximum > TL_ABSURD;
}

static tl_typical typical_of(const tl_digest *digests, size_t n_dates, size_t n_points)
{
    enum { MEANS, DEVIATIONS, MINIMA, MAXIMA, ZEROS, COLUMNS };
    float columns[COLUMNS][MOST_DATES];
    size_t count = 0, empty = 0;
    for (const tl_digest *d = digests; d < digests + n_dates; d++) {
        empty += d->nans == n_points;
        if (d->nans == n_points || is_absurd(d->values))
            continue;
        columns[MEANS][count] = (float)d->values.mean;
        columns[DEVIATIONS][count] = (float)d->values.stdev;
        columns[MINIMA][count] = (float)d->values.minimum;
        columns[MAXIMA][count] = (float)d->values.maximum;
        columns[ZEROS][count++] = (float)d->zeros / (float)n_points;
    }

    tl_typical typical = {
        .points = n_points, .empty = n_dates > 0 && empty == n_dates, NAN, NAN, NAN, NAN, NAN, NAN};
    if (count < DATES_OF_A_MEDIAN)
        return typical;
    typical.dates = count;
    typical.mean = tl_median(columns[MEANS], count);
    typical.stdev = tl_median(columns[DEVIATIONS], count);
    typical.minimum = tl_median(columns[MINIMA], count);
    typical.maximum = tl_median(columns[MAXIMA], count);
    typical.zeros = tl_median(columns[ZEROS], count);

    /* Twice the median distance from the median, which is the range between the quartiles while a third of
     * the dates may be damaged. */
    for (size_t d = 0; d < count; d++)
        columns[MEANS][d] = (float)fabs(columns[MEANS][d] - typical.mean);
    typical.mean_spread = 2 * tl_median(columns[MEANS], count);
    typical.steady = typical.mean_spread == 0 && typical.zeros < 1;
    return typical;
}

/* The limits that the field would have in a model of the same data without its damage. */
static tl_limits own_limits(tl_ctx *ctx, const tl_field *field)
{
    const tl_typical *typical = &field->typical;
    tl_variable like = {field->name, .mean = typical->mean,
                        .stdev = hypot(typical->stdev, typical->mean_spread), .meaning = field->meaning};
    tl_limits limits = tl_limits_of(ctx, &like, field, false, typical->dates > 0);

    /* The typical date of a dry region tells nothing of its wet ones, not even their units. */
    if (limits.nature.texture >= TL_INTERMITTENT || typical->zeros > 0.5) {
        limits.nature.highest = TL_ABSURD;
        limits.highest = INFINITY;
    }
    return limits;
}

static bool is_beyond(const tl_limits *limits, tl_statistics s)
{
    return s.minimum < fmax(limits->nature.lowest, limits->lowest) ||
           s.maximum > fmin(limits->nature.highest, limits->highest);
}

static void mend_statistics(tl_ctx *ctx, const tl_dataset *dataset, tl_field *field, const tl_digest *digests,
                            size_t n_dates)
{
    tl_limits limits = own_limits(ctx, field);
    if (!is_beyond(&limits, field->statistics))
        return;

    tl_running_statistics sound = {0};
    for (const tl_digest *d = digests; d < digests + n_dates; d++) {
        tl_statistics s = d->values;
        double count = (double)(dataset->n_points - d->nans);
        if (!is_beyond(&limits, s))
            tl_statistics_add(&sound, (tl_running_statistics){count, 0, s.mean, count * s.stdev * s.stdev,
                                                              s.minimum, s.maximum});
    }
    tl_statistics mended = tl_statistics_finish(sound);
    if (sound.count == 0 || field->statistics.stdev < 1.25 * mended.stdev)
        return;
    tl_note(ctx, "statistics  of %s in %s include values from %g to %g, so those of its sound dates are used",
            field->name, dataset->path, field->statistics.minimum, field->statistics.maximum);
    field->statistics = mended;
}

void tl_typical_measure(tl_ctx *ctx, const tl_dataset *dataset)
{
    if (!tl_ok(ctx) || dataset->described)
        return;
    tl_scope scope = tl_scope_open(ctx);
    sample s = read_sample(ctx, dataset);
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_digest *digests = s.digests + f * MOST_DATES;
        dataset->fields[f].typical = typical_of(digests, s.n_dates, dataset->n_points);
        mend_statistics(ctx, dataset, &dataset->fields[f], digests, s.n_dates);
    }
    tl_scope_close(ctx, scope);
}
