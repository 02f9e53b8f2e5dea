#include "checks/agreement.h"

#include "base/quantile.h"
#include "base/text.h"
#include "checks/scale.h"
#include "checks/timing.h"
#include "checks/winds.h"

/* One variable of the region against the same of the globe, at all sites and dates. */
typedef struct {
    const tl_collocation *collocation;
    int index; /* of the variable */
    tl_mapped_variable regional;
    tl_plausible plausible;
    tl_moments moments;
    double rms[TL_PARTS];
    double correlation, cosine;
    size_t n_active; /* the entries at which both values are well away from zero */
    bool ample;      /* there are enough sites and dates for local weather to even out */
} comparison;

static size_t count_active(const comparison *c)
{
    const float *regional = tl_collocation_values(c->collocation, TL_REGION, c->index);
    const float *global = tl_collocation_values(c->collocation, TL_GLOBE, c->index);
    size_t count = 0;
    for (size_t i = 0; i < c->collocation->n_dates * c->collocation->n_sites; i++)
        count += fabsf(regional[i]) > 0.1 * c->rms[TL_REGION] && fabsf(global[i]) > 0.1 * c->rms[TL_GLOBE];
    return count;
}

static bool is_ample(const comparison *c)
{
    size_t sites = c->collocation->n_sites, dates = c->collocation->n_dates;
    bool is_static = tl_mapped_field(c->regional)->typical.steady || tl_is_static(c->regional.variable->name);
    if (is_static)
        return sites >= 8;
    return sites >= 4 && dates >= 6 && sites * dates >= 48;
}

static comparison compare(tl_ctx *ctx, const tl_collocation *collocation, int v, tl_variable_map_rules rules)
{
    const tl_dataset_pair *pair = collocation->pair;
    const tl_variable *variable = &pair->variables->items[v];
    comparison c = {.collocation = collocation,
                    .index = v,
                    .regional = {.dataset = tl_dataset_pair_part(pair, TL_REGION),
                                 .variable = variable,
                                 .map = &pair->maps[TL_REGION][v],
                                 .rules = rules},
                    .plausible = tl_plausible_for(ctx, variable),
                    .moments = tl_collocation_moments(collocation, v)};

    for (int part = 0; part < TL_PARTS; part++)
        c.rms[part] = hypot(c.moments.of[part].mean, c.moments.of[part].stdev);
    c.correlation = tl_moments_correlation(c.moments);
    c.cosine = tl_moments_cosine(c.moments);
    c.n_active = count_active(&c);
    c.ample = is_ample(&c);
    return c;
}

/* The start of a message. */
static const char *facts_of(tl_ctx *ctx, const comparison *c)
{
    const tl_statistics *of = c->moments.of;
    return tl_format(ctx,
                     "%s has %s with mean %.5g and deviation %.3g, where %s has %.5g and %.3g at the same "
                     "places and dates",
                     c->regional.dataset->path, c->regional.variable->name, of[TL_REGION].mean,
                     of[TL_REGION].stdev, c->regional.rules.globe->path, of[TL_GLOBE].mean,
                     of[TL_GLOBE].stdev);
}

/* Values near nothing, as the orography of a lowland or the rain of a dry week, may differ by any factor. */
static bool is_negligible(const comparison *c)
{
    return fmax(c->rms[TL_REGION], c->rms[TL_GLOBE]) < 0.02 * c->regional.variable->stdev;
}

/* A fine grid has ridges that bring rain where the coarse one has none, but hardly the reverse. */
static double intermittent_tolerance(const comparison *c, double ratio)
{
    if (c->n_active < 10)
        return 100;
    if (c->correlation > 0.85 && c->ample)
        return 1.7;
    if (ratio > 1)
        return c->correlation > 0.75 && c->ample ? 4.5 : 100;
    return c->ample ? c->plausible.factor : 2 * c->plausible.factor;
}

/* The factor by which the sizes may differ, where the region's is `ratio` times the globe's. With good
 * evidence it is the factor that is plausible for the variable. */
static double scale_tolerance(const comparison *c, double ratio)
{
    if (c->plausible.behaviour == TL_INTERMITTENT)
        return intermittent_tolerance(c, ratio);

    bool same_pattern = c->correlation > 0.95 && c->collocation->n_sites >= 6;
    if (c->ample || same_pattern)
        return c->plausible.factor;
    return fmax(2 * c->plausible.factor, 4);
}

static void check_scale(tl_ctx *ctx, const comparison *c)
{
    if (is_negligible(c) || c->rms[TL_REGION] == 0 || c->rms[TL_GLOBE] == 0)
        return;

    /* The mean of an amount, such as rain, is the same on any grid. */
    const tl_statistics *of = c->moments.of;
    bool is_amount = c->plausible.behaviour == TL_INTERMITTENT && of[TL_REGION].mean * of[TL_GLOBE].mean > 0;
    double ratio = is_amount ? of[TL_REGION].mean / of[TL_GLOBE].mean : c->rms[TL_REGION] / c->rms[TL_GLOBE];
    double factor = fmax(ratio, 1 / ratio), tolerance = scale_tolerance(c, ratio);

    /* Other values vary more on the finer grid, and the part that the two do not share says nothing of the
     * scale. */
    bool shared_part_differs = factor * fabs(c->cosine) > sqrt(tolerance);
    bool wrong = factor > tolerance && (is_amount || factor > 100 || shared_part_differs);
    if (!wrong)
        return;

    tl_statistics expected = of[TL_GLOBE];
    if (is_amount)
        expected.stdev = of[TL_REGION].stdev / ratio;
    tl_fail(ctx, "%s: %s", facts_of(ctx, c), tl_scale_explain(ctx, c->regional, of[TL_REGION], expected));
}

static void check_sign(tl_ctx *ctx, const comparison *c)
{
    if (c->collocation->n_sites < 4 || c->moments.count < 32 || is_negligible(c))
        return;
    const tl_variable *variable = c->regional.variable;
    const tl_field *field = tl_mapped_field(c->regional);
    const char *region = c->regional.dataset->path, *globe = c->regional.rules.globe->path;

    /* On one calm day, two analyses of a small region may have opposite winds. */
    bool calm = c->rms[TL_GLOBE] < 0.3 * variable->stdev;
    bool opposed = c->ample ? c->cosine < -0.5 : c->cosine < -0.8 && !calm;
    if (opposed && c->correlation < 0) {
        tl_fail(ctx,
                "%s has %s with the opposite sign to that of %s at the same places and dates; set %s=x-1, "
                "or, " TL_IF_RIGHT,
                region, variable->name, globe, tl_variable_map_units_key(ctx, c->regional.rules, field));
        return;
    }

    bool is_static_forcing = variable->role == TL_FORCING && field->typical.steady;
    if (is_static_forcing && c->ample && c->correlation < -0.7)
        tl_fail(ctx,
                "%s has %s high where %s has it low, with a correlation of %.2f. It likely has the opposite "
                "meaning, as a mask of the sea has; correct it, or, " TL_IF_RIGHT,
                region, variable->name, globe, c->correlation);
}

static void check_offset(tl_ctx *ctx, const comparison *c)
{
    const tl_variable *variable = c->regional.variable;
    tl_statistics region = c->moments.of[TL_REGION], globe = c->moments.of[TL_GLOBE];
    bool free_to_differ = c->plausible.behaviour == TL_MODEL_DEPENDENT || tl_after(variable->name, "q_");
    bool vary_alike = region.stdev < 2 * globe.stdev && globe.stdev < 2 * region.stdev;
    if (free_to_differ || !vary_alike)
        return;

    /* Where no bias is known for the variable, an offset has to stand out against the model's whole range. */
    double bias = isfinite(c->plausible.bias) ? c->plausible.bias : 3 * variable->stdev;
    double allowed = c->ample ? bias : 3 * bias;
    double offset = region.mean - globe.mean;
    double scatter = sqrt(fmax(pow(region.stdev, 2) + pow(globe.stdev, 2) - 2 * c->moments.covariance, 0));
    if (fabs(offset) > allowed && fabs(offset) >= 2 * scatter)
        tl_fail(ctx,
                "%s: it has an offset of %.3g, and is likely another quantity, another level or a departure "
                "from a reference; correct it, or, " TL_IF_RIGHT,
                facts_of(ctx, c), offset);
}

/* An analysis at the start of a forecast has sums of zero, and a dataset may have been made of those. */
static void check_rain(tl_ctx *ctx, const comparison *c)
{
    const tl_variable *variable = c->regional.variable;
    if (!tl_equal(variable->name, "tp") || !c->ample)
        return;

    bool globe_is_wet = c->moments.of[TL_GLOBE].mean > 0.2 * variable->mean;
    if (globe_is_wet && c->rms[TL_REGION] == 0)
        tl_fail(ctx,
                "%s: it likely holds the sums at the starts of forecasts; give sums over the model's period, "
                "or, " TL_IF_RIGHT,
                facts_of(ctx, c));
}

/* Twice the distance on a typical date, or 0 if any distance is allowed. */
static double usual_distance(const comparison *c)
{
    double model_stdev = c->regional.variable->stdev;
    if (!tl_plausible_varies_everywhere(&c->plausible) || c->collocation->n_sites < 4 || !(model_stdev > 0))
        return 0;

    float distances[TL_MAX_COLLOCATED];
    size_t count = 0;
    for (size_t d = 0; d < c->collocation->n_dates; d++) {
        float distance = tl_collocation_distance(c->collocation, c->index, d);
        if (!isnan(distance))
            distances[count++] = distance;
    }
    if (count >= 5)
        return fmax(2 * tl_median(distances, count), 0.02 * model_stdev);

    /* With too few dates for a median, the closest one counts, and at least the plausible bias. A single date
     * may itself be the damaged one. */
    double closest = count > 1 ? INFINITY : 0;
    for (size_t d = 0; d < count; d++)
        closest = fmin(closest, distances[d]);
    return isfinite(c->plausible.bias) ? fmax(c->plausible.bias, 2 * closest) : 0;
}

/* One fault can look like another, so those with the plainest marks come first. */
static void check_all(tl_ctx *ctx, const tl_collocation *collocation, const comparison *all, size_t count)
{
    tl_winds_check(ctx, collocation);
    for (size_t i = 0; i < count; i++)
        if (!tl_forcing_named(all[i].regional.variable->name))
            check_sign(ctx, &all[i]);
    tl_timing_check(ctx, collocation);

    /* Computed forcings change their signs with the hour and the longitude too, so theirs count only where
     * places and dates are known to be right. */
    bool same_weather = tl_ok(ctx) && tl_timing_has_same_weather(ctx, collocation);
    for (const comparison *c = all; c < all + count; c++) {
        if (same_weather && tl_forcing_named(c->regional.variable->name))
            check_sign(ctx, c);
        check_scale(ctx, c);
        check_offset(ctx, c);
        check_rain(ctx, c);
    }
}

const double *tl_agreement_check(tl_ctx *ctx, const tl_dataset_pair *pair, tl_variable_map_rules rules)
{
    int n_variables = pair->variables->count;
    double *distances = TL_NEW(ctx, double, (size_t)n_variables);
    tl_scope scope = tl_scope_open(ctx);
    const tl_collocation *collocation = tl_collocation_new(ctx, pair);

    comparison *checked = TL_NEW(ctx, comparison, (size_t)n_variables);
    size_t n_checked = 0;
    for (int v = 0; tl_ok(ctx) && v < n_variables; v++) {
        if (pair->maps[TL_REGION][v].field < 0)
            continue;
        comparison c = compare(ctx, collocation, v, rules);
        distances[v] = usual_distance(&c);
        if (c.moments.count > 0 && !tl_scale_is_vouched_for(tl_mapped_field(c.regional)))
            checked[n_checked++] = c;
    }

    check_all(ctx, collocation, checked, n_checked);
    tl_scope_close(ctx, scope);
    return distances;
}

/* Two analyses of one storm differ by much, but by less than half of what makes it a storm. */
static double distance_within_a_storm(const tl_overlap *overlap, tl_agreement_date date)
{
    tl_moments moments = tl_moments_of(date.regional, date.global, overlap->count);
    double climate = date.typical->dates > 0 ? date.typical->mean : date.variable->mean;
    double milder_anomaly = INFINITY;
    for (int part = 0; part < TL_PARTS; part++)
        milder_anomaly = fmin(milder_anomaly, hypot(moments.of[part].mean - climate, moments.of[part].stdev));
    return 0.4 * fmax(milder_anomaly, 0.5 * date.variable->stdev);
}

tl_damage tl_agreement_screen(const tl_overlap *overlap, tl_agreement_date date)
{
    double distance = tl_overlap_distance(overlap, date.regional, date.global);
    if (distance > 4 * date.usual_distance && distance > distance_within_a_storm(overlap, date))
        return (tl_damage){.kind = TL_DISAGREES, .value = distance, .expected = date.usual_distance};
    return (tl_damage){.kind = TL_NO_DAMAGE};
}
