#include "verify/stored/periods.h"

#include "verify/stored/records.h"

/* A period that is no number of seconds, beside those of catalog/series.h. */
enum { BETWEEN_LEADS = -3 };

static bool lacks_period(const tl_field_series *series)
{
    for (size_t i = 0; series->identity.processed && i < series->count; i++)
        if (series->records[i].span == 0)
            return true;
    return false;
}

/* How precipitation changes from lead to lead, in numbers of points. */
typedef struct {
    size_t falls, stays_wet;
} trend;

static void compare_leads(const double *earlier, const double *later, size_t count, trend *found)
{
    double highest = 0;
    for (size_t i = 0; i < count; i++)
        highest = fmax(highest, fmax(earlier[i], later[i]));

    /* Packing moves a sum that stays the same by far less than this. */
    double noise = highest / 500;
    for (size_t i = 0; i < count; i++) {
        found->falls += later[i] < earlier[i] - noise;
        found->stays_wet += earlier[i] > noise && later[i] >= earlier[i] - noise;
    }
}

/* The same member's record at the next lead of the same forecast, on the same grid; or NULL. */
static const tl_field_record *next_lead(const tl_catalog *catalog, const tl_field_series *series,
                                        const tl_field_record *record)
{
    const tl_field_record *end = series->records + series->count;
    for (const tl_field_record *r = record; r < end && tl_start_of(r) == tl_start_of(record); r++)
        if (r->lead > record->lead && r->member == record->member &&
            catalog->origins[r->origin].lattice == catalog->origins[record->origin].lattice)
            return r;
    return NULL;
}

/* Rain that has fallen since the start never decreases. That of each step soon does somewhere. */
static bool runs_from_start(tl_ctx *ctx, tl_catalog *catalog, const tl_field_series *series)
{
    enum { MOST_PAIRS = 24, ENOUGH_POINTS = 20 };
    size_t pairs = TL_MIN(series->count, MOST_PAIRS);
    trend found = {0};
    for (size_t p = 0; tl_ok(ctx) && found.falls == 0 && p < pairs; p++) {
        const tl_field_record *record = &series->records[p * series->count / pairs];
        const tl_field_record *next = next_lead(catalog, series, record);
        if (!next)
            continue;

        tl_scope scope = tl_scope_open(ctx);
        size_t count = catalog->lattices[catalog->origins[record->origin].lattice].count;
        double *earlier = TL_NEW(ctx, double, count), *later = TL_NEW(ctx, double, count);
        tl_catalog_read(ctx, catalog, record, earlier);
        tl_catalog_read(ctx, catalog, next, later);
        compare_leads(earlier, later, count, &found);
        tl_catalog_rest(catalog);
        tl_scope_close(ctx, scope);
    }
    return found.falls == 0 && found.stays_wet >= ENOUGH_POINTS;
}

/* The precipitation without a period that speaks for all such sums: tp if there is one. It may be NULL. */
static const tl_field_series *find_precipitation(const tl_catalog *catalog)
{
    const tl_field_series *found = NULL;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        if (tl_is_precipitation(s->name) && lacks_period(s) && (!found || tl_equal(s->name, "tp")))
            found = s;
    return found;
}

static void set_periods(tl_field_series *series, int64_t period)
{
    int32_t previous_lead = 0;
    for (size_t i = 0; i < series->count; i++) {
        tl_field_record *record = &series->records[i];
        if (i > 0 && tl_start_of(record - 1) != tl_start_of(record))
            previous_lead = 0;
        else if (i > 0 && record[-1].lead < record->lead)
            previous_lead = record[-1].lead;

        if (record->span == 0)
            record->span = period == BETWEEN_LEADS ? record->lead - previous_lead
                                                   : tl_series_assumed_span(period, record);
    }
    series->identity.unstated = false;
}

/* The time between leads, where a lead that is lacking does not widen it. */
static void narrow_to_shortest(tl_field_series *series)
{
    int32_t shortest = INT32_MAX;
    for (size_t i = 0; i < series->count; i++)
        shortest = TL_MIN(shortest, series->records[i].span);
    for (size_t i = 0; i < series->count; i++)
        series->records[i].span = shortest;
}

void tl_stored_periods_settle(tl_ctx *ctx, tl_catalog *catalog, const tl_requested_files *files)
{
    const tl_field_series *rain = files->accumulated_over ? NULL : find_precipitation(catalog);
    bool running = rain && runs_from_start(ctx, catalog, rain);
    if (running)
        tl_note(ctx, "summed      since the start, to judge by its %s, for %s", rain->name, files->name);

    for (tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (!lacks_period(s) || s->identity.process != TL_SUM)
            continue;
        /* anemoi-inference writes each step's sum under its bare name, without so much as units. */
        bool is_of_steps = !s->identity.unstated || !*s->identity.units;

        if (files->accumulated_over) {
            set_periods(s, files->accumulated_over);
        } else if (running) {
            set_periods(s, TL_SINCE_START);
        } else if (is_of_steps) {
            set_periods(s, BETWEEN_LEADS);
            narrow_to_shortest(s);
        }
    }
}
