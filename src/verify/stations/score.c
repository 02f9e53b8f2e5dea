/* Scoring: each valid time's reports, beside the models and the baselines. Declared in stations.h. */
#include "base/quantile.h"
#include "verify/stations/screen.h"
#include "verify/stations/spool.h"

#include <stdlib.h>
#include <time.h>

enum { DAY = 86400 };

/* The reports of one site in one month, at one time of day. A direction is summed as a unit vector. */
typedef struct {
    double count, x, y;
} normal;

typedef struct {
    const tl_stations *stations;
    tl_station_quantity *quantity;
    bool is_direction;
    int64_t first_of_month; /* at the time of day that the normals are of */
    normal *normals;        /* [site] */
} scorer;

static float *observed_at(tl_ctx *ctx, const scorer *s, int64_t time, tl_report_faults *faults)
{
    tl_observed_query query = {
        .variable = s->quantity->variable, .time = time, .period = s->quantity->period};
    return tl_observed_values(ctx, &s->stations->observed, query, faults);
}

static struct tm calendar_of(int64_t time)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){time}, &parts);
    return parts;
}

/* The same time of day on the first of the month. */
static int64_t first_of_month(int64_t time)
{
    return time - (int64_t)(calendar_of(time).tm_mday - 1) * DAY;
}

static void add_to_normal(const scorer *s, normal *n, float value, double weight)
{
    if (isnan(value))
        return;
    n->count += weight;
    n->x += weight * (s->is_direction ? cos(TL_RADIANS(value)) : value);
    n->y += s->is_direction ? weight * sin(TL_RADIANS(value)) : 0;
}

static float mean_of(const scorer *s, normal n)
{
    if (n.count < 1)
        return NAN;
    return (float)(s->is_direction ? TL_DEGREES(atan2(n.y, n.x)) : n.x / n.count);
}

/* Returns [site]: the mean of the month's other reports at this time of day. */
static float *climate_at(tl_ctx *ctx, scorer *s, int64_t time, const float *truth)
{
    size_t sites = s->stations->sites->count;
    if (s->first_of_month != first_of_month(time)) {
        s->first_of_month = first_of_month(time);
        memset(s->normals, 0, sites * sizeof *s->normals);
        for (int64_t day = s->first_of_month; first_of_month(day) == s->first_of_month; day += DAY) {
            tl_scope scope = tl_scope_open(ctx);
            const float *values = observed_at(ctx, s, day, &(tl_report_faults){0});
            for (size_t i = 0; i < sites; i++)
                add_to_normal(s, &s->normals[i], values[i], 1);
            tl_scope_close(ctx, scope);
        }
    }

    float *climate = TL_NEW(ctx, float, sites);
    for (size_t i = 0; i < sites; i++) {
        normal others = s->normals[i];
        add_to_normal(s, &others, truth[i], -1);
        climate[i] = mean_of(s, others);
    }
    return climate;
}

/* Turns the members and the truth by whole circles, so that they lie within half a circle of the members'
 * mean direction. Their differences are then the short way round. */
static void unwrap_directions(tl_ctx *ctx, const scorer *s, tl_case *c)
{
    float *values = TL_NEW(ctx, float, (size_t)c->members * c->points),
          *truth = TL_NEW(ctx, float, c->points);
    for (size_t i = 0; i < c->points; i++) {
        normal members = {0};
        for (int m = 0; m < c->members; m++)
            add_to_normal(s, &members, tl_case_member(c, m)[i], 1);
        float mean = mean_of(s, members);
        for (int m = 0; m < c->members; m++)
            values[(size_t)m * c->points + i] = mean + remainderf(tl_case_member(c, m)[i] - mean, 360);
        truth[i] = mean + remainderf(c->truth[i] - mean, 360);
    }
    c->values = values;
    c->truth = truth;
    c->climate = NULL;
}

static void score_case(tl_ctx *ctx, const scorer *s, tl_case_id id, tl_case c)
{
    const tl_accumulator *accumulator = s->stations->accumulator;
    c.members = accumulator->systems.items[id.system].members;
    if (s->is_direction)
        unwrap_directions(ctx, s, &c);
    tl_accumulator_add(ctx, accumulator, id, &c);

    tl_station_sums *sums = s->quantity->sums + (size_t)id.system * c.points;
    for (size_t i = 0; i < c.points; i++) {
        if (!tl_case_is_scored(&c, i))
            continue;
        double error = (double)c.mean[i] - c.truth[i];
        sums[i].pairs++;
        sums[i].error += error;
        sums[i].squared_error += error * error;
        sums[i].crps += c.members > 1 ? c.fair_crps[i] : fabs(error);
    }
}

/* Sets forecasts: [model], and returns the reports at the sites where all of them have every member. */
static float *share_reports(tl_ctx *ctx, const scorer *s, tl_station_pair pair, const float *reports,
                            const float **forecasts)
{
    const tl_systems *systems = &s->stations->accumulator->systems;
    size_t sites = s->stations->sites->count;
    float *shared = tl_duplicate(ctx, reports, sites, sizeof *reports);
    bool has_any = false;
    for (int m = 0; m < systems->n_models; m++) {
        const float *member = forecasts[m] =
            tl_station_spool_forecast(ctx, s->stations, s->quantity, m, pair);
        has_any |= member != NULL;
        for (int n = 0; member && n < systems->items[m].members; n++, member += sites)
            for (size_t i = 0; i < sites; i++)
                shared[i] = isfinite(member[i]) ? shared[i] : NAN;
    }
    return has_any && !tl_is_all_nan(shared, sites) ? shared : NULL;
}

/* Marks the sites that are scored in is_scored: [site]. */
static void score_pair(tl_ctx *ctx, const scorer *s, tl_station_pair pair, tl_case c, bool *is_scored)
{
    const tl_accumulator *accumulator = s->stations->accumulator;
    const float *forecasts[TL_MOST_CHECKPOINTS];
    c.truth = share_reports(ctx, s, pair, c.truth, forecasts);
    if (!c.truth)
        return;
    for (size_t i = 0; i < c.points; i++)
        is_scored[i] |= !isnan(c.truth[i]);

    /* Each baseline stands in where the other has no value, so that both have the reports of the models. */
    float *persisted = observed_at(ctx, s, accumulator->starts[pair.start], &(tl_report_faults){0});
    float *climate = TL_NEW(ctx, float, c.points);
    for (size_t i = 0; i < c.points; i++) {
        climate[i] = isnan(c.climate[i]) ? persisted[i] : c.climate[i];
        persisted[i] = isnan(persisted[i]) ? climate[i] : persisted[i];
    }

    tl_case_id id = {.start = pair.start, .lead = pair.lead, .quantity = s->quantity->quantity};
    for (id.system = 0; id.system < accumulator->systems.n_models; id.system++) {
        c.values = forecasts[id.system];
        if (c.values)
            score_case(ctx, s, id, c);
    }
    id.system = tl_systems_baseline(&accumulator->systems, TL_PERSISTENCE);
    c.values = persisted;
    score_case(ctx, s, id, c);
    id.system = tl_systems_baseline(&accumulator->systems, TL_CLIMATOLOGY);
    c.values = c.climate = climate;
    score_case(ctx, s, id, c);
}

static void score_time(tl_ctx *ctx, scorer *s, const tl_station_pair *first)
{
    const tl_stations *stations = s->stations;

    tl_case c = {.points = stations->sites->count,
                 .truth = observed_at(ctx, s, first->valid, &s->quantity->faults),

                 .at_stations = true};
    if (tl_is_all_nan(c.truth, c.points))
        return;
    c.climate = climate_at(ctx, s, first->valid, c.truth);

    bool *is_scored = TL_NEW(ctx, bool, c.points);
    for (const tl_station_pair *pair = first, *end = tl_stations_end_of_time(stations, first); pair < end;
         pair++) {
        tl_scope scope = tl_scope_open(ctx);
        score_pair(ctx, s, *pair, c, is_scored);
        tl_scope_close(ctx, scope);
    }
    for (size_t i = 0; i < c.points; i++)
        s->quantity->reports += is_scored[i];
}

/* Times that share their normals follow each other. */
static int compare_times(const void *one, const void *other)
{
    int64_t a = (*(const tl_station_pair *const *)one)->valid,
            b = (*(const tl_station_pair *const *)other)->valid;
    int order = TL_COMPARE(first_of_month(a), first_of_month(b));
    return order != 0 ? order : TL_COMPARE(a, b);
}

static void note_quantity(tl_ctx *ctx, const tl_stations *stations, const tl_station_quantity *q)
{
    tl_note(
        ctx,
        "stations    %s: %zu reports are scored; %zu gross errors and %zu conflicting duplicates are dropped",
        tl_stations_quantity_name(stations, q), q->reports, q->far_off + q->faults.impossible,
        q->faults.conflicting);
}

void tl_stations_score(tl_ctx *ctx, tl_stations *stations)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_station_quantity *end = stations->quantities + stations->n_quantities;
    for (tl_station_quantity *q = stations->quantities; q < end; q++)
        tl_station_screen(ctx, stations, q);

    const tl_station_pair **times = TL_NEW(ctx, const tl_station_pair *, stations->n_pairs);
    size_t n_times = 0, reports = 0;
    for (const tl_station_pair *pair = stations->pairs; pair < stations->pairs + stations->n_pairs;
         pair = tl_stations_end_of_time(stations, pair))
        times[n_times++] = pair;
    qsort((void *)times, n_times, sizeof *times, compare_times);

    for (tl_station_quantity *q = stations->quantities; tl_ok(ctx) && q < end; q++) {
        scorer s = {.stations = stations,
                    .quantity = q,
                    .is_direction = tl_equal(stations->variables.items[q->variable].name, "10wdir"),
                    .first_of_month = INT64_MIN,
                    .normals = TL_NEW(ctx, normal, stations->sites->count)};
        for (size_t t = 0; tl_ok(ctx) && t < n_times; t++) {
            tl_scope of_time = tl_scope_open(ctx);
            score_time(ctx, &s, times[t]);
            tl_scope_close(ctx, of_time);
        }
        stations->has_quantity[q->quantity] = q->reports > 0;
        reports += q->reports;
        note_quantity(ctx, stations, q);
    }
    tl_check(ctx, reports > 0,
             "no report has a forecast of every model beside it; a surface pressure needs the stations' "
             "elevations "
             "and the models' orography");
    tl_scope_close(ctx, scope);
}
