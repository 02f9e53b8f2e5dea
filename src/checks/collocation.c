#include "checks/collocation.h"

#include "base/quantile.h"
#include "checks/typical.h"
#include "remote/object.h"

static bool both_have(const tl_dataset_pair *pair, int64_t time)
{
    return pair->has(pair->reader, TL_REGION, time) && pair->has(pair->reader, TL_GLOBE, time);
}

static size_t affordable_runs(const tl_dataset_pair *pair)
{
    const tl_dataset *globe = tl_dataset_pair_part(pair, TL_GLOBE);
    const tl_dataset *region = tl_dataset_pair_part(pair, TL_REGION);
    double values = (double)(globe->n_fields * globe->n_points + region->n_fields * region->n_points);
    return tl_typical_sample_size(TL_COLLOCATED_RUN * values, 4, TL_MAX_COLLOCATED / TL_COLLOCATED_RUN);
}

/* The runs are spread over the dates that both datasets have. They do not overlap, and start at several times
 * of day. */
static void choose_times(tl_ctx *ctx, tl_collocation *collocation)
{
    const tl_dataset_pair *pair = collocation->pair;
    const tl_dataset *globe = tl_dataset_pair_part(pair, TL_GLOBE);
    int64_t *shared = TL_NEW(ctx, int64_t, globe->n_dates);
    size_t n_shared = 0;
    for (size_t d = 0; d < globe->n_dates; d++)
        if (both_have(pair, globe->dates[d]))
            shared[n_shared++] = globe->dates[d];

    size_t runs = affordable_runs(pair);
    size_t first_unused = 0;
    for (size_t run = 0; run < runs; run++) {
        size_t stagger = n_shared > 8 * runs ? run % 4 : 0;
        size_t first = TL_MAX(first_unused, run * n_shared / runs + stagger);
        for (int step = 0; first < n_shared && step < TL_COLLOCATED_RUN; step++) {
            int64_t time = shared[first] + step * pair->timestep;
            if (!both_have(pair, time))
                break;
            collocation->times[collocation->n_dates++] = time;
            while (first_unused < n_shared && shared[first_unused] <= time)
                first_unused++;
        }
    }
}

/* Returns [site]. */
static float *values_at(const tl_collocation *collocation, int part, int variable, size_t date)
{
    return tl_collocation_values(collocation, part, variable) + date * collocation->n_sites;
}

static void blank_variable(const tl_collocation *collocation, int part, int variable, size_t date)
{
    float *values = values_at(collocation, part, variable, date);
    for (size_t site = 0; site < collocation->n_sites; site++)
        values[site] = NAN;
}

static void blank_date(const tl_collocation *collocation, int part, size_t date)
{
    for (int v = 0; v < collocation->pair->variables->count; v++)
        blank_variable(collocation, part, v, date);
}

/* Fills one date of the part with its values at `time`. Returns true if screening finds them damaged. */
static bool read_date(tl_ctx *ctx, const tl_collocation *collocation, int part, size_t date, int64_t time,
                      void *scratch)
{
    const tl_dataset_pair *pair = collocation->pair;
    tl_screened_fields read = {0};
    if (pair->has(pair->reader, part, time))
        read = pair->read(ctx, pair->reader, part, time, scratch);

    if (read.fields && tl_ok(ctx)) {
        for (int v = 0; v < pair->variables->count; v++)
            tl_overlap_sample(pair->overlap, part, &pair->maps[part][v], time, read.fields,
                              values_at(collocation, part, v, date));
    } else {
        if (!tl_object_has_failed(ctx))
            tl_recover(ctx);
        blank_date(collocation, part, date);
    }
    return read.damaged;
}

/* Reads all dates of the part, `lag` seconds later than the collocation's times. */
static void read_part(tl_ctx *ctx, const tl_collocation *collocation, int part, int64_t lag)
{
    tl_scope scope = tl_scope_open(ctx);
    char *scratch = TL_NEW(ctx, char, collocation->pair->scratch_bytes);
    bool damaged[TL_MAX_COLLOCATED] = {0};
    size_t n_damaged = 0;
    for (size_t d = 0, ahead = 0; d < collocation->n_dates; d++) {
        for (; ahead < TL_MIN(d + TL_DATES_AHEAD, collocation->n_dates); ahead++)
            collocation->pair->ahead(collocation->pair->reader, part, collocation->times[ahead] + lag);
        damaged[d] = read_date(ctx, collocation, part, d, collocation->times[d] + lag, scratch);
        n_damaged += damaged[d];
    }
    tl_scope_close(ctx, scope);

    /* What is wrong on most dates is a fault of the whole dataset, and is left for the comparison to explain.
     */
    if (2 * n_damaged > collocation->n_dates)
        return;
    for (size_t d = 0; d < collocation->n_dates; d++)
        if (damaged[d])
            blank_date(collocation, part, d);
}

float tl_collocation_distance(const tl_collocation *collocation, int variable, size_t date)
{
    return (float)tl_overlap_distance(collocation->pair->overlap,
                                      values_at(collocation, TL_REGION, variable, date),
                                      values_at(collocation, TL_GLOBE, variable, date));
}

/* A date on which the two differ far more than on the others is damaged in a way that only this shows. */
static void blank_odd_dates(const tl_collocation *collocation, int variable)
{
    float distances[TL_MAX_COLLOCATED], known[TL_MAX_COLLOCATED];
    size_t n_known = 0;
    for (size_t d = 0; d < collocation->n_dates; d++) {
        distances[d] = tl_collocation_distance(collocation, variable, d);
        if (!isnan(distances[d]))
            known[n_known++] = distances[d];
    }
    if (n_known < 3 ||
        !tl_plausible_varies_everywhere(&collocation->pair->regional_limits[variable].plausible))
        return;

    double usual = tl_median(known, n_known);
    for (size_t d = 0; d < collocation->n_dates; d++)
        if (distances[d] > 8 * usual)
            blank_variable(collocation, TL_REGION, variable, d);
}

static float *new_values(tl_ctx *ctx, const tl_collocation *collocation)
{
    size_t n_variables = (size_t)collocation->pair->variables->count;
    return TL_NEW(ctx, float, n_variables * collocation->n_dates * collocation->n_sites);
}

const tl_collocation *tl_collocation_new(tl_ctx *ctx, const tl_dataset_pair *pair)
{
    tl_collocation *collocation = TL_NEW(ctx, tl_collocation, 1);
    *collocation = (tl_collocation){.pair = pair, .n_sites = pair->overlap->count};
    if (!tl_ok(ctx))
        return collocation;

    choose_times(ctx, collocation);
    for (int part = 0; part < TL_PARTS; part++) {
        collocation->values[part] = new_values(ctx, collocation);
        read_part(ctx, collocation, part, 0);
    }
    for (int v = 0; v < pair->variables->count; v++)
        blank_odd_dates(collocation, v);
    return collocation;
}

const tl_collocation *tl_collocation_lagged(tl_ctx *ctx, const tl_collocation *collocation, int steps)
{
    tl_collocation *lagged = TL_NEW(ctx, tl_collocation, 1);
    *lagged = *collocation;
    lagged->values[TL_GLOBE] = new_values(ctx, collocation);
    if (tl_ok(ctx))
        read_part(ctx, lagged, TL_GLOBE, steps * collocation->pair->timestep);
    return lagged;
}

tl_moments tl_collocation_moments(const tl_collocation *collocation, int variable)
{
    return tl_moments_of(tl_collocation_values(collocation, TL_REGION, variable),
                         tl_collocation_values(collocation, TL_GLOBE, variable),
                         collocation->n_dates * collocation->n_sites);
}

bool tl_collocation_is_mid_run(const tl_collocation *collocation, size_t date)
{
    if (date == 0 || date + 1 >= collocation->n_dates)
        return false;
    const int64_t *times = collocation->times;
    int64_t step = collocation->pair->timestep;
    return times[date] - times[date - 1] == step && times[date + 1] - times[date] == step;
}
