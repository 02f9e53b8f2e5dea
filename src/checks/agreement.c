#include "checks/agreement.h"

#include "base/quantile.h"
#include "base/text.h"
#include "checks/scale.h"
#include "checks/timing.h"
#include "checks/winds.h"

/* One variable at all probes and dates. */
typedef struct {
    const tl_pairing *pairing;
    int v;
    tl_suspect suspect;
    tl_plausible nature;
    tl_moments moments;
    double sizes[TL_PARTS]; /* roots of the mean squares */
    double likeness;
    size_t active; /* pairs in which either value is not zero */
    bool ample;    /* there are enough probes and dates for local weather to even out */
} comparison;

static comparison compare(tl_ctx *ctx, const tl_pairing *pairing, int v, tl_variable_map_rules rules)
{
    const tl_source *source = pairing->source;
    const float *regional = tl_paired(pairing, TL_REGION, v), *global = tl_paired(pairing, TL_GLOBE, v);
    size_t size = pairing->n_dates * pairing->n_probes;
    comparison c = {pairing,
                    v,
                    {source->grid->parts[TL_REGION].dataset, &source->variables->items[v],
                     &source->feeds[TL_REGION][v], rules},
                    tl_plausible_for(ctx, &source->variables->items[v]),
                    .moments = tl_moments_of(regional, global, size)};
    const tl_statistics *of = c.moments.of;
    for (int part = 0; part < TL_PARTS; part++)
        c.sizes[part] = hypot(of[part].mean, of[part].stdev);
    c.likeness = tl_likeness(c.moments);
    for (size_t i = 0; i < size; i++)
        c.active +=
            fabsf(regional[i]) > 0.1 * c.sizes[TL_REGION] && fabsf(global[i]) > 0.1 * c.sizes[TL_GLOBE];

    bool of_the_ground = c.suspect.dataset->fields[c.suspect.feed->field].typical.steady ||
                         tl_is_static(c.suspect.variable->name);
    c.ample = of_the_ground ? pairing->n_probes >= 8
                            : pairing->n_probes >= 4 && pairing->n_dates >= 6 && size >= 48;
    return c;
}

static const char *facts_of(tl_ctx *ctx, const comparison *c)
{
    const tl_statistics *of = c->moments.of;
    return tl_format(ctx,
                     "%s has %s with mean %.5g and deviation %.3g, where %s has %.5g and %.3g at the same "
                     "places and dates",
                     c->suspect.dataset->path, c->suspect.variable->name, of[TL_REGION].mean,
                     of[TL_REGION].stdev, c->suspect.rules.globe->path, of[TL_GLOBE].mean,
                     of[TL_GLOBE].stdev);
}

/* Next to nothing, as the orography of a lowland or the rain of a dry week is, may differ by any factor. */
static bool has_signal(const comparison *c)
{
    return !(fmax(c->sizes[TL_REGION], c->sizes[TL_GLOBE]) < 0.02 * c->suspect.variable->stdev);
}

/* The factor by which the sizes may differ. It is the nature's where the evidence is good. */
static double tolerance_of(const comparison *c, bool larger)
{
    double factor = c->nature.factor, correlation = tl_correlation(c->moments);
    bool close = correlation > 0.95 && c->pairing->n_probes >= 6;
    if (c->nature.texture != TL_INTERMITTENT)
        return c->ample || close ? factor : fmax(2 * factor, 4);

    /* A fine grid has ridges that bring rain where the coarse one has none, but hardly the reverse. */
    if (c->active < 10)
        return 100;
    if (correlation > 0.85 && c->ample)
        return 1.7;
    return larger ? (correlation > 0.75 && c->ample ? 4.5 : 100) : c->ample ? factor : 2 * factor;
}

static void check_scale(tl_ctx *ctx, const comparison *c)
{
    const tl_statistics *of = c->moments.of;
    if (!has_signal(c) || c->sizes[TL_REGION] == 0 || c->sizes[TL_GLOBE] == 0)
        return;
    /* Means of amounts are the same on any grid. Other values vary more on the finer one, and the part of
     * either that the other does not share says nothing of the scale. */
    bool amounts = c->nature.texture == TL_INTERMITTENT && of[TL_REGION].mean * of[TL_GLOBE].mean > 0;
    double ratio =
        amounts ? of[TL_REGION].mean / of[TL_GLOBE].mean : c->sizes[TL_REGION] / c->sizes[TL_GLOBE];
    double factor = fmax(ratio, 1 / ratio), tolerance = tolerance_of(c, ratio > 1);
    bool wrong =
        factor > tolerance && (amounts || factor > 100 || factor * fabs(c->likeness) > sqrt(tolerance));
    if (!wrong)
        return;

    tl_statistics expected = of[TL_GLOBE];
    if (amounts)
        expected.stdev = of[TL_REGION].stdev / ratio;
    tl_fail(ctx, "%s: %s", facts_of(ctx, c), tl_explain_scale(ctx, c->suspect, of[TL_REGION], expected));
}

static void check_sign(tl_ctx *ctx, const comparison *c)
{
    /* On one calm day, two small regions may have opposite winds. */
    bool windy = !(c->sizes[TL_GLOBE] < 0.3 * c->suspect.variable->stdev);
    double correlation = tl_correlation(c->moments);
    if (c->pairing->n_probes < 4 || c->moments.count < 32 || !has_signal(c))
        return;
    const tl_field *field = &c->suspect.dataset->fields[c->suspect.feed->field];
    if (c->likeness < (c->ample ? -0.5 : -0.8) && correlation < 0 && (c->ample || windy))
        tl_fail(ctx,
                "%s has %s with the opposite sign to that of %s at the same places and dates; set %s=x-1, "
                "or, " TL_IF_RIGHT,
                c->suspect.dataset->path, c->suspect.variable->name, c->suspect.rules.globe->path,
                tl_units_key(ctx, c->suspect.rules, field));
    else if (correlation < -0.7 && c->ample && c->suspect.variable->role == TL_FORCING &&
             field->typical.steady)
        tl_fail(ctx,
                "%s has %s high where %s has it low, with a correlation of %.2f. It likely has the opposite "
                "meaning, as a "
                "mask of the sea has; correct it, or, " TL_IF_RIGHT,
                c->suspect.dataset->path, c->suspect.variable->name, c->suspect.rules.globe->path,
                correlation);
}

static void check_offset(tl_ctx *ctx, const comparison *c)
{
    const tl_statistics *of = c->moments.of;
    double offset = of[TL_REGION].mean - of[TL_GLOBE].mean,
           scatter = sqrt(
               fmax(pow(of[TL_REGION].stdev, 2) + pow(of[TL_GLOBE].stdev, 2) - 2 * c->moments.covariance, 0));
    /* An offset that is known to no nature has to stand out against the model's whole range. */
    double bias = isfinite(c->nature.bias) ? c->nature.bias : 3 * c->suspect.variable->stdev;
    bool alike = of[TL_REGION].stdev < 2 * of[TL_GLOBE].stdev && of[TL_GLOBE].stdev < 2 * of[TL_REGION].stdev;
    bool free_to_differ = c->nature.texture == TL_MODEL_BOUND || tl_after(c->suspect.variable->name, "q_");
    if (free_to_differ || !alike || !(fabs(offset) > (c->ample ? 1 : 3) * bias) || fabs(offset) < 2 * scatter)
        return;
    tl_fail(ctx,
            "%s: it has an offset of %.3g, and is likely another quantity, another level or a departure from "
            "a reference; "
            "correct it, or, " TL_IF_RIGHT,
            facts_of(ctx, c), offset);
}

/* An analysis at the start of a forecast has sums of zero, and a dataset may have been made of those. */
static void check_rain(tl_ctx *ctx, const comparison *c)
{
    if (tl_equal(c->suspect.variable->name, "tp") && c->ample && c->sizes[TL_REGION] == 0 &&
        c->moments.of[TL_GLOBE].mean > 0.2 * c->suspect.variable->mean)
        tl_fail(ctx,
                "%s: it likely holds the sums at the starts of forecasts; give sums over the model's period, "
                "or, " TL_IF_RIGHT,
                facts_of(ctx, c));
}

/* Twice that of a typical date. Of a few dates the closest counts, or else the bias that the nature allows.
 */
static double usual_distance(const comparison *c)
{
    const tl_pairing *pairing = c->pairing;
    float distances[TL_MAX_PAIRED];
    size_t count = 0;
    for (size_t i = 0; i < pairing->n_dates * pairing->n_probes; i += pairing->n_probes) {
        distances[count] =
            (float)tl_overlap_distance(pairing->source->overlap, tl_paired(pairing, TL_REGION, c->v) + i,
                                       tl_paired(pairing, TL_GLOBE, c->v) + i);
        count += !isnan(distances[count]);
    }
    if (!tl_varies_everywhere(&c->nature) || pairing->n_probes < 4 || !(c->suspect.variable->stdev > 0))
        return 0;
    if (count >= 5)
        return fmax(2 * tl_median(distances, count), 0.02 * c->suspect.variable->stdev);
    double least = count > 1 ? INFINITY : 0;
    for (size_t d = 0; d < count; d++)
        least = fmin(least, distances[d]);
    return isfinite(c->nature.bias) ? fmax(c->nature.bias, 2 * least) : 0;
}

bool tl_disagrees(const tl_source *source, int v, double distance, const float *regional, const float *global)
{
    if (!(distance > 4 * source->distances[v]))
        return false;
    /* Two analyses of one storm differ by much, but by less than half of what makes it a storm. */
    const tl_variable *variable = &source->variables->items[v];
    tl_moments m = tl_moments_of(regional, global, source->overlap->count);
    double mildest = INFINITY;
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_typical *typical = &source->limits[TL_REGION][v].typical;
        mildest = fmin(mildest, hypot(m.of[part].mean - (typical->dates > 0 ? typical->mean : variable->mean),
                                      m.of[part].stdev));
    }
    return distance > 0.4 * fmax(mildest, 0.5 * variable->stdev);
}

const double *tl_check_agreement(tl_ctx *ctx, const tl_source *source, tl_variable_map_rules rules)
{
    int count = source->variables->count;
    double *distances = TL_NEW(ctx, double, (size_t)count);
    tl_scope scope = tl_scope_open(ctx);
    const tl_pairing *pairing = tl_pairing_new(ctx, source);
    comparison *all = TL_NEW(ctx, comparison, (size_t)count), *end = all;
    for (int v = 0; tl_ok(ctx) && v < count; v++) {
        if (source->feeds[TL_REGION][v].field < 0)
            continue;
        *end = compare(ctx, pairing, v, rules);
        distances[v] = usual_distance(end);
        end += end->moments.count > 0 &&
               !tl_is_vouched_for(&end->suspect.dataset->fields[end->suspect.feed->field]);
    }

    /* One fault can look like another, so those with the plainest marks come first. */
    if (tl_ok(ctx))
        tl_check_winds(ctx, pairing);
    for (const comparison *c = all; c < end; c++)
        if (!tl_forcing_named(c->suspect.variable->name))
            check_sign(ctx, c);
    tl_check_timing(ctx, pairing);
    /* The sun's forcings change their signs with the hour and the longitude too. */
    bool same_weather = tl_ok(ctx) && tl_has_same_weather(ctx, pairing);
    for (const comparison *c = all; c < end; c++) {
        if (same_weather && tl_forcing_named(c->suspect.variable->name))
            check_sign(ctx, c);
        check_scale(ctx, c);
        check_offset(ctx, c);
        check_rain(ctx, c);
    }
    tl_scope_close(ctx, scope);
    return distances;
}
