/* When a CF field is valid, and the period that it covers. Declared in cf.h. */
#include "base/date.h"
#include "base/lists.h"
#include "base/text.h"
#include "catalog/cf.h"
#include "catalog/wrf.h"
#include "formats/marks.h"

#include <math.h>

enum { DAY = 86400 };

/* Whether a name in cell_methods is the present variable's time. Iris numbers those of a file: time_0. */
static bool names_time(const scanner *s, const char *name)
{
    for (role r = VALID; r <= STEP; r++) {
        const tl_array *array = s->roles[r].array;
        if (array && (tl_equal(name, array->name) || tl_array_axis(array, name) >= 0))
            return true;
    }
    return tl_among(name, "time forecast_period") || tl_after(name, "time_");
}

static char *without_comments(tl_ctx *ctx, const char *methods)
{
    char *bare = TL_NEW(ctx, char, 2 * strlen(methods) + 1), *to = bare;
    int depth = 0;
    for (const char *c = methods; *c; c++) {
        depth += *c == '(';
        if (depth == 0)
            *to++ = *c;
        if (depth == 0 && *c == ':')
            *to++ = ' ';
        depth -= *c == ')' && depth > 0;
    }
    return bare;
}

/* Of a text such as "area: time_0: maximum (interval: 1 hour)". Two different methods make another process.
 */
static void read_cell_methods(tl_ctx *ctx, const scanner *s, tl_identity *q)
{
    static const char *const methods[] = {"sum accumulation", "mean average", "maximum max", "minimum min"};
    tl_words words = tl_split(ctx, without_comments(ctx, tl_array_text(s->variable, "cell_methods")), " ");
    bool of_time = false;
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (strchr(word, ':')) {
            of_time |= names_time(s, tl_format(ctx, "%.*s", (int)strcspn(word, ":"), word));
            continue;
        }

        word = tl_lower(ctx, word);
        if (of_time && !tl_among(word, "point instantaneous instant")) {
            tl_process process = TL_SUM;
            while (process < TL_OTHER_PROCESS && !tl_among(word, methods[process]))
                process++;
            q->process = q->processed && process != q->process ? TL_OTHER_PROCESS : process;
            q->processed = true;
        }
        of_time = false;
    }
}

static void read_step_type(const scanner *s, tl_identity *q)
{
    static const char *const step_types[] = {"accum", "avg", "max", "min"};
    for (tl_process p = TL_SUM; !q->processed && p < TL_OTHER_PROCESS; p++) {
        q->processed = tl_equal(tl_array_text(s->variable, "GRIB_stepType"), step_types[p]);
        q->process = q->processed ? p : TL_SUM;
    }
}

static bool ends_in_acc(const tl_array *array)
{
    const char *last = strrchr(array->name, '_');
    return last && tl_equal(last, "_acc");
}

/* Whether the variable's names or words show an amount that has gathered over time. */
static bool is_amount(tl_ctx *ctx, const scanner *s, const tl_identity *q)
{
    const tl_array *variable = s->variable;
    const char *standard = tl_array_text(variable, "standard_name");
    const char *words = tl_lower(ctx, tl_format(ctx, "%s %s %s %s", variable->name, standard,
                                                tl_array_text(variable, "long_name"),
                                                tl_array_text(variable, "description")));
    if (tl_is_accumulation(q->parameter) || ends_in_acc(variable) || tl_after(standard, "integral_of_") ||
        tl_after(variable->name, "integral_of_") || strstr(words, "accumulated") ||
        (tl_is_wrf(s->store, variable) && tl_wrf_is_running_sum(variable)))
        return true;

    /* What has fallen, and not its rate or the water that the air holds. */
    bool falls = strstr(words, "precipitation") || strstr(words, "rainfall") || strstr(words, "snowfall") ||
                 tl_among(tl_lower(ctx, variable->name), "precip prcp rain rr pr");
    tl_conversion unused;
    return falls && (*q->units ? tl_units_convert(ctx, q->units, "m", "tp", &unused)
                               : tl_after(variable->name, "total_precipitation") != NULL);
}

/* As in WeatherBench's total_precipitation_6hr. 0 if the name gives none. */
static int64_t period_in_name(tl_ctx *ctx, const char *name)
{
    const char *last = strrchr(name, '_');
    int digits = last ? (int)strspn(last + 1, "0123456789") : 0;
    bool hours = digits > 0 && digits <= 3 && tl_among(last + 1 + digits, "h hr");
    return hours ? tl_duration_parse(tl_format(ctx, "%.*sh", digits, last + 1)) : 0;
}

/* MET Norway's forecasts end the names of running sums in _acc, and their integrals run from the start too.
 * Its analyses have integrals over an hour, and no such names. */
static bool runs_from_start(const scanner *s)
{
    if (!isnan(s->start))
        return tl_wrf_is_running_sum(s->variable);

    bool running = ends_in_acc(s->variable), integral = tl_after(s->variable->name, "integral_of_");
    for (size_t i = 0; integral && i < s->store->count; i++)
        running |= ends_in_acc(&s->store->arrays[i]);
    return running && s->roles[REFERENCE].present;
}

/* Whether a sum without bounds is taken to cover the time between dates. None can be that comes from an
 * archive: ERA5 sums over an hour however far apart the dates are, ERA5-Land since midnight, and most
 * forecasts since their start. That leaves a variable which has ECMWF's short name and no trace of a source,
 * as a user's own script writes it; and the forecasts of tlkit's first release. */
static bool is_between_dates(const scanner *s)
{
    const json_t *global = s->store->attributes;
    if (tl_marks_in_attributes(global))
        return true;

    static const char *const traces[] = {"long_name",   "standard_name", "short_name",
                                         "description", "GRIB_stepType", "GRIB_shortName"};
    for (size_t i = 0; i < TL_COUNT(traces); i++)
        if (*tl_array_text(s->variable, traces[i]))
            return false;
    return tl_is_accumulation(s->variable->name) && !s->roles[REFERENCE].present && !s->roles[STEP].present &&
           !tl_is_wrf(s->store, s->variable) &&
           !strstr(tl_json_string(global, "history", ""), "grib_to_netcdf");
}

void tl_cf_find_period(tl_ctx *ctx, scanner *s, tl_identity *identity)
{
    tl_scope scope = tl_scope_open(ctx);
    read_cell_methods(ctx, s, identity);
    read_step_type(s, identity);
    identity->processed |= is_amount(ctx, s, identity);

    bool wrf = tl_is_wrf(s->store, s->variable);
    s->start = wrf ? tl_wrf_start(ctx, s->store) : NAN;
    if (wrf && tl_wrf_has_buckets(s->store, s->variable))
        identity->problem =
            "WRF has moved part of its sum to a count of buckets, which must be added to it first";

    s->period = 0;
    if (identity->processed && identity->process == TL_SUM && !s->bounds) {
        int64_t named = period_in_name(ctx, s->variable->name);
        s->period = named ? named : runs_from_start(s) ? TL_SINCE_START : s->catalog->accumulated_over;
        identity->unstated = s->period == 0 && !is_between_dates(s);
    }

    bool has_start = s->roles[REFERENCE].present || s->roles[STEP].present || !isnan(s->start);
    tl_check(ctx, s->period != TL_SINCE_START || has_start,
             "it does not say when the forecast of %s starts; add a variable forecast_reference_time",
             s->variable->name);
    tl_scope_close(ctx, scope);
}

static int32_t seconds(double duration)
{
    return duration > 0 && duration < INT32_MAX ? (int32_t)lround(duration) : 0;
}

bool tl_cf_date(const scanner *s, const tl_identity *identity, const size_t *index, tl_listing *record)
{
    double step = value_at(&s->roles[STEP], index, 0), start = value_at(&s->roles[REFERENCE], index, NAN),
           time = value_at(&s->roles[VALID], index, start + step);
    record->time = TL_TIMELESS;
    if (!(fabs(time) < 5e10))
        return !s->roles[VALID].present && !s->roles[REFERENCE].present;

    if (isnan(start) && s->roles[STEP].present)
        start = time - step;
    else if (isnan(start))
        start = s->start;

    /* Months differ in length, and are no period to add or subtract. */
    if (s->bounds && identity->processed) {
        const double *ends = s->bounds + 2 * position(&s->roles[VALID], index);
        double length = fabs(ends[1] - ends[0]);
        record->span = length < 28 * DAY ? seconds(length) : 0;
        time = record->span > 0 ? fmax(ends[0], ends[1]) : time;
    }

    record->time = llround(time);
    record->lead = seconds(time - start);
    if (s->period != 0)
        record->span = tl_assumed_span(s->period, record);
    return true;
}
