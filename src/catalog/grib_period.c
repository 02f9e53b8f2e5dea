#include "catalog/grib_period.h"

#include "base/date.h"
#include "catalog/grib_keys.h"

#include <math.h>

/* Time range indicators of GRIB 1, from WMO's table 5. The last is COSMO's, for its nudged analyses. */
enum { WITHIN_RANGE = 2, MEAN_BEFORE = 6, MEAN_AROUND = 7, NUDGED = 13 };

/* `date` and `time` name two keys. Returns TL_TIMELESS if they hold no date. */
static int64_t read_time(tl_ctx *ctx, const codes_handle *h, const char *date, const char *time)
{
    tl_period period;
    long day = key_long(h, date, 0);
    bool valid = day >= 10000101 && day < 30000101 &&
                 tl_date_parse(tl_format(ctx, "%ld%04ld", day, key_long(h, time, 0)), &period);
    return valid ? period.first : TL_TIMELESS;
}

static bool is_amount(tl_ctx *ctx, const codes_handle *h, const tl_field_identity *identity)
{
    /* Evaporation, precipitation and snowfall of each kind, and runoff. */
    return tl_is_accumulation(identity->parameter) ||
           tl_among(tl_format(ctx, "%ld", wmo_parameter(h)), "57 61 62 63 78 79 90") ||
           tl_among(parameter_code(ctx, h), "0.1.8 0.1.9 0.1.10");
}

/* GRIB 1 has no code for an extreme, and some of its time ranges name no process at all. */
static tl_process process_of_parameter(tl_ctx *ctx, const codes_handle *h, const tl_field_identity *identity)
{
    enum { HIGHEST_TEMPERATURE = 15, LOWEST_TEMPERATURE = 16 };
    if (tl_after(identity->parameter, "mn2t") || wmo_parameter(h) == LOWEST_TEMPERATURE)
        return TL_MINIMUM;
    if (tl_after(identity->parameter, "mx2t") || tl_after(identity->parameter, "10fg") ||
        wmo_parameter(h) == HIGHEST_TEMPERATURE)
        return TL_MAXIMUM;
    return is_amount(ctx, h, identity) ? TL_SUM : TL_OTHER_PROCESS;
}

/* `implied` is the process that the parameter has by its nature. */
static tl_process process_of_steps(tl_ctx *ctx, const codes_handle *h, tl_process implied)
{
    static const struct {
        const char *step_type;
        tl_process process;
    } known[] = {{"accum", TL_SUM}, {"avg", TL_MEAN}, {"max", TL_MAXIMUM}, {"min", TL_MINIMUM}};
    const char *step_type = key_text(ctx, h, "stepType");

    /* ecCodes calls whatever is valid within a range a sum, unless it is ECMWF's. */
    bool within_range =
        key_long(h, "edition", 2) == 1 && key_long(h, "timeRangeIndicator", 0) == WITHIN_RANGE;
    if (implied == TL_MAXIMUM || implied == TL_MINIMUM || (within_range && tl_equal(step_type, "accum")))
        return implied;
    for (size_t i = 0; i < TL_COUNT(known); i++)
        if (tl_equal(step_type, known[i].step_type))
            return known[i].process;
    return TL_OTHER_PROCESS;
}

/* The unit of GRIB 1's time ranges, by WMO's table 4. It is 0 for months and longer. */
static int64_t seconds_per_unit(const codes_handle *h)
{
    static const int seconds[] = {[0] = 60,     [1] = 3600, [2] = 86400, [10] = 10800, [11] = 21600,
                                  [12] = 43200, [13] = 900, [14] = 1800, [254] = 1};
    long unit = key_long(h, "unitOfTimeRange", -1);
    return unit >= 0 && unit < (long)TL_COUNT(seconds) ? seconds[unit] : 0;
}

/* For the time ranges of GRIB 1 that reach back from the reference time, which ecCodes cannot date. */
static void date_by_range(const codes_handle *h, int64_t start, tl_process implied,
                          tl_field_identity *identity, tl_field_record *record)
{
    long range = key_long(h, "timeRangeIndicator", 0);
    int64_t p1 = key_long(h, "P1", 0) * seconds_per_unit(h), p2 = key_long(h, "P2", 0) * seconds_per_unit(h);

    int64_t span;
    if (range == NUDGED) {
        record->time = start;
        span = p2 - p1;
    } else if (range == MEAN_BEFORE) {
        record->time = start - p2;
        span = p1 - p2;
    } else {
        record->time = start + p2;
        span = p1 + p2;
    }
    record->span = (int32_t)TL_MAX(span, 0);

    identity->processed = range != NUDGED || span > 0;
    if (identity->processed)
        identity->process = range == NUDGED ? implied : TL_MEAN;
}

static void date_by_steps(tl_ctx *ctx, const codes_handle *h, int64_t start, tl_process implied,
                          tl_field_identity *identity, tl_field_record *record)
{
    identity->processed = !tl_equal(key_text(ctx, h, "stepType"), "instant");
    if (identity->processed)
        identity->process = process_of_steps(ctx, h, implied);

    record->time = start == TL_TIMELESS ? start : read_time(ctx, h, "validityDate", "validityTime");
    if (record->time > start && record->time - start < INT32_MAX)
        record->lead = (int32_t)(record->time - start);

    /* The steps are in one unit, whichever that is. */
    double first = key_double(h, "startStep", 0), last = key_double(h, "endStep", 0);
    if (identity->processed && first >= 0 && last > first)
        record->span = (int32_t)lround(record->lead * (last - first) / last);
}

/* An amount that is given as an instant is a sum all the same. ECMWF's count from the forecast's start; those
 * of other centres may or may not. */
static void settle_sum(tl_ctx *ctx, const codes_handle *h, int64_t accumulated_over, tl_process implied,
                       tl_field_identity *identity, tl_field_record *record)
{
    bool as_instant = !identity->processed && implied == TL_SUM;
    bool ecmwf = tl_equal(key_text(ctx, h, "centre"), "ecmf");
    identity->processed |= as_instant;
    if (as_instant && ecmwf)
        record->span = record->lead;
    if (!identity->processed || identity->process != TL_SUM || record->span > 0)
        return;

    /* The empty sum at a forecast's start covers no period, whichever is assumed of the others. */
    bool empty = as_instant ? ecmwf && tl_equal(key_text(ctx, h, "dataType"), "fc")
                            : key_double(h, "startStep", 0) == 0 && key_double(h, "endStep", 0) == 0;
    if (!empty)
        record->span = tl_series_assumed_span(accumulated_over, record);
    identity->unstated = record->span == 0;
}

void tl_grib_period_date(tl_ctx *ctx, const codes_handle *h, const tl_habit *habit, int64_t accumulated_over,
                         tl_field_identity *identity, tl_field_record *record)
{
    tl_process implied = habit->process ? *habit->process : process_of_parameter(ctx, h, identity);
    int64_t start = read_time(ctx, h, "dataDate", "dataTime");
    long range = key_long(h, "edition", 2) == 1 ? key_long(h, "timeRangeIndicator", 0) : -1;
    if (start != TL_TIMELESS && (range == MEAN_BEFORE || range == MEAN_AROUND || range == NUDGED))
        date_by_range(h, start, implied, identity, record);
    else
        date_by_steps(ctx, h, start, implied, identity, record);
    settle_sum(ctx, h, habit->period ? habit->period : accumulated_over, implied, identity, record);

    /* Without a date it would count as static, and answer for any. */
    if (start != TL_TIMELESS && record->time == TL_TIMELESS)
        identity->problem =
            range >= 0 ? tl_format(ctx, "its time range indicator is %ld, which gives it no one date", range)
                       : "ecCodes cannot tell from its steps when it is valid";
}
