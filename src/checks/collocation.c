#include "checks/collocation.h"

#include "base/quantile.h"

#include <string.h>

static void choose_times(tl_ctx *ctx, tl_pairing *pairing)
{
    const tl_source *source = pairing->source;
    const tl_dataset *globe = source->grid->parts[TL_GLOBE].dataset,
                     *region = source->grid->parts[TL_REGION].dataset;
    int64_t *shared = TL_NEW(ctx, int64_t, globe->n_dates);
    size_t n_shared = 0;
    for (size_t d = 0; d < globe->n_dates; d++)
        if (tl_source_has(source, TL_PARTS, globe->dates[d]))
            shared[n_shared++] = globe->dates[d];

    double values = (double)(globe->n_fields * globe->n_points + region->n_fields * region->n_points);
    size_t runs = tl_sample_size(TL_RUN * values, 4, TL_MAX_PAIRED / TL_RUN);
    for (size_t run = 0, next = 0; run < runs; run++) {
        /* Runs do not overlap, and start at several times of day. */
        size_t first = TL_MAX(next, run * n_shared / runs + (n_shared > 8 * runs ? run % 4 : 0));
        for (int i = 0; first < n_shared && i < TL_RUN; i++) {
            int64_t time = shared[first] + i * source->timestep;
            if (!tl_source_has(source, TL_PARTS, time))
                break;
            pairing->times[pairing->n_dates++] = time;
            while (next < n_shared && shared[next] <= time)
                next++;
        }
    }
}

static void blank(const tl_pairing *pairing, int part, int variable, size_t date)
{
    for (size_t p = 0; p < pairing->n_probes; p++)
        tl_paired(pairing, part, variable)[date * pairing->n_probes + p] = NAN;
}

/* True if screening finds it damaged. */
static bool read_date(tl_ctx *ctx, const tl_pairing *pairing, int part, size_t date, int64_t time, void *room)
{
    const tl_source *source = pairing->source;
    int count = source->variables->count;
    tl_reading reading = {.time = time};
    const float *fields =
        tl_source_has(source, part, time) ? tl_source_fetch(ctx, source, part, &reading, room) : NULL;
    bool readable = fields && tl_ok(ctx);
    tl_recover(ctx);

    for (int v = 0; v < count; v++) {
        if (readable)
            tl_overlap_sample(source->overlap, part, &source->feeds[part][v], time, fields,
                              tl_paired(pairing, part, v) + date * pairing->n_probes);
        else
            blank(pairing, part, v, date);
    }
    return reading.damage.flaw != TL_SOUND;
}

/* What is wrong on most dates is no damage, and is left for the comparison to explain. */
static void read_part(tl_ctx *ctx, const tl_pairing *pairing, int part, int64_t lag)
{
    tl_scope scope = tl_scope_open(ctx);
    char *room = TL_NEW(ctx, char, tl_source_room(pairing->source));
    bool damaged[TL_MAX_PAIRED] = {0};
    size_t n_damaged = 0;
    for (size_t d = 0; d < pairing->n_dates; d++) {
        damaged[d] = read_date(ctx, pairing, part, d, pairing->times[d] + lag, room);
        n_damaged += damaged[d];
    }

    for (size_t d = 0; 2 * n_damaged <= pairing->n_dates && d < pairing->n_dates; d++)
        for (int v = 0; damaged[d] && v < pairing->source->variables->count; v++)
            blank(pairing, part, v, d);
    tl_scope_close(ctx, scope);
}

/* A date on which the two differ far more than on the others is damaged in a way that only this shows. */
static void blank_odd_dates(const tl_pairing *pairing, int v)
{
    const tl_source *source = pairing->source;
    float distances[TL_MAX_PAIRED], sorted[TL_MAX_PAIRED];
    size_t count = 0;
    for (size_t d = 0; d < pairing->n_dates; d++) {
        distances[d] = (float)tl_overlap_distance(source->overlap,
                                                  tl_paired(pairing, TL_REGION, v) + d * pairing->n_probes,
                                                  tl_paired(pairing, TL_GLOBE, v) + d * pairing->n_probes);
        if (!isnan(distances[d]))
            sorted[count++] = distances[d];
    }
    if (count < 3 || !tl_varies_everywhere(&source->limits[TL_REGION][v].nature))
        return;

    double usual = tl_median(sorted, count);
    for (size_t d = 0; d < pairing->n_dates; d++)
        if (distances[d] > 8 * usual)
            blank(pairing, TL_REGION, v, d);
}

static float *new_values(tl_ctx *ctx, const tl_pairing *pairing)
{
    return TL_NEW(ctx, float,
                  (size_t)pairing->source->variables->count * pairing->n_dates * pairing->n_probes);
}

const tl_pairing *tl_pairing_new(tl_ctx *ctx, const tl_source *source)
{
    tl_pairing *pairing = TL_NEW(ctx, tl_pairing, 1);
    *pairing = (tl_pairing){source, .n_probes = source->overlap->count};
    if (!tl_ok(ctx))
        return pairing;
    choose_times(ctx, pairing);
    for (int part = 0; part < TL_PARTS; part++) {
        pairing->values[part] = new_values(ctx, pairing);
        read_part(ctx, pairing, part, 0);
    }
    for (int v = 0; v < source->variables->count; v++)
        blank_odd_dates(pairing, v);
    return pairing;
}

const tl_pairing *tl_pairing_lagged(tl_ctx *ctx, const tl_pairing *pairing, int steps)
{
    tl_pairing *lagged = memcpy(TL_NEW(ctx, tl_pairing, 1), pairing, sizeof *pairing);
    lagged->values[TL_GLOBE] = new_values(ctx, pairing);
    if (tl_ok(ctx))
        read_part(ctx, lagged, TL_GLOBE, steps * pairing->source->timestep);
    return lagged;
}

bool tl_is_mid_run(const tl_pairing *pairing, size_t date)
{
    int64_t step = pairing->source->timestep;
    return date > 0 && date + 1 < pairing->n_dates &&
           pairing->times[date] - pairing->times[date - 1] == step &&
           pairing->times[date + 1] - pairing->times[date] == step;
}

tl_moments tl_moments_of(const float *regional, const float *global, size_t count)
{
    tl_moments m = {0};
    double squares[TL_PARTS] = {0};
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(regional[i]) || !isfinite(global[i]))
            continue;
        /* Welford's updates. */
        double region_apart = regional[i] - m.of[TL_REGION].mean,
               globe_apart = global[i] - m.of[TL_GLOBE].mean;
        m.count++;
        m.of[TL_REGION].mean += region_apart / m.count;
        m.of[TL_GLOBE].mean += globe_apart / m.count;
        squares[TL_REGION] += region_apart * (regional[i] - m.of[TL_REGION].mean);
        squares[TL_GLOBE] += globe_apart * (global[i] - m.of[TL_GLOBE].mean);
        m.covariance += region_apart * (global[i] - m.of[TL_GLOBE].mean);
    }

    for (int part = 0; part < TL_PARTS; part++)
        m.of[part].stdev = sqrt(squares[part] / fmax(m.count, 1));
    m.covariance /= fmax(m.count, 1);
    return m;
}

double tl_correlation(tl_moments m)
{
    double scale = m.of[TL_REGION].stdev * m.of[TL_GLOBE].stdev;
    return scale > 0 ? m.covariance / scale : 0;
}

double tl_likeness(tl_moments m)
{
    const tl_statistics *region = &m.of[TL_REGION], *globe = &m.of[TL_GLOBE];
    return (m.covariance + region->mean * globe->mean) /
           (hypot(region->mean, region->stdev) * hypot(globe->mean, globe->stdev));
}
