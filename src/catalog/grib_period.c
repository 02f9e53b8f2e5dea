/* When a GRIB field is valid, and the period that it covers. Declared in grib.h. */
#include "base/date.h"
#include "catalog/grib.h"

#include <math.h>

/* Time range indicators of GRIB 1, from WMO's table 5. The last is COSMO's, for its nudged analyses. */
enum { WITHIN_RANGE = 2, MEAN_BEFORE = 6, MEAN_AROUND = 7, NUDGED = 13 };

/* TL_TIMELESS if it is no date. */
static int64_t read_time(tl_ctx *ctx, const codes_handle *h, const char *date, const char *time)
{
    tl_period period;
    long day = whole(h, date, 0);
    bool valid = day >= 10000101 && day < 30000101 &&
                 tl_date_parse(tl_format(ctx, "%ld%04ld", day, whole(h, time, 0)), &period);
    return valid ? period.first : TL_TIMELESS;
}

static bool is_amount(tl_ctx *ctx, const codes_handle *h, const tl_identity *q)
{
    /* Evaporation, precipitation and snowfall of each kind, runoff, and COSMO's rain. */
    return tl_is_accumulation(q->parameter) ||
           tl_among(tl_format(ctx, "%ld", wmo_parameter(h)), "57 61 62 63 78 79 90") ||
           tl_among(parameter_code(ctx, h), "102.201 113.201 0.1.8 0.1.9 0.1.10");
}

/* GRIB 1 has no code for an extreme, and some of its time ranges name no process at all. */
static tl_process process_of_parameter(tl_ctx *ctx, const codes_handle *h, const tl_identity *q)
{
    enum { HIGHEST_TEMPERATURE = 15, LOWEST_TEMPERATURE = 16 };
    if (tl_after(q->parameter, "mn2t") || wmo_parameter(h) == LOWEST_TEMPERATURE)
        return TL_MINIMUM;
    /* The numbers are those of the gusts of COSMO and of HARMONIE. */
    if (tl_after(q->parameter, "mx2t") || tl_after(q->parameter, "10fg") ||
        wmo_parameter(h) == HIGHEST_TEMPERATURE || tl_among(parameter_code(ctx, h), "187.201 228.253"))
        return TL_MAXIMUM;
    return is_amount(ctx, h, q) ? TL_SUM : TL_OTHER_PROCESS;
}

static tl_process process_of_steps(tl_ctx *ctx, const codes_handle *h, const tl_identity *q)
{
    static const struct {
        const char *step_type;
        tl_process process;
    } known[] = {{"accum", TL_SUM}, {"avg", TL_MEAN}, {"max", TL_MAXIMUM}, {"min", TL_MINIMUM}};
    const char *step_type = text(ctx, h, "stepType");
    tl_process own = process_of_parameter(ctx, h, q);

    /* ecCodes calls whatever is valid within a range a sum, unless it is ECMWF's. */
    bool within_range = whole(h, "edition", 2) == 1 && whole(h, "timeRangeIndicator", 0) == WITHIN_RANGE;
    if (own == TL_MAXIMUM || own == TL_MINIMUM || (within_range && tl_equal(step_type, "accum")))
        return own;
    for (size_t i = 0; i < TL_COUNT(known); i++)
        if (tl_equal(step_type, known[i].step_type))
            return known[i].process;
    return TL_OTHER_PROCESS;
}

/* Of WMO's table 4 of GRIB 1. 0 for months and longer. */
static int64_t seconds_per_unit(const codes_handle *h)
{
    static const int seconds[] = {[0] = 60,     [1] = 3600, [2] = 86400, [10] = 10800, [11] = 21600,
                                  [12] = 43200, [13] = 900, [14] = 1800, [254] = 1};
    long unit = whole(h, "unitOfTimeRange", -1);
    return unit >= 0 && unit < (long)TL_COUNT(seconds) ? seconds[unit] : 0;
}

/* For the time ranges of GRIB 1 that reach back from the reference time, which ecCodes cannot date. */
static void date_by_range(tl_ctx *ctx, const codes_handle *h, int64_t start, tl_identity *q,
                          tl_listing *record)
{
    long range = whole(h, "timeRangeIndicator", 0);
    int64_t p1 = whole(h, "P1", 0) * seconds_per_unit(h), p2 = whole(h, "P2", 0) * seconds_per_unit(h);
    int64_t span = range == NUDGED ? p2 - p1 : range == MEAN_BEFORE ? p1 - p2 : p1 + p2;
    record->time = range == NUDGED ? start : range == MEAN_BEFORE ? start - p2 : start + p2;
    record->span = (int32_t)TL_MAX(span, 0);

    q->processed = range != NUDGED || span > 0;
    if (q->processed)
        q->process = range == NUDGED ? process_of_parameter(ctx, h, q) : TL_MEAN;
}

static void date_by_steps(tl_ctx *ctx, const codes_handle *h, int64_t start, tl_identity *q,
                          tl_listing *record)
{
    q->processed = !tl_equal(text(ctx, h, "stepType"), "instant");
    if (q->processed)
        q->process = process_of_steps(ctx, h, q);

    record->time = start == TL_TIMELESS ? start : read_time(ctx, h, "validityDate", "validityTime");
    if (record->time > start && record->time - start < INT32_MAX)
        record->lead = (int32_t)(record->time - start);

    /* The steps are in one unit, whichever that is. */
    double first = real(h, "startStep", 0), last = real(h, "endStep", 0);
    if (q->processed && first >= 0 && last > first)
        record->span = (int32_t)lround(record->lead * (last - first) / last);
}

/* An amount that is given as an instant is a sum all the same. ECMWF's count from the forecast's start; those
 * of other centres may or may not. */
static void settle_sum(tl_ctx *ctx, const codes_handle *h, int64_t accumulated_over, tl_identity *q,
                       tl_listing *record)
{
    bool as_instant = !q->processed && is_amount(ctx, h, q), ecmwf = tl_equal(text(ctx, h, "centre"), "ecmf");
    q->processed |= as_instant;
    if (as_instant && ecmwf)
        record->span = record->lead;
    if (!q->processed || q->process != TL_SUM || record->span > 0)
        return;

    /* The empty sum at a forecast's start covers no period, whichever is assumed of the others. */
    bool empty = as_instant ? ecmwf && tl_equal(text(ctx, h, "dataType"), "fc")
                            : real(h, "startStep", 0) == 0 && real(h, "endStep", 0) == 0;
    if (!empty)
        record->span = tl_assumed_span(accumulated_over, record);
    q->unstated = record->span == 0;
}

void tl_grib_date(tl_ctx *ctx, const codes_handle *h, int64_t accumulated_over, tl_identity *identity,
                  tl_listing *record)
{
    int64_t start = read_time(ctx, h, "dataDate", "dataTime");
    long range = whole(h, "edition", 2) == 1 ? whole(h, "timeRangeIndicator", 0) : -1;
    if (start != TL_TIMELESS && (range == MEAN_BEFORE || range == MEAN_AROUND || range == NUDGED))
        date_by_range(ctx, h, start, identity, record);
    else
        date_by_steps(ctx, h, start, identity, record);
    settle_sum(ctx, h, accumulated_over, identity, record);

    /* Without a date it would count as static, and answer for any. */
    if (start != TL_TIMELESS && record->time == TL_TIMELESS)
        identity->problem =
            range >= 0 ? tl_format(ctx, "its time range indicator is %ld, which gives it no one date", range)
                       : "ecCodes cannot tell from its steps when it is valid";
}
