/* The dates of a dataset from files, and the periods of its sums. Declared in from_files.h. */
#include "dataset/from_files.h"

/* Evenly spaced dates may be at most SPARSEST times as many as those that have data. */
enum { MAX_DATES = 1 << 22, SPARSEST = 1000, DAY = 86400 };

size_t tl_from_files_terms(const tl_from_files *files, const tl_file_field *field, int64_t time,
                           size_t member, tl_series_term terms[TL_MAX_TERMS])
{
    int number = field->only_member >= 0 ? field->only_member : files->members[member];
    if (field->constant)
        return tl_series_terms(field->series, field->series->records->time, number, 0, 0, terms);
    return tl_series_terms(field->series, time, number, field->period, files->choices.least_lead, terms);
}

/* Whether the files give the field date by date. */
static bool varies(const tl_file_field *field)
{
    return field->series && !field->constant;
}

/* Listing the dates */

/* The distinct times of a series. */
typedef struct {
    const tl_field_series *series; /* NULL for the one date of a dataset that has only constant fields */
    size_t count;
    int64_t first, last;
    int64_t smallest_gap,
        gap_divisor; /* the second is the gaps' greatest common divisor; both 0 without gaps */
} timeline;

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static timeline timeline_of(const tl_field_series *series)
{
    timeline line = {.series = series};
    for (size_t i = 0; i < series->count; i++) {
        int64_t time = series->records[i].time;
        if (time == TL_TIMELESS || (line.count > 0 && time == line.last))
            continue;

        if (line.count == 0) {
            line.first = time;
        } else {
            int64_t gap = time - line.last;
            line.smallest_gap = line.count == 1 ? gap : TL_MIN(line.smallest_gap, gap);
            line.gap_divisor = common_divisor(gap, line.gap_divisor);
        }
        line.last = time;
        line.count++;
    }
    return line;
}

/* A dataset that has only constant fields gets one date: the latest on which one of them begins. */
static timeline timeline_of_constants(const tl_dataset *dataset)
{
    const tl_file_field *fields = tl_from_files_of(dataset)->fields;
    int64_t time = 0;
    for (size_t f = 0; f < dataset->n_fields; f++) {
        int64_t first = fields[f].series ? timeline_of(fields[f].series).first : 0;
        time = TL_MAX(time, first);
    }
    return (timeline){.count = 1, .first = time, .last = time};
}

static bool is_coarser(timeline one, timeline other)
{
    if (one.smallest_gap != other.smallest_gap)
        return one.smallest_gap > other.smallest_gap;
    return one.count > other.count;
}

/* The timeline of the variable whose dates are furthest apart, since a date needs all variables. *earliest
 * becomes the first time of any variable. */
static timeline coarsest_timeline(tl_ctx *ctx, const tl_dataset *dataset, int64_t *earliest)
{
    const tl_from_files *files = tl_from_files_of(dataset);
    timeline coarsest = {0};
    int64_t finest_gap = INT64_MAX;
    *earliest = INT64_MAX;
    for (const tl_file_field *field = files->fields; field < files->fields + dataset->n_fields; field++) {
        if (!varies(field))
            continue;
        timeline line = timeline_of(field->series);
        *earliest = TL_MIN(*earliest, line.first);
        if (line.smallest_gap > 0)
            finest_gap = TL_MIN(finest_gap, line.smallest_gap);
        if (is_coarser(line, coarsest))
            coarsest = line;
    }

    if (!coarsest.series) {
        coarsest = timeline_of_constants(dataset);
        *earliest = coarsest.first;
    } else if (finest_gap < coarsest.smallest_gap && !files->choices.frequency) {
        tl_note(ctx, "dates       every %s, as %s has them, for %s",
                tl_duration_label((double)coarsest.smallest_gap).text, coarsest.series->name, dataset->path);
    }
    return coarsest;
}

/* A time that is a whole number of steps from all dates. With a chosen frequency it is the chosen start, or
 * else a time of the files that counts from midnight, if they have one. */
static int64_t anchor_of(const tl_from_files_options *choices, timeline line)
{
    if (choices->frequency == 0)
        return line.first;
    if (choices->first)
        return *choices->first;

    for (size_t i = 0; line.series && i < line.series->count; i++) {
        int64_t time = line.series->records[i].time;
        if (time != TL_TIMELESS && time % common_divisor(choices->frequency, DAY) == 0)
            return time;
    }
    return line.first;
}

/* The times that the files and the choices allow. The first is a whole number of steps from the anchor. */
static tl_period span_of(const tl_from_files_options *choices, timeline line, int64_t earliest, int64_t step)
{
    tl_period span = {.first = earliest, .last = line.last};
    if (line.count == 1 && !choices->frequency)
        span.first = line.first;
    if (choices->first)
        span.first = TL_MAX(span.first, *choices->first);
    if (choices->last)
        span.last = TL_MIN(span.last, *choices->last);

    span.first += ((anchor_of(choices, line) - span.first) % step + step) % step;
    return span;
}

static void list_even_dates(tl_ctx *ctx, tl_dataset *dataset, int64_t first, int64_t step, size_t count)
{
    dataset->n_dates = count;
    dataset->dates = TL_NEW(ctx, int64_t, count);
    for (size_t d = 0; d < count; d++)
        dataset->dates[d] = first + (int64_t)d * step;
}

static void list_own_dates(tl_ctx *ctx, tl_dataset *dataset, timeline line, tl_period span)
{
    dataset->dates = TL_NEW(ctx, int64_t, line.count);
    for (size_t i = 0; line.series && i < line.series->count; i++) {
        int64_t time = line.series->records[i].time;
        bool is_new = dataset->n_dates == 0 || time > dataset->dates[dataset->n_dates - 1];
        if (is_new && time >= span.first && time <= span.last)
            dataset->dates[dataset->n_dates++] = time;
    }
}

/* Dates are evenly spaced where that is asked for, or where the files only have gaps in an even spacing. */
static void list_dates(tl_ctx *ctx, tl_dataset *dataset)
{
    const tl_from_files_options *choices = &tl_from_files_of(dataset)->choices;
    int64_t earliest;
    timeline line = coarsest_timeline(ctx, dataset, &earliest);
    int64_t step = choices->frequency ? choices->frequency : TL_MAX(line.gap_divisor, 1);
    tl_period span = span_of(choices, line, earliest, step);

    size_t count = span.first <= span.last ? (size_t)((span.last - span.first) / step + 1) : 0;
    bool dense = count <= MAX_DATES && count <= SPARSEST * line.count;
    bool even = choices->even || choices->frequency || (dense && line.gap_divisor == line.smallest_gap);
    if (!even) {
        dataset->frequency = line.smallest_gap;
        list_own_dates(ctx, dataset, line, span);
        return;
    }

    dataset->frequency = line.count > 1 || choices->frequency ? step : 0;
    if (tl_require(ctx, dense,
                   "its dates fit no even spacing above %s, which would give %zu dates; choose some with "
                   "--frequency",
                   tl_duration_label((double)step).text, count))
        list_even_dates(ctx, dataset, span.first, step, count);
}

/* Periods and missing dates */

/* Whether the files have the field on that date for all members. */
static bool has_date(const tl_dataset *dataset, const tl_file_field *field, size_t date)
{
    tl_series_term terms[TL_MAX_TERMS];
    size_t n_members = field->only_member >= 0 ? 1 : dataset->n_members;
    for (size_t m = 0; m < n_members; m++)
        if (tl_from_files_terms(tl_from_files_of(dataset), field, dataset->dates[date], m, terms) == 0)
            return false;
    return true;
}

/* On how many dates the field can be made to cover this period. */
static size_t dates_with_period(const tl_dataset *dataset, tl_file_field field, int64_t period)
{
    field.period = period;
    size_t count = 0;
    for (size_t d = 0; d < dataset->n_dates; d++)
        count += has_date(dataset, &field, d);
    return count;
}

/* 0 if no record has a period. */
static int64_t shortest_period(const tl_field_series *series)
{
    int64_t shortest = 0;
    for (size_t i = 0; i < series->count; i++) {
        int64_t span = series->records[i].span;
        if (span > 0 && (shortest == 0 || span < shortest))
            shortest = span;
    }
    return shortest;
}

/* The time between dates, if the records add up to that on enough of them; else their own shortest period. */
static int64_t period_of(const tl_dataset *dataset, const tl_file_field *field)
{
    int64_t own = shortest_period(field->series), step = dataset->frequency;
    if (own == 0 || step == 0 || own == step)
        return own;

    size_t with_step = dates_with_period(dataset, *field, step);
    return with_step > 0 && 2 * with_step >= dates_with_period(dataset, *field, own) ? step : own;
}

/* Marks the dates on which the field is absent as missing. Returns whether any date is left. */
static bool mark_missing(tl_dataset *dataset, const tl_file_field *field)
{
    bool any_left = false;
    for (size_t d = 0; d < dataset->n_dates; d++) {
        dataset->missing[d] = dataset->missing[d] || !has_date(dataset, field, d);
        any_left |= !dataset->missing[d];
    }
    return any_left;
}

/* Whether the date has all fields but sums, as the start of a forecast does. */
static bool lacks_only_sums(const tl_dataset *dataset, size_t date)
{
    const tl_file_field *fields = tl_from_files_of(dataset)->fields;
    bool has_any = false;
    for (const tl_file_field *field = fields; field < fields + dataset->n_fields; field++) {
        if (!varies(field) || field->series->identity.processed)
            continue;
        if (!has_date(dataset, field, date))
            return false;
        has_any = true;
    }
    return has_any;
}

/* Leaves out the missing dates at both ends. The first date may lack its sums. */
static void trim(tl_dataset *dataset)
{
    size_t first = 0;
    while (first + 1 < dataset->n_dates && dataset->missing[first])
        first++;
    while (dataset->missing[dataset->n_dates - 1])
        dataset->n_dates--;
    if (first > 0 && lacks_only_sums(dataset, first - 1)) {
        first--;
        dataset->missing[first] = false;
    }

    dataset->dates += first;
    dataset->missing += first;
    dataset->n_dates -= first;
    if (dataset->n_dates == 1)
        dataset->frequency = 0;
}

void tl_from_files_choose_dates(tl_ctx *ctx, tl_dataset *dataset)
{
    if (tl_from_files_of(dataset)->choices.without_dates)
        return;
    list_dates(ctx, dataset);
    tl_check(ctx, dataset->n_dates > 0,
             "the files have no date from --start to --end; tl-inspect shows theirs");

    dataset->missing = TL_NEW(ctx, bool, dataset->n_dates);
    for (size_t f = 0; tl_ok(ctx) && f < dataset->n_fields; f++) {
        tl_file_field *field = &tl_from_files_of(dataset)->fields[f];
        if (!varies(field))
            continue;
        field->period = period_of(dataset, field);
        bool any_left = mark_missing(dataset, field);
        tl_check(ctx, any_left,
                 "no date has both %s and the other variables, for all members; give files of the same "
                 "dates, or with tl-dataset create choose --variables and --frequency",
                 field->name);
    }

    if (tl_ok(ctx))
        trim(dataset);
}
