#include "checks/timing.h"

#include "checks/scale.h"

#include <stdlib.h>

/* Fewer pairs of values than this prove nothing. */
enum { ENOUGH = 40 };

/* [date, probe]: the values less their means at each probe, which leaves the weather without the terrain. */
static float *anomalies(tl_ctx *ctx, const tl_pairing *pairing, int part, int v)
{
    const float *values = tl_paired(pairing, part, v), *other = tl_paired(pairing, 1 - part, v);
    size_t size = pairing->n_dates * pairing->n_probes;
    float *apart = TL_NEW(ctx, float, size);
    for (size_t p = 0; p < pairing->n_probes; p++) {
        double sum = 0, count = 0;
        for (size_t i = p; i < size; i += pairing->n_probes) {
            bool both = isfinite(values[i]) && isfinite(other[i]);
            sum += both ? values[i] : 0;
            count += both;
        }
        for (size_t i = p; i < size; i += pairing->n_probes)
            apart[i] = count >= 4 ? (float)(values[i] - sum / count) : NAN;
    }
    return apart;
}

/* The correlation of the anomalies; NaN without enough of them, or if they are only rounding. */
static double match_of(tl_ctx *ctx, const tl_pairing *pairing, int v)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_moments m = tl_moments_of(anomalies(ctx, pairing, TL_REGION, v), anomalies(ctx, pairing, TL_GLOBE, v),
                                 pairing->n_dates * pairing->n_probes);
    tl_scope_close(ctx, scope);
    double least = 0.01 * fmax(pairing->source->variables->items[v].stdev, 0);
    return m.count >= ENOUGH && m.of[TL_REGION].stdev > least && m.of[TL_GLOBE].stdev > least
               ? tl_correlation(m)
               : NAN;
}

bool tl_has_same_weather(tl_ctx *ctx, const tl_pairing *pairing)
{
    const tl_variables *variables = pairing->source->variables;
    int alike = 0, unlike = 0;
    for (int v = 0; v < variables->count; v++) {
        double match = tl_forcing_named(variables->items[v].name) ? NAN : match_of(ctx, pairing, v);
        alike += match > 0.7;
        unlike += match <= 0.7;
    }
    return alike > 0 && alike >= unlike;
}

typedef struct {
    double steps;     /* by which the globe has the region's weather later */
    double explained; /* the share of the variance of their difference that this accounts for */
} shift;

/* To first order, a shift adds the rate of change to the values. That is taken across the date, since a
 * difference to one side is also correlated with what mere smoothing removes. */
static shift small_shift(tl_ctx *ctx, const tl_pairing *pairing, int v)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t n = pairing->n_probes, count = 0;
    const float *regional = anomalies(ctx, pairing, TL_REGION, v),
                *global = anomalies(ctx, pairing, TL_GLOBE, v);
    double products = 0, squared_differences = 0, squared_rates = 0;
    for (size_t i = 0; i < pairing->n_dates * n; i++) {
        double difference = regional[i] - global[i],
               rate = tl_is_mid_run(pairing, i / n) ? (global[i + n] - global[i - n]) / 2 : NAN;
        if (!isfinite(difference + rate))
            continue;
        products += difference * rate;
        squared_differences += difference * difference;
        squared_rates += rate * rate;
        count++;
    }
    tl_scope_close(ctx, scope);

    if (count < ENOUGH || products == 0)
        return (shift){0};
    return (shift){products / squared_rates, products * products / (squared_differences * squared_rates)};
}

/* Whether a part's field is much the same one step later, as real pressure is and noise is not. */
static bool persists(tl_ctx *ctx, const tl_pairing *pairing, int part, int v)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t n = pairing->n_probes;
    float *apart = anomalies(ctx, pairing, part, v), *later = TL_NEW(ctx, float, pairing->n_dates * n);
    for (size_t i = 0; i < pairing->n_dates * n; i++)
        later[i] = tl_is_mid_run(pairing, i / n) ? apart[i + n] : NAN;
    double correlation = tl_correlation(tl_moments_of(apart, later, pairing->n_dates * n));
    tl_scope_close(ctx, scope);
    return correlation > 0.7;
}

static void refuse_shift(tl_ctx *ctx, const tl_pairing *pairing, int v, double seconds)
{
    const tl_source *source = pairing->source;
    bool summed = source->feeds[TL_REGION][v].period > 0;
    tl_fail(ctx,
            "%s is shifted in time: it has the %s that %s has about %s %s. Its dates are likely %s; correct "
            "them, or, " TL_IF_RIGHT,
            source->grid->parts[TL_REGION].dataset->path, source->variables->items[v].name,
            source->grid->parts[TL_GLOBE].dataset->path,
            tl_duration_label(fmax(round(fabs(seconds) / 3600), 1) * 3600).text,
            seconds > 0 ? "later" : "earlier",
            summed && seconds > 0
                ? "the starts of the periods, and not their ends"
                : "in local time, or those of a forecast's start, and not the valid times in UTC");
}

static bool is_precise(const tl_source *source, int v)
{
    return source->limits[TL_REGION][v].nature.texture == TL_SYNOPTIC ||
           tl_forcing_named(source->variables->items[v].name);
}

/* How many steps to either side are worth the reading. */
static int reach_of(const tl_pairing *pairing, const double *matches)
{
    const tl_source *source = pairing->source;
    double best = NAN;
    bool doubtful = false, any = false;
    for (int v = 0; v < source->variables->count; v++) {
        if (!tl_forcing_named(source->variables->items[v].name))
            best = fmax(best, matches[v]);
        doubtful |= is_precise(source, v) && matches[v] < 0.9;
        any |= matches[v] < 0.6;
    }
    const tl_dataset *globe = source->grid->parts[TL_GLOBE].dataset;
    if (doubtful || best < 0.7)
        return (int)tl_sample_size((double)(pairing->n_dates * globe->n_fields * globe->n_points) / 2, 4, 40);
    return any || best < 0.95;
}

/* Looks for a whole number of steps at which a variable matches far better. The sun matches at some lag at
 * any longitude, so it counts only beside weather that matches. */
static void search_lags(tl_ctx *ctx, const tl_pairing *pairing, const double *matches, bool same_weather)
{
    const tl_source *source = pairing->source;
    int reach = reach_of(pairing, matches), best_lag = 0, best_variable = 0;
    double best = 0;
    for (int turn = 2; turn < 2 * reach + 2; turn++) {
        int lag = turn / 2 * (turn % 2 ? -1 : 1);
        tl_scope scope = tl_scope_open(ctx);
        const tl_pairing *lagged = tl_pairing_lagged(ctx, pairing, lag);
        bool within_half_a_day = llabs(lag * source->timestep) <= 43200;
        bool sun_counts = within_half_a_day && (same_weather || tl_has_same_weather(ctx, lagged));
        for (int v = 0; v < source->variables->count; v++) {
            bool of_the_sun = tl_forcing_named(source->variables->items[v].name);
            double match = of_the_sun && !sun_counts ? NAN : match_of(ctx, lagged, v);
            /* With few probes, some lag matches well by chance. */
            bool convincing = match > (pairing->n_probes >= 8 ? 0.55 : 0.98) && match > matches[v] + 0.02 &&
                              1 - match < 0.55 * (1 - matches[v]) &&
                              (match > 0.9 || match > matches[v] + 0.3);
            /* The sun is back after a day, so only weather can outbid a nearer lag. */
            double merit = match - (of_the_sun ? 0.5 : 0);
            if (convincing && merit > best + 0.01) {
                best = merit;
                best_lag = lag;
                best_variable = v;
            }
        }
        tl_scope_close(ctx, scope);
    }
    if (best_lag != 0)
        refuse_shift(ctx, pairing, best_variable, (double)(best_lag * source->timestep));
}

void tl_check_timing(tl_ctx *ctx, const tl_pairing *pairing)
{
    if (!tl_ok(ctx))
        return;
    const tl_source *source = pairing->source;
    double *matches = TL_NEW(ctx, double, (size_t)source->variables->count);
    for (int v = 0; v < source->variables->count; v++)
        matches[v] = source->feeds[TL_REGION][v].field >= 0 ? match_of(ctx, pairing, v) : NAN;
    bool same_weather = tl_has_same_weather(ctx, pairing);
    search_lags(ctx, pairing, matches, same_weather);

    for (int v = 0; tl_ok(ctx) && v < source->variables->count; v++) {
        if (!is_precise(source, v) || isnan(matches[v]))
            continue;
        bool weather = !tl_forcing_named(source->variables->items[v].name);
        if (!weather && !same_weather) {
            if (matches[v] < 0.5)
                tl_note(ctx, "warning     %s has a %s that does not fit its places and dates",
                        source->grid->parts[TL_REGION].dataset->path, source->variables->items[v].name);
            continue;
        }

        shift s = small_shift(ctx, pairing, v);
        double seconds = s.steps * (double)source->timestep;
        bool ample = pairing->n_probes >= 30 && pairing->n_dates >= 12;
        if (s.explained > (ample ? 0.25 : 0.5) && fabs(seconds) > 2400 && matches[v] > 0.5 &&
            pairing->n_probes >= 4)
            refuse_shift(ctx, pairing, v, seconds);

        if (weather && matches[v] < 0.5 && pairing->n_probes >= 8 && persists(ctx, pairing, TL_REGION, v) &&
            persists(ctx, pairing, TL_GLOBE, v))
            tl_fail(ctx,
                    "%s has other weather than %s at the same places and dates: their %s has a correlation "
                    "of %.2f. Its "
                    "dates, or its latitudes and longitudes, are likely not those of its values; correct "
                    "them, or, " TL_IF_RIGHT,
                    source->grid->parts[TL_REGION].dataset->path, source->grid->parts[TL_GLOBE].dataset->path,
                    source->variables->items[v].name, matches[v]);
    }
}
