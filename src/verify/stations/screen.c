#include "verify/stations/screen.h"

#include "base/quantile.h"
#include "verify/stations/spool.h"

typedef struct {
    double values, sizes, squares; /* sums */
} moments;

typedef struct {
    const tl_stations *stations;
    tl_station_quantity *quantity;
    double gross; /* the parameter's, in the variable's units; 0 if no report is dropped */

    double count;               /* of the reports that have a forecast */
    moments reported, forecast; /* of those, and of one forecast of each */
} screening;

static void add_value(moments *sums, double value)
{
    sums->values += value;
    sums->sizes += fabs(value);
    sums->squares += value * value;
}

/* Returns [site]: how far each report is from the nearest forecast, or NaN if a model has none. */
static float *find_departures(tl_ctx *ctx, screening *s, tl_station_pair pair, const float *reports)
{
    size_t sites = s->stations->sites->count;
    const tl_systems *systems = &s->stations->accumulator->systems;
    float *departures = TL_NEW(ctx, float, sites);
    const float *any = NULL;
    for (int m = 0; m < systems->n_models; m++) {
        const float *values = tl_station_spool_forecast(ctx, s->stations, s->quantity, m, pair);
        for (int member = 0; values && member < systems->items[m].members; member++, values += sites) {
            for (size_t i = 0; i < sites; i++) {
                float own = fabsf(values[i] - reports[i]);
                departures[i] = !any || isnan(own) || own < departures[i] ? own : departures[i];
            }
            any = any ? any : values;
        }
    }

    for (size_t i = 0; i < sites; i++) {
        departures[i] = any ? departures[i] : NAN;
        if (!any || isnan(departures[i]))
            continue;
        s->count++;
        add_value(&s->reported, reports[i]);
        add_value(&s->forecast, any[i]);
    }
    return departures;
}

/* Where all forecasts are poor, a large departure is no sign of a bad report. */
static double limit_of(tl_ctx *ctx, const screening *s, const float *departures)
{
    enum { TIMES_THE_MEDIAN = 10, FEWEST = 3 };
    size_t count = 0;
    float *known = TL_NEW(ctx, float, s->stations->sites->count);
    for (size_t i = 0; i < s->stations->sites->count; i++)
        if (!isnan(departures[i]))
            known[count++] = departures[i];
    return count < FEWEST ? s->gross : fmax(s->gross, TIMES_THE_MEDIAN * tl_median(known, count));
}

static void screen_time(tl_ctx *ctx, screening *s, const tl_station_pair *pair, const tl_station_pair *end)
{
    const tl_stations *stations = s->stations;
    size_t sites = stations->sites->count;
    tl_report_query query = {.variable = stations->observed.reported[s->quantity->variable],
                             .time = pair->valid,
                             .period = s->quantity->period};
    float *unchecked = TL_NEW(ctx, float, sites);
    tl_reports_get(stations->observed.reports, query, unchecked, &(tl_report_faults){0});

    bool *is_rejected = TL_NEW(ctx, bool, sites), goes_on = true;
    for (; goes_on && pair < end; pair++) {
        tl_scope scope = tl_scope_open(ctx);
        const float *departures = find_departures(ctx, s, *pair, unchecked);
        double limit = s->gross > 0 ? limit_of(ctx, s, departures) : INFINITY;
        goes_on = false;
        for (size_t i = 0; i < sites; i++) {
            is_rejected[i] |= departures[i] > limit;
            s->quantity->far_off += departures[i] > limit;
            unchecked[i] = isnan(departures[i]) ? unchecked[i] : NAN;
            goes_on |= !isnan(unchecked[i]) && stations->models[0].sampler.cells[i].count > 0;
        }
        tl_scope_close(ctx, scope);
    }
    if (memchr(is_rejected, true, sites))
        tl_reports_reject(stations->observed.reports, query, is_rejected);
}

/* Fahrenheit that is taken for Celsius is too warm by 32 + 0.8 times the true degrees, and varies 1.8 times
 * as much. A poor model's bias does only the first. */
static bool look_like_fahrenheit(const screening *s)
{
    double excess = (s->reported.values - s->forecast.values) / s->count;
    double reported_variance = s->reported.squares - pow(s->reported.values, 2) / s->count;
    double forecast_variance = s->forecast.squares - pow(s->forecast.values, 2) / s->count;
    return excess > 20 || (excess > 10 && reported_variance > 2 * forecast_variance);
}

/* What the units of the reports may be instead, or NULL if the forecasts bear the guess out. */
static const char *other_units(const screening *s, const tl_station_parameter *parameter)
{
    enum { FEWEST = 10 };
    double ratio = s->reported.sizes / s->forecast.sizes;
    if (s->count < FEWEST)
        return NULL;
    if (!parameter)
        return ratio > 3 || ratio < 1.0 / 3 ? "other units than the model's" : NULL;
    if (tl_equal(parameter->units, "K"))
        return look_like_fahrenheit(s) ? "degrees Fahrenheit" : NULL;
    if (tl_equal(parameter->name, "tp"))
        return ratio < 1.0 / 15 ? "inches" : NULL;
    if (tl_equal(parameter->units, "m s-1"))
        return ratio > 1.5 ? "knots or km/h" : NULL;
    return ratio < 0.1 ? "other units than ECMWF's" : NULL;
}

void tl_station_screen(tl_ctx *ctx, const tl_stations *stations, tl_station_quantity *quantity)
{
    const tl_variable *variable = stations->observed.reported[quantity->variable];
    if (!variable)
        return;
    const tl_station_parameter *parameter = tl_station_parameter_named(variable->name);
    screening s = {.stations = stations, .quantity = quantity};
    tl_conversion to_variable;
    if (parameter && !parameter->has_period &&
        tl_units_convert(ctx, parameter->units, variable->meaning.units, variable->name, &to_variable))
        s.gross = parameter->gross * to_variable.scale;
    bool has_guessed_units = tl_reports_about(stations->observed.reports, variable)->has_guessed_units;
    if (s.gross == 0 && !has_guessed_units)
        return;

    for (const tl_station_pair *pair = stations->pairs;
         tl_ok(ctx) && pair < stations->pairs + stations->n_pairs;) {
        const tl_station_pair *end = tl_stations_end_of_time(stations, pair);
        tl_scope scope = tl_scope_open(ctx);
        screen_time(ctx, &s, pair, end);
        tl_scope_close(ctx, scope);
        pair = end;
    }

    const char *suspected = has_guessed_units ? other_units(&s, parameter) : NULL;
    tl_check(
        ctx, !suspected,
        "the units of the reports of %s are not stated, and beside the forecasts they look like %s; state "
        "them in brackets after the heading, in the file or with --columns",
        variable->name, suspected);
}
