#include "checks/timing.h"

#include "base/date.h"
#include "checks/scale.h"
#include "checks/typical.h"

#include <stdlib.h>

/* Fewer pairs of values than this prove nothing. */
enum { ENOUGH = 40 };
enum { HALF_A_DAY = 43200 };

static const char *name_of(const tl_collocation *collocation, int v)
{
    return collocation->pair->variables->items[v].name;
}

static const char *path_of(const tl_collocation *collocation, int part)
{
    return tl_dataset_pair_part(collocation->pair, part)->path;
}

/* Whether the variable follows from place and time, as the sun's forcings do, and so is no weather. */
static bool is_computed(const tl_collocation *collocation, int v)
{
    return tl_forcing_named(name_of(collocation, v)) != NULL;
}

/* Whether two right datasets agree on the variable in detail. */
static bool is_precise(const tl_collocation *collocation, int v)
{
    return collocation->pair->regional_limits[v].plausible.behaviour == TL_SYNOPTIC ||
           is_computed(collocation, v);
}

/* Returns [date, site]: the values less their mean at each site, which leaves the weather without the
 * terrain.
 */
static float *anomalies_of(tl_ctx *ctx, const tl_collocation *collocation, int part, int v)
{
    const float *values = tl_collocation_values(collocation, part, v);
    const float *others = tl_collocation_values(collocation, part == TL_REGION ? TL_GLOBE : TL_REGION, v);
    size_t n_sites = collocation->n_sites, size = collocation->n_dates * n_sites;
    float *anomalies = TL_NEW(ctx, float, size);

    for (size_t site = 0; site < n_sites; site++) {
        double sum = 0, count = 0;
        for (size_t i = site; i < size; i += n_sites) {
            if (isfinite(values[i]) && isfinite(others[i])) {
                sum += values[i];
                count++;
            }
        }
        for (size_t i = site; i < size; i += n_sites)
            anomalies[i] = count >= 4 ? (float)(values[i] - sum / count) : NAN;
    }
    return anomalies;
}

/* Between region and globe. It is NaN without enough anomalies, or if they are only rounding. */
static double anomaly_correlation(tl_ctx *ctx, const tl_collocation *collocation, int v)
{
    tl_scope scope = tl_scope_open(ctx);
    const float *regional = anomalies_of(ctx, collocation, TL_REGION, v);
    const float *global = anomalies_of(ctx, collocation, TL_GLOBE, v);
    tl_moments moments = tl_moments_of(regional, global, collocation->n_dates * collocation->n_sites);
    tl_scope_close(ctx, scope);

    double rounding = 0.01 * fmax(collocation->pair->variables->items[v].stdev, 0);
    bool both_vary = moments.of[TL_REGION].stdev > rounding && moments.of[TL_GLOBE].stdev > rounding;
    return moments.count >= ENOUGH && both_vary ? tl_moments_correlation(moments) : NAN;
}

bool tl_timing_has_same_weather(tl_ctx *ctx, const tl_collocation *collocation)
{
    int alike = 0, unlike = 0;
    for (int v = 0; v < collocation->pair->variables->count; v++) {
        if (is_computed(collocation, v))
            continue;
        /* A correlation of NaN counts on neither side. */
        double correlation = anomaly_correlation(ctx, collocation, v);
        alike += correlation > 0.7;
        unlike += correlation <= 0.7;
    }
    return alike > 0 && alike >= unlike;
}

/* `seconds` is how much later the globe has the region's weather. */
static void refuse_shift(tl_ctx *ctx, const tl_collocation *collocation, int v, double seconds)
{
    const char *cause = "in local time, or those of a forecast's start, and not the valid times in UTC";
    if (collocation->pair->maps[TL_REGION][v].period > 0 && seconds > 0)
        cause = "the starts of the periods, and not their ends";

    double whole_hours = fmax(round(fabs(seconds) / 3600), 1);
    tl_fail(ctx,
            "%s is shifted in time: it has the %s that %s has about %s %s. Its dates are likely %s; correct "
            "them, or, " TL_IF_RIGHT,
            path_of(collocation, TL_REGION), name_of(collocation, v), path_of(collocation, TL_GLOBE),
            tl_duration_label(whole_hours * 3600).text, seconds > 0 ? "later" : "earlier", cause);
}

/* Shifts by whole steps */

typedef struct {
    const tl_collocation *collocation;
    const double *correlations; /* [variable], of the anomalies without a lag */
    bool same_weather;          /* without a lag */
} unshifted;

typedef struct {
    int steps, variable;
    double merit;
} lag;

/* How many steps to either side are worth reading: many if the two match badly, and none if they match well.
 */
static int steps_to_search(const unshifted *now)
{
    const tl_collocation *collocation = now->collocation;
    double best_weather = NAN;
    bool precise_one_is_off = false, any_is_far_off = false;
    for (int v = 0; v < collocation->pair->variables->count; v++) {
        if (!is_computed(collocation, v))
            best_weather = fmax(best_weather, now->correlations[v]);
        precise_one_is_off |= is_precise(collocation, v) && now->correlations[v] < 0.9;
        any_is_far_off |= now->correlations[v] < 0.6;
    }

    if (precise_one_is_off || best_weather < 0.7) {
        const tl_dataset *globe = tl_dataset_pair_part(collocation->pair, TL_GLOBE);
        double values = (double)(collocation->n_dates * globe->n_fields * globe->n_points);
        return (int)tl_typical_sample_size(values / 2, 4, 40);
    }
    return any_is_far_off || best_weather < 0.95 ? 1 : 0;
}

static bool is_far_better(double lagged, double unlagged, size_t n_sites)
{
    /* With few sites, some lag matches well by chance. */
    bool good = lagged > (n_sites >= 8 ? 0.55 : 0.98);
    bool better = lagged > unlagged + 0.02 && 1 - lagged < 0.55 * (1 - unlagged);
    return good && better && (lagged > 0.9 || lagged > unlagged + 0.3);
}

/* Replaces the best lag so far if a variable matches far better at this one. */
static void try_lag(tl_ctx *ctx, const unshifted *now, int steps, lag *best)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_collocation *lagged = tl_collocation_lagged(ctx, now->collocation, steps);

    /* The sun matches at some lag at any longitude, so it counts only beside weather that matches. */
    bool sun_counts = llabs(steps * lagged->pair->timestep) <= HALF_A_DAY &&
                      (now->same_weather || tl_timing_has_same_weather(ctx, lagged));
    for (int v = 0; v < lagged->pair->variables->count; v++) {
        bool of_the_sun = is_computed(lagged, v);
        if (of_the_sun && !sun_counts)
            continue;

        /* The sun is back after a day, so only weather can outbid a nearer lag. */
        double correlation = anomaly_correlation(ctx, lagged, v);
        double merit = of_the_sun ? correlation - 0.5 : correlation;
        if (is_far_better(correlation, now->correlations[v], lagged->n_sites) && merit > best->merit + 0.01)
            *best = (lag){.steps = steps, .variable = v, .merit = merit};
    }
    tl_scope_close(ctx, scope);
}

static void check_whole_steps(tl_ctx *ctx, const unshifted *now)
{
    lag best = {0};
    int farthest = steps_to_search(now);
    for (int steps = 1; steps <= farthest; steps++) {
        try_lag(ctx, now, steps, &best);
        try_lag(ctx, now, -steps, &best);
    }

    int64_t seconds = best.steps * now->collocation->pair->timestep;
    if (best.steps != 0)
        refuse_shift(ctx, now->collocation, best.variable, (double)seconds);
}

/* Shifts by less than a step */

typedef struct {
    double steps;     /* by which the globe has the region's weather later */
    double explained; /* the share of the variance of their difference that this accounts for */
} shift;

/* To first order, a shift adds the rate of change to the values, so this regresses the difference on that
 * rate. The rate is a centred difference, since a one-sided one is also correlated with what mere smoothing
 * removes.
 */
static shift fit_small_shift(tl_ctx *ctx, const tl_collocation *collocation, int v)
{
    tl_scope scope = tl_scope_open(ctx);
    const float *regional = anomalies_of(ctx, collocation, TL_REGION, v);
    const float *global = anomalies_of(ctx, collocation, TL_GLOBE, v);

    size_t n_sites = collocation->n_sites, count = 0;
    double products = 0, squared_differences = 0, squared_rates = 0;
    for (size_t i = 0; i < collocation->n_dates * n_sites; i++) {
        if (!tl_collocation_is_mid_run(collocation, i / n_sites))
            continue;
        double difference = regional[i] - global[i];
        double rate = (global[i + n_sites] - global[i - n_sites]) / 2;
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
    return (shift){.steps = products / squared_rates,
                   .explained = products * products / (squared_differences * squared_rates)};
}

static void check_small_shift(tl_ctx *ctx, const tl_collocation *collocation, int v)
{
    const double shortest_seconds = 2400;
    shift fit = fit_small_shift(ctx, collocation, v);
    double seconds = fit.steps * (double)collocation->pair->timestep;
    bool ample = collocation->n_sites >= 30 && collocation->n_dates >= 12;
    if (fit.explained > (ample ? 0.25 : 0.5) && fabs(seconds) > shortest_seconds)
        refuse_shift(ctx, collocation, v, seconds);
}

/* Weather that matches at no time */

/* Whether a part's field is much the same one step later, as real pressure is and noise is not. */
static bool persists(tl_ctx *ctx, const tl_collocation *collocation, int part, int v)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t n_sites = collocation->n_sites, size = collocation->n_dates * n_sites;
    const float *anomalies = anomalies_of(ctx, collocation, part, v);
    float *later = TL_NEW(ctx, float, size);
    for (size_t i = 0; i < size; i++)
        later[i] = tl_collocation_is_mid_run(collocation, i / n_sites) ? anomalies[i + n_sites] : NAN;

    double correlation = tl_moments_correlation(tl_moments_of(anomalies, later, size));
    tl_scope_close(ctx, scope);
    return correlation > 0.7;
}

static void refuse_other_weather(tl_ctx *ctx, const tl_collocation *collocation, int v, double correlation)
{
    if (collocation->n_sites >= 8 && persists(ctx, collocation, TL_REGION, v) &&
        persists(ctx, collocation, TL_GLOBE, v))
        tl_fail(ctx,
                "%s has other weather than %s at the same places and dates: their %s has a correlation of "
                "%.2f. Its dates, or its latitudes and longitudes, are likely not those of its values; "
                "correct them, or, " TL_IF_RIGHT,
                path_of(collocation, TL_REGION), path_of(collocation, TL_GLOBE), name_of(collocation, v),
                correlation);
}

static void check_precise_variable(tl_ctx *ctx, const unshifted *now, int v)
{
    const tl_collocation *collocation = now->collocation;
    double correlation = now->correlations[v];
    bool computed = is_computed(collocation, v);
    if (computed && !now->same_weather) {
        if (correlation < 0.5)
            tl_note(ctx, "warning     %s has a %s that does not fit its places and dates",
                    path_of(collocation, TL_REGION), name_of(collocation, v));
        return;
    }

    if (correlation > 0.5 && collocation->n_sites >= 4)
        check_small_shift(ctx, collocation, v);
    else if (correlation < 0.5 && !computed)
        refuse_other_weather(ctx, collocation, v, correlation);
}

void tl_timing_check(tl_ctx *ctx, const tl_collocation *collocation)
{
    if (!tl_ok(ctx))
        return;

    const tl_dataset_pair *pair = collocation->pair;
    double *correlations = TL_NEW(ctx, double, (size_t)pair->variables->count);
    for (int v = 0; v < pair->variables->count; v++)
        correlations[v] =
            pair->maps[TL_REGION][v].field >= 0 ? anomaly_correlation(ctx, collocation, v) : NAN;
    unshifted now = {.collocation = collocation,
                     .correlations = correlations,
                     .same_weather = tl_timing_has_same_weather(ctx, collocation)};

    check_whole_steps(ctx, &now);
    for (int v = 0; tl_ok(ctx) && v < pair->variables->count; v++)
        if (is_precise(collocation, v))
            check_precise_variable(ctx, &now, v);
}
