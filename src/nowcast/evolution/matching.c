#include "nowcast/evolution/matching.h"

#include "nowcast/domain.h"
#include "nowcast/evolution/roots.h"

/* A pixel's distribution is taken at every STRIDE-th of so many values of z, and its neighbours take the
 * others. Fewer pixels than the least show no distribution, so they are not matched. */
enum { QUANTILES = 64, STRIDE = 8, LEAST_PIXELS = 64 };
static const double lowest_z = -3.5, highest_z = 5;

/* How many pixels have each root of the table. Only those count that come from within the radar's range. */
typedef struct {
    double forecast[TL_MATCHED_ROOTS], extrapolated[TL_MATCHED_ROOTS];
    size_t pixels;
} histograms;

float tl_matching_step(tl_echo echo)
{
    return tl_roots_of(tl_roots_scale(echo), tl_value_of(echo, INFINITY)) / (TL_MATCHED_ROOTS - 1);
}

static int bin_of(float steps)
{
    return (int)tl_image_clamp(steps + 0.5F, TL_MATCHED_ROOTS);
}

static void count_roots(tl_matched_lead lead, histograms *h)
{
    float z[QUANTILES], per_step = 1 / tl_matching_step(lead.echo);
    double mass[QUANTILES], spacing = (highest_z - lowest_z) / QUANTILES;
    for (int q = 0; q < QUANTILES; q++) {
        double at = lowest_z + (q + 0.5) * spacing;
        z[q] = (float)at;
        mass[q] = STRIDE * spacing * exp(-at * at / 2) / sqrt(2 * M_PI);
    }

    tl_image frame = {.rows = lead.latest.rows, .columns = lead.latest.columns};
    for (size_t i = 0; i < tl_image_size(frame); i++) {
        float carried = lead.latest.values[tl_image_nearest(frame, lead.origins[i])];
        if (!tl_image_contains(frame, lead.origins[i]) || isnan(carried) || isnan(lead.latest.values[i]))
            continue;
        h->extrapolated[bin_of(tl_roots_of(tl_roots_scale(lead.echo), carried) * per_step)]++;
        for (size_t q = h->pixels++ % STRIDE; q < QUANTILES; q += STRIDE)
            h->forecast[bin_of((lead.centre[i] + lead.spread[i] * z[q]) * per_step)] += mass[q];
    }
}

/* For each root of the forecast, finds the extrapolated root that as many pixels exceed. matched: [root]. */
static void match(const histograms *h, int *matched)
{
    int target = TL_MATCHED_ROOTS - 1, rarest = 0;
    double above = 0, reaching_target = h->extrapolated[target];
    for (int root = TL_MATCHED_ROOTS - 1; root > 0; root--) {
        double rank = above + h->forecast[root] / 2;
        while (target > 0 && reaching_target <= rank)
            reaching_target += h->extrapolated[--target];
        matched[root] = target;
        above += h->forecast[root];
        if (rarest == 0 && above >= 0.5)
            rarest = root;
    }

    /* Roots that under half a pixel reaches keep their spacing, so that a member can exceed the latest frame,
     * and guidance can reach any target. */
    for (int root = rarest + 1; root < TL_MATCHED_ROOTS; root++)
        matched[root] = TL_MIN(matched[root - 1] + 1, TL_MATCHED_ROOTS - 1);
}

void tl_matching_table(tl_ctx *ctx, tl_matched_lead lead, double strength, float *table)
{
    tl_scope scope = tl_scope_open(ctx);
    histograms *h = TL_NEW(ctx, histograms, 1);
    int *matched = TL_NEW(ctx, int, TL_MATCHED_ROOTS);
    count_roots(lead, h);
    match(h, matched);

    tl_root_scale scale = tl_roots_scale(lead.echo);
    float step = tl_matching_step(lead.echo), share = h->pixels < LEAST_PIXELS ? 0 : (float)strength;
    for (int root = 0; root < TL_MATCHED_ROOTS; root++)
        table[root] = (1 - share) * tl_roots_value(scale, (float)root * step) +
                      share * tl_roots_value(scale, (float)matched[root] * step);
    tl_scope_close(ctx, scope);
}
