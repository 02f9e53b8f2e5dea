#include "catalog/cf_period.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/text.h"
#include "catalog/wrf.h"
#include "formats/marks.h"
#include "formats/units.h"

#include <math.h>

enum { DAY = 86400 };

/* Whether a name in cell_methods is the variable's time. Iris numbers those of a file: time_0. */
static bool names_time(const tl_cf_axes *axes, const char *name)
{
    for (tl_cf_role r = TL_CF_VALID_TIME; r <= TL_CF_STEP; r++) {
        const tl_array *array = axes->roles[r].array;
        if (array && (tl_equal(name, array->name) || tl_array_axis(array, name) >= 0))
            return true;
    }
    return tl_among(name, "time forecast_period") || tl_after(name, "time_");
}

/* Drops what stands in parentheses, and puts a space after each colon. */
static char *without_comments(tl_ctx *ctx, const char *methods)
{
    char *bare = TL_NEW(ctx, char, 2 * strlen(methods) + 1), *to = bare;
    int depth = 0;
    for (const char *c = methods; *c; c++) {
        if (*c == '(')
            depth++;
        if (depth == 0)
            *to++ = *c;
        if (depth == 0 && *c == ':')
            *to++ = ' ';
        if (*c == ')' && depth > 0)
            depth--;
    }
    return bare;
}

static tl_process process_named(const char *method)
{
    static const char *const names[] = {[TL_SUM] = "sum accumulation",
                                        [TL_MEAN] = "mean average",
                                        [TL_MAXIMUM] = "maximum max",
                                        [TL_MINIMUM] = "minimum min"};
    tl_process process = TL_SUM;
    while (process < TL_OTHER_PROCESS && !tl_among(method, names[process]))
        process++;
    return process;
}

/* Reads a text such as "area: time_0: maximum (interval: 1 hour)". Two different methods over time count as
 * another process. */
static void read_cell_methods(tl_ctx *ctx, const tl_cf_axes *axes, tl_field_identity *identity)
{
    tl_words words = tl_split(ctx, without_comments(ctx, tl_array_text(axes->variable, "cell_methods")), " ");
    bool of_time = false;
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (strchr(word, ':')) {
            of_time |= names_time(axes, tl_format(ctx, "%.*s", (int)strcspn(word, ":"), word));
            continue;
        }

        word = tl_lower(ctx, word);
        if (of_time && !tl_among(word, "point instantaneous instant")) {
            tl_process process = process_named(word);
            identity->process =
                identity->processed && process != identity->process ? TL_OTHER_PROCESS : process;
            identity->processed = true;
        }
        of_time = false;
    }
}

/* cfgrib keeps GRIB's step type as an attribute. */
static void read_step_type(const tl_array *variable, tl_field_identity *identity)
{
    static const char *const step_types[] = {
        [TL_SUM] = "accum", [TL_MEAN] = "avg", [TL_MAXIMUM] = "max", [TL_MINIMUM] = "min"};
    for (tl_process process = TL_SUM; !identity->processed && process < TL_OTHER_PROCESS; process++) {
        if (tl_equal(tl_array_text(variable, "GRIB_stepType"), step_types[process])) {
            identity->processed = true;
            identity->process = process;
        }
    }
}

/* Whether the variable's names or words show an amount that has gathered over time. */
static bool is_amount(tl_ctx *ctx, const tl_array *variable, const char *parameter, const char *units)
{
    const char *standard = tl_array_text(variable, "standard_name");
    const char *words = tl_lower(ctx, tl_format(ctx, "%s %s %s %s", variable->name, standard,
                                                tl_array_text(variable, "long_name"),
                                                tl_array_text(variable, "description")));
    if (tl_is_accumulation(parameter) || strstr(words, "accumulated"))
        return true;

    /* What has fallen, and not its rate or the water that the air holds. */
    bool falls = strstr(words, "precipitation") || strstr(words, "rainfall") || strstr(words, "snowfall") ||
                 tl_among(tl_lower(ctx, variable->name), "precip prcp rain rr pr");
    if (!*units)
        return tl_after(variable->name, "total_precipitation");
    tl_conversion unused;
    return falls && tl_units_convert(ctx, units, "m", "tp", &unused);
}

/* As in WeatherBench's total_precipitation_6hr. 0 if the name gives none. */
static int64_t period_in_name(tl_ctx *ctx, const char *name)
{
    const char *last = strrchr(name, '_');
    int digits = last ? (int)strspn(last + 1, "0123456789") : 0;
    bool hours = digits > 0 && digits <= 3 && tl_among(last + 1 + digits, "h hr");
    return hours ? tl_duration_parse(tl_format(ctx, "%.*sh", digits, last + 1)) : 0;
}

/* Whether a sum without bounds is taken to cover the time between dates. None can be that comes from an
 * archive: ERA5 sums over an hour however far apart the dates are, ERA5-Land since midnight, and most
 * forecasts since their start. That leaves a variable which has ECMWF's short name and no trace of a source,
 * as a user's own script writes it; and the forecasts of tlkit's first release. */
static bool is_between_dates(const tl_store *store, const tl_cf_axes *axes)
{
    const json_t *global = store->attributes;
    if (tl_marks_in_attributes(global))
        return true;

    static const char *const traces[] = {"long_name",   "standard_name", "short_name",
                                         "description", "GRIB_stepType", "GRIB_shortName"};
    for (size_t i = 0; i < TL_COUNT(traces); i++)
        if (*tl_array_text(axes->variable, traces[i]))
            return false;
    return tl_is_accumulation(axes->variable->name) && !axes->roles[TL_CF_REFERENCE_TIME].present &&
           !axes->roles[TL_CF_STEP].present && !tl_wrf_is_output(store, axes->variable) &&
           !strstr(tl_json_string(global, "history", ""), "grib_to_netcdf");
}

/* The period of a sum that has no bounds. */
static int64_t assumed_period(tl_ctx *ctx, const tl_cf_axes *axes, double wrf_start, int64_t of_table,
                              int64_t setting)
{
    int64_t named = period_in_name(ctx, axes->variable->name);
    if (named)
        return named;
    bool has_start = axes->roles[TL_CF_REFERENCE_TIME].present || !isnan(wrf_start);
    return of_table != 0 && (of_table != TL_SINCE_START || has_start) ? of_table : setting;
}

tl_cf_period tl_cf_period_find(tl_ctx *ctx, const tl_store *store, const tl_cf_axes *axes,
                               const tl_habit *habit, int64_t accumulated_over, tl_field_identity *identity)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_array *variable = axes->variable;
    read_cell_methods(ctx, axes, identity);
    read_step_type(variable, identity);
    if (!identity->processed && habit->process)
        identity->process = *habit->process;
    identity->processed |=
        habit->process ||
        is_amount(ctx, variable, habit->parameter ? habit->parameter : identity->parameter, identity->units);

    bool wrf = tl_wrf_is_output(store, variable);
    tl_cf_period period = {.start = wrf ? tl_wrf_start(ctx, store) : NAN};
    if (wrf && tl_wrf_has_buckets(store, variable))
        identity->problem =
            "WRF has moved part of its sum to a count of buckets, which must be added to it first";

    if (identity->processed && identity->process == TL_SUM && !axes->bounds) {
        period.accumulated_over = assumed_period(ctx, axes, period.start, habit->period, accumulated_over);
        identity->unstated = period.accumulated_over == 0 && !is_between_dates(store, axes);
    }

    /* A table may also give the period of a mean or an extreme. */
    if (identity->processed && identity->process != TL_SUM && !axes->bounds && habit->process)
        period.accumulated_over = assumed_period(ctx, axes, period.start, habit->period, 0);

    bool has_start =
        axes->roles[TL_CF_REFERENCE_TIME].present || axes->roles[TL_CF_STEP].present || !isnan(period.start);
    tl_check(ctx, period.accumulated_over != TL_SINCE_START || has_start,
             "it does not say when the forecast of %s starts; add a variable forecast_reference_time",
             variable->name);
    tl_scope_close(ctx, scope);
    return period;
}

/* 0 for a duration that is unknown, negative or too long. */
static int32_t seconds(double duration)
{
    return duration > 0 && duration < INT32_MAX ? (int32_t)lround(duration) : 0;
}

bool tl_cf_period_date(const tl_cf_axes *axes, tl_cf_period period, const tl_field_identity *identity,
                       const size_t *index, tl_field_record *record)
{
    const double latest_date = 5e10; /* seconds from 1970, either way */
    double step = tl_cf_axes_value(&axes->roles[TL_CF_STEP], index, 0);
    double start = tl_cf_axes_value(&axes->roles[TL_CF_REFERENCE_TIME], index, NAN);
    double time = tl_cf_axes_value(&axes->roles[TL_CF_VALID_TIME], index, start + step);
    record->time = TL_TIMELESS;
    if (!(fabs(time) < latest_date))
        return !axes->roles[TL_CF_VALID_TIME].present && !axes->roles[TL_CF_REFERENCE_TIME].present;

    if (isnan(start) && axes->roles[TL_CF_STEP].present)
        start = time - step;
    else if (isnan(start))
        start = period.start;

    /* Months differ in length, and are no period to add or subtract. */
    if (axes->bounds && identity->processed) {
        const double *ends = axes->bounds + 2 * tl_cf_axes_position(&axes->roles[TL_CF_VALID_TIME], index);
        double length = fabs(ends[1] - ends[0]);
        record->span = length < 28 * DAY ? seconds(length) : 0;
        time = record->span > 0 ? fmax(ends[0], ends[1]) : time;
    }

    record->time = llround(time);
    record->lead = seconds(time - start);
    if (period.accumulated_over != 0)
        record->span = tl_series_assumed_span(period.accumulated_over, record);
    return true;
}
