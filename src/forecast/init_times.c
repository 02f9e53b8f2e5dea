#include "forecast/init_times.h"

#include "base/lists.h"
#include "loader/preflight.h"

#include <stdlib.h>
#include <strings.h>

int64_t tl_duration_option(tl_ctx *ctx, const char *name, const char *text, int64_t otherwise)
{
    int64_t seconds = text ? tl_duration_parse(text) : otherwise;
    if (text && seconds <= 0)
        tl_fail_usage(ctx, "--%s is '%s'; write a duration like 12h or 2d", name, text);
    return seconds > 0 ? seconds : otherwise;
}

tl_period tl_date_option(tl_ctx *ctx, const char *name, const char *text)
{
    tl_period date = {0};
    if (!tl_date_parse(text, &date))
        tl_fail_usage(ctx, "--%s is '%s'; write it with the year first, like 2024-03-01T06", name, text);
    return date;
}

bool tl_has_inputs(const tl_source *source, int64_t time)
{
    bool has = true;
    for (int back = 0; back < source->input_times; back++)
        has &= tl_source_has(source, TL_PARTS, time - back * source->timestep);
    return has;
}

static int64_t latest_start(tl_ctx *ctx, const tl_source *source)
{
    const tl_dataset *global = source->grid->parts[TL_GLOBE].dataset;
    for (size_t d = global->n_dates; d > 0; d--)
        if (tl_has_inputs(source, global->dates[d - 1]))
            return global->dates[d - 1];
    tl_fail(ctx, "the data has no %d dates in a row, %s apart, to start from", source->input_times,
            tl_duration_label((double)source->timestep).text);
    return 0;
}

static int64_t one_start(tl_ctx *ctx, const tl_source *source, const char *text)
{
    if (strcasecmp(text, "latest") == 0)
        return latest_start(ctx, source);

    tl_period date = tl_date_option(ctx, "date", text);
    bool is_month_or_year = date.last - date.first >= 86400;
    if (is_month_or_year)
        tl_fail_usage(ctx, "--date is '%s'; give a day or a time, like 2024-03-01T06, and --until for more",
                      text);
    return date.first;
}

static int64_t last_start(tl_ctx *ctx, const tl_source *source, const char *until)
{
    if (strcasecmp(until, "latest") == 0)
        return latest_start(ctx, source);
    return tl_date_option(ctx, "until", until).last;
}

/* From `first` to --until, those whose inputs are there and sound. */
static tl_samples span_of_starts(tl_ctx *ctx, const tl_source *source, int64_t first,
                                 tl_init_time_options options)
{
    int64_t last = last_start(ctx, source, options.until);
    int64_t every = tl_duration_option(ctx, "every", options.every, source->timestep);
    int64_t count = (last - first) / every + 1;
    if (last < first || count > TL_MAX_STARTS)
        tl_fail_usage(ctx, "--until must not be before --date, nor give over %d starts", TL_MAX_STARTS);
    if (!tl_ok(ctx))
        return (tl_samples){0};

    tl_samples starts = {.times = TL_NEW(ctx, int64_t, (size_t)count)};
    for (int64_t time = first; time <= last; time += every)
        if (tl_has_inputs(source, time))
            starts.times[starts.count++] = time;
    if ((int64_t)starts.count < count && starts.count > 0)
        tl_note(ctx, "warning     %lld of %lld starts lack their inputs, and are left out",
                (long long)count - (long long)starts.count, (long long)count);
    tl_preflight_keep_intact(ctx, source, &starts, NULL);

    /* If none is left, the forecast from the first fails with a message that says what is lacking. */
    if (starts.count == 0)
        starts.times[starts.count++] = first;
    return starts;
}

static tl_samples list_of_starts(tl_ctx *ctx, const tl_source *source, tl_words dates)
{
    tl_samples starts = {.times = TL_NEW(ctx, int64_t, dates.count)};
    for (size_t d = 0; d < dates.count; d++)
        starts.times[d] = one_start(ctx, source, dates.items[d]);

    qsort(starts.times, dates.count, sizeof *starts.times, tl_compare_times);
    for (size_t d = 0; d < dates.count; d++)
        if (d == 0 || starts.times[d] != starts.times[starts.count - 1])
            starts.times[starts.count++] = starts.times[d];
    return starts;
}

tl_samples tl_init_times(tl_ctx *ctx, const tl_source *source, tl_init_time_options options)
{
    tl_words dates = tl_split(ctx, options.dates, ",");
    bool is_span = options.until && dates.count == 1;
    bool is_list = !options.until && !options.every && dates.count > 0;
    if (!is_span && !is_list)
        tl_fail_usage(ctx, "give --date a list of times, or one time with --until and perhaps --every");
    if (!tl_ok(ctx))
        return (tl_samples){0};

    if (is_span)
        return span_of_starts(ctx, source, one_start(ctx, source, dates.items[0]), options);
    return list_of_starts(ctx, source, dates);
}
