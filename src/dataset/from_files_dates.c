/* The dates of a direct dataset, and the periods of its sums. Declared in from_files.h. */
#include "dataset/from_files.h"

enum { MAX_DATES = 1 << 22, SPARSEST = 1000 };

size_t tl_column_terms(const tl_from_files *direct, const tl_column *column, int64_t time, size_t member,
                       tl_term terms[TL_MAX_TERMS])
{
    int number = column->only_member >= 0 ? column->only_member : direct->members[member];
    if (column->constant)
        return tl_series_terms(column->series, column->series->records->time, number, 0, 0, terms);
    return tl_series_terms(column->series, time, number, column->period, direct->choices.least_lead, terms);
}

static bool varies(const tl_column *column)
{
    return column->series && !column->constant;
}

/* How the times of a series are spaced. */
typedef struct {
    const tl_field_series *series;
    size_t count;
    int64_t first, last, smallest, divisor; /* of the gaps */
} spacing;

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static spacing spacing_of(const tl_field_series *series)
{
    spacing s = {.series = series};
    for (const tl_listing *r = series->records; r < series->records + series->count; r++) {
        if (r->time == TL_TIMELESS || (s.count > 0 && r->time == s.last))
            continue;
        int64_t gap = s.count++ > 0 ? r->time - s.last : 0;
        s.first = gap > 0 ? s.first : r->time;
        s.smallest = s.smallest > 0 ? TL_MIN(s.smallest, gap) : gap;
        s.divisor = common_divisor(gap, s.divisor);
        s.last = r->time;
    }
    return s;
}

/* That of the variable whose dates are furthest apart, since a date needs all variables. `earliest` becomes
 * the first time of any. Constants alone have one date. */
static spacing coarsest(tl_ctx *ctx, const tl_dataset *dataset, int64_t *earliest)
{
    const tl_column *columns = dataset->direct->columns;
    spacing best = {0}, constant = {.count = 1};
    int64_t finest = INT64_MAX;
    *earliest = INT64_MAX;
    for (const tl_column *c = columns; c < columns + dataset->n_fields; c++) {
        spacing s = c->series ? spacing_of(c->series) : (spacing){0};
        if (!varies(c)) {
            constant.first = constant.last = TL_MAX(constant.first, s.first);
            continue;
        }
        *earliest = TL_MIN(*earliest, s.first);
        finest = s.smallest > 0 ? TL_MIN(finest, s.smallest) : finest;
        if (s.smallest > best.smallest || (s.smallest == best.smallest && s.count > best.count))
            best = s;
    }
    if (finest < best.smallest && !dataset->direct->choices.frequency)
        tl_note(ctx, "dates       every %s, as %s has them, for %s",
                tl_duration_label((double)best.smallest).text, best.series->name, dataset->path);
    *earliest = best.series ? *earliest : constant.first;
    return best.series ? best : constant;
}

/* A time that the dates include: the first that is asked for, else one that counts from midnight if the files
 * have such a one. */
static int64_t anchor_of(const tl_choices *choices, spacing s)
{
    if (choices->frequency == 0)
        return s.first;
    if (choices->first)
        return *choices->first;
    for (size_t i = 0; s.series && i < s.series->count; i++) {
        int64_t time = s.series->records[i].time;
        if (time != TL_TIMELESS && time % common_divisor(choices->frequency, 86400) == 0)
            return time;
    }
    return s.first;
}

static void list_dates(tl_ctx *ctx, tl_dataset *dataset)
{
    const tl_choices *choices = &dataset->direct->choices;
    int64_t first;
    spacing s = coarsest(ctx, dataset, &first);
    int64_t step = choices->frequency ? choices->frequency : TL_MAX(s.divisor, 1),
            anchor = anchor_of(choices, s), last = choices->last ? TL_MIN(*choices->last, s.last) : s.last;
    first = s.count == 1 && !choices->frequency ? s.first : first;
    first = choices->first ? TL_MAX(*choices->first, first) : first;
    first += ((anchor - first) % step + step) % step;
    size_t count = first <= last ? (size_t)((last - first) / step + 1) : 0;
    bool dense = count <= MAX_DATES && count <= SPARSEST * s.count;
    dataset->frequency = s.count > 1 || choices->frequency ? step : 0;
    if (choices->even || choices->frequency || (dense && s.divisor == s.smallest)) {
        if (!tl_require(ctx, dense,
                        "its dates fit no even spacing above %s, which would give %zu dates; choose some "
                        "with --frequency",
                        tl_duration_label((double)step).text, count))
            return;
        dataset->dates = TL_NEW(ctx, int64_t, count);
        for (; dataset->n_dates < count; dataset->n_dates++)
            dataset->dates[dataset->n_dates] = first + (int64_t)dataset->n_dates * step;
        return;
    }
    dataset->frequency = s.smallest;
    dataset->dates = TL_NEW(ctx, int64_t, s.count);
    for (size_t i = 0; s.series && i < s.series->count; i++) {
        int64_t time = s.series->records[i].time;
        if (time >= first && time <= last &&
            (dataset->n_dates == 0 || time > dataset->dates[dataset->n_dates - 1]))
            dataset->dates[dataset->n_dates++] = time;
    }
}

static bool has_date(const tl_dataset *dataset, const tl_column *column, size_t date)
{
    tl_term terms[TL_MAX_TERMS];
    for (size_t m = 0; m < (column->only_member >= 0 ? 1 : dataset->n_members); m++)
        if (tl_column_terms(dataset->direct, column, dataset->dates[date], m, terms) == 0)
            return false;
    return true;
}

static size_t dates_with(const tl_dataset *dataset, tl_column column, int64_t period)
{
    size_t count = 0;
    column.period = period;
    for (size_t d = 0; d < dataset->n_dates; d++)
        count += has_date(dataset, &column, d);
    return count;
}

/* The time between dates if the fields add up to that, else the shortest period that they have. */
static int64_t period_of(const tl_dataset *dataset, const tl_column *column)
{
    int64_t own = 0, step = dataset->frequency;
    for (const tl_listing *r = column->series->records; r < column->series->records + column->series->count;
         r++)
        own = r->span > 0 && (own == 0 || r->span < own) ? r->span : own;
    if (own == 0 || step == 0 || own == step)
        return own;
    size_t found = dates_with(dataset, *column, step);
    return found > 0 && 2 * found >= dates_with(dataset, *column, own) ? step : own;
}

/* Whether the date has all fields but sums, as the start of a forecast does. */
static bool is_start(const tl_dataset *dataset, size_t date)
{
    bool any = false;
    for (const tl_column *c = dataset->direct->columns; c < dataset->direct->columns + dataset->n_fields;
         c++) {
        if (!varies(c) || c->series->identity.processed)
            continue;
        if (!has_date(dataset, c, date))
            return false;
        any = true;
    }
    return any;
}

/* Leaves out the missing dates at both ends. */
static void trim(tl_dataset *dataset)
{
    size_t first = 0;
    while (first + 1 < dataset->n_dates && dataset->missing[first])
        first++;
    while (dataset->missing[dataset->n_dates - 1])
        dataset->n_dates--;
    if (first > 0 && is_start(dataset, first - 1))
        dataset->missing[--first] = false;
    dataset->dates += first;
    dataset->missing += first;
    dataset->n_dates -= first;
    dataset->frequency = dataset->n_dates > 1 ? dataset->frequency : 0;
}

void tl_from_files_date(tl_ctx *ctx, tl_dataset *dataset)
{
    list_dates(ctx, dataset);
    tl_check(ctx, dataset->n_dates > 0,
             "the files have no date from --start to --end; tl-inspect shows theirs");
    dataset->missing = TL_NEW(ctx, bool, dataset->n_dates);
    size_t n_missing = 0;
    for (tl_column *c = dataset->direct->columns;
         tl_ok(ctx) && c < dataset->direct->columns + dataset->n_fields; c++) {
        if (!varies(c))
            continue;
        c->period = period_of(dataset, c);
        for (size_t d = 0; d < dataset->n_dates; d++) {
            bool lacks = !dataset->missing[d] && !has_date(dataset, c, d);
            dataset->missing[d] |= lacks;
            n_missing += lacks;
        }
        tl_check(ctx, n_missing < dataset->n_dates,
                 "no date has both %s and the other variables, for all members; give files of the same "
                 "dates, or with "
                 "tl-dataset create choose --variables and --frequency",
                 c->name);
    }
    if (tl_ok(ctx))
        trim(dataset);
}
