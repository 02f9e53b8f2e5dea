/* The operations on a view's dates. Declared in operations.h. */
#include "dataset/views/operations.h"

#include "base/date.h"
#include "base/text.h"

#include <stdlib.h>

enum { DAY_SECONDS = 86400 };

/* "80%" starts at the date that is 80% through the record, and ends with the date before it. */
static bool parse_percentage(const tl_dataset *dataset, const char *text, tl_period *period)
{
    char *end;
    double percent = strtod(text, &end);
    if (end == text || !tl_equal(end, "%") || !(percent >= 0 && percent <= 100))
        return false;

    const double rounding = 0x1p-30;
    double position = percent * (double)dataset->n_dates / 100, last = (double)dataset->n_dates - 1;
    period->first = dataset->dates[(size_t)fmin(fmax(position - rounding, 0), last)];
    period->last = dataset->dates[(size_t)fmin(fmax(position + rounding - 1, 0), last)];
    return true;
}

/* Reads Anemoi's own spellings, which are percentages, 202403 for a month and 06:00 for that hour of the
 * first day, and then those of tlkit. */
static tl_period period_of(tl_ctx *ctx, const tl_dataset *dataset, const char *key, const json_t *value)
{
    const char *text = tl_json_spelling(ctx, value);
    size_t n_digits = strspn(text, "0123456789");
    const char *date = text;
    if (n_digits == 6 && !text[6])
        date = tl_format(ctx, "%.4s-%s", text, text + 4);
    if (n_digits == 2 && tl_equal(text + 2, ":00") && tl_equal(key, "start"))
        date = tl_format(ctx, "%.10sT%s", tl_date_label(dataset->dates[0]).text, text);

    tl_period period = {0};
    if (!parse_percentage(dataset, text, &period) && !tl_date_parse(date, &period))
        tl_fail_usage(ctx, "%s is %.100s; give a date such as 2024, 2024-03-01 or 2024-03-01T06:00:00", key,
                      text);
    return period;
}

const tl_view *tl_view_between(tl_ctx *ctx, const tl_view *view, const json_t *start, const json_t *end)
{
    const tl_dataset *dataset = &view->dataset;
    if (dataset->described || (!start && !end))
        return view;
    int64_t first = start ? period_of(ctx, dataset, "start", start).first : INT64_MIN;
    int64_t last = end ? period_of(ctx, dataset, "end", end).last : INT64_MAX;

    bool *keep = TL_NEW(ctx, bool, dataset->n_dates);
    for (size_t d = 0; d < dataset->n_dates; d++)
        keep[d] = dataset->dates[d] >= first && dataset->dates[d] <= last;
    tl_check(ctx, memchr(keep, true, dataset->n_dates),
             "no date lies between start (%s) and end (%s), for %s",
             start ? tl_json_spelling(ctx, start) : "null", end ? tl_json_spelling(ctx, end) : "null",
             tl_dataset_dates_text(ctx, dataset));
    return tl_view_keep(ctx, view, TL_DATE_AXIS, keep);
}

/* Anemoi also has "6:00" for six hours, and Python's "1 day, 6:00:00". */
static int64_t seconds_of(tl_ctx *ctx, const char *text)
{
    char *rest;
    long number = strtol(text, &rest, 10);
    if (*rest == ':' && !strchr(rest + 1, ':'))
        return tl_duration_parse(tl_format(ctx, "%s:00", text));

    const char *time = tl_after(rest, number == 1 ? " day, " : " days, ");
    if (time && number > 0 && number < INT32_MAX)
        return number * DAY_SECONDS + tl_duration_parse(time);
    return tl_duration_parse(text);
}

const tl_view *tl_view_frequency(tl_ctx *ctx, const tl_view *view, const json_t *frequency)
{
    const tl_dataset *dataset = &view->dataset;
    const char *text = tl_json_spelling(ctx, frequency);
    int64_t seconds = seconds_of(ctx, text);
    if (seconds <= 0) {
        tl_fail_usage(ctx, "frequency is %.100s; give a duration such as 6h", text);
        return view;
    }
    tl_check(ctx, dataset->frequency == 0 || seconds % dataset->frequency == 0,
             "frequency is %s, but %s has dates every %s; give a multiple of that", text, dataset->path,
             tl_duration_label((double)dataset->frequency).text);

    bool *keep = TL_NEW(ctx, bool, dataset->n_dates);
    for (size_t d = 0; d < dataset->n_dates; d++)
        keep[d] = (dataset->dates[d] - dataset->dates[0]) % seconds == 0;
    tl_view *kept = tl_view_keep(ctx, view, TL_DATE_AXIS, keep);
    if (dataset->described)
        kept->dataset.frequency = seconds;
    return kept;
}

/* An entry is the index of a date, or a date, where a bare day means its midnight. */
const tl_view *tl_view_set_missing_dates(tl_ctx *ctx, const tl_view *view, const json_t *dates)
{
    if (view->dataset.described)
        return view;
    tl_view *result = tl_view_copy(ctx, view);
    size_t n_dates = view->dataset.n_dates;
    bool *missing = memcpy(TL_NEW(ctx, bool, n_dates), view->dataset.missing, n_dates * sizeof *missing);
    result->dataset.missing = missing;

    size_t i;
    json_t *entry;
    const json_t *list = tl_view_as_list(ctx, dates);
    json_array_foreach (list, i, entry) {
        ptrdiff_t date = (ptrdiff_t)json_integer_value(entry);
        if (json_is_integer(entry))
            tl_check(ctx, date >= 0 && (size_t)date < n_dates,
                     "set_missing_dates has the index %td, but %s has %zu dates; put a date in quotes", date,
                     view->dataset.path, n_dates);
        else
            date = tl_dataset_date(
                &view->dataset, period_of(ctx, &view->dataset, "an entry of set_missing_dates", entry).first);
        if (tl_ok(ctx) && date >= 0)
            missing[date] = true;
    }
    return result;
}
