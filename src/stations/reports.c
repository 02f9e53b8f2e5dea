#include "stations/reports.h"

#include "base/lists.h"

#include <stdlib.h>

#define NONE UINT32_MAX

typedef struct {
    int32_t site;
    uint32_t earlier; /* the table's row before it that has the same time, or NONE */
    float numbers[];  /* [column] */
} row;

typedef struct {
    tl_report_column *columns;
    int n_columns;
    char *rows;
    size_t n_rows, capacity;
} table;

/* The rows of one table at one time. */
typedef struct {
    int64_t time;
    uint32_t table, last_row;
} run;

struct tl_report_store {
    table *tables;
    size_t n_tables, table_capacity;
    run *runs; /* in the order of their times, once the reports are finished */
    size_t n_runs, run_capacity;
    tl_reported *reported; /* [wanted variable] */

    /* These are of the table that is being added. */
    const tl_heading *headings;
    const int *indices;
    size_t first_run, latest_run;
    uint32_t *slots; /* a hash table of one more than a run's index, by its time */
    size_t n_slots;  /* a power of two */
    float *unused;   /* takes the values of a row that is left out */

    /* Scratch memory for queries, each [site]. */
    double *part, *total;
    int64_t *taken_at; /* the time of the report that a site has in `part` */
};

static size_t row_size(const table *t)
{
    return sizeof(row) + (size_t)t->n_columns * sizeof(float);
}

static row *row_at(const table *t, size_t index)
{
    return (row *)(t->rows + index * row_size(t));
}

static void release(void *object)
{
    tl_report_store *store = object;
    for (size_t t = 0; t < store->n_tables; t++) {
        free(store->tables[t].columns);
        free(store->tables[t].rows);
    }
    free(store->tables);
    free(store->runs);
    free(store->slots);
}

tl_reports *tl_reports_new(tl_ctx *ctx, tl_heading_rules rules)
{
    tl_report_store *store = TL_NEW(ctx, tl_report_store, 1);
    store->reported = TL_NEW(ctx, tl_reported, (size_t)rules.n_wanted);
    tl_reports *reports = TL_NEW(ctx, tl_reports, 1);
    *reports = (tl_reports){.sites = tl_sites_new(ctx),
                            .rules = rules,
                            .ignored = tl_json_own(ctx, json_object()),
                            .store = tl_own(ctx, store, release)};
    return reports;
}

static void check_variable(tl_ctx *ctx, const tl_heading *heading, const tl_heading *headings,
                           const int *earlier, int count)
{
    tl_check(ctx, !heading->fault, "the column '%s' %s", heading->text, heading->fault);
    for (int c = 0; c < count; c++) {
        const tl_heading *other = &headings[earlier[c]];
        tl_check(ctx, other->variable != heading->variable || other->period != heading->period,
                 "both of the columns '%s' and '%s' are %s; rename one, or leave it out with %s", other->text,
                 heading->text, heading->variable->name, tl_heading_option(ctx, heading, "unused"));
    }
}

static void clear_slots(tl_report_store *store, size_t count)
{
    free(store->slots);
    store->slots = tl_calloc(count, sizeof *store->slots);
    store->n_slots = count;
}

const int *tl_reports_begin_table(tl_ctx *ctx, tl_reports *reports, const tl_heading *headings, int count)
{
    int *indices = TL_NEW(ctx, int, (size_t)count + 1), n_columns = 0;
    for (int h = 0; tl_ok(ctx) && h < count; h++) {
        if (headings[h].role == TL_COLUMN_UNUSED && *headings[h].text)
            json_object_set(reports->ignored, headings[h].text, json_true());
        if (headings[h].role != TL_COLUMN_VARIABLE)
            continue;
        check_variable(ctx, &headings[h], headings, indices, n_columns);
        indices[n_columns++] = h;
    }
    indices[n_columns] = -1;

    tl_report_store *store = reports->store;
    store->tables = tl_grow(store->tables, &store->table_capacity, store->n_tables + 1, sizeof(table));
    store->tables[store->n_tables++] = (table){
        .columns = tl_calloc((size_t)n_columns + 1, sizeof(tl_report_column)), .n_columns = n_columns};
    store->headings = headings;
    store->indices = indices;
    store->first_run = store->latest_run = store->n_runs;
    store->unused = TL_NEW(ctx, float, (size_t)n_columns);
    clear_slots(store, 16);
    return indices;
}

/* The slot that has the time's run, or the free one in which it belongs. */
static uint32_t *slot_of(const tl_report_store *store, int64_t time)
{
    for (size_t s = (uint64_t)time * 0x9e3779b97f4a7c15 >> 32;; s++) {
        uint32_t *slot = &store->slots[s & (store->n_slots - 1)];
        if (*slot == 0 || store->runs[*slot - 1].time == time)
            return slot;
    }
}

static run *run_of(tl_report_store *store, int64_t time)
{
    if (store->latest_run < store->n_runs && store->runs[store->latest_run].time == time)
        return &store->runs[store->latest_run];

    if (2 * (store->n_runs - store->first_run) >= store->n_slots) {
        clear_slots(store, 4 * store->n_slots);
        for (size_t r = store->first_run; r < store->n_runs; r++)
            *slot_of(store, store->runs[r].time) = (uint32_t)r + 1;
    }
    uint32_t *slot = slot_of(store, time);
    if (*slot == 0) {
        store->runs = tl_grow(store->runs, &store->run_capacity, store->n_runs + 1, sizeof(run));
        store->runs[store->n_runs++] =
            (run){.time = time, .table = (uint32_t)store->n_tables - 1, .last_row = NONE};
        *slot = (uint32_t)store->n_runs;
    }
    store->latest_run = *slot - 1;
    return &store->runs[store->latest_run];
}

float *tl_reports_add_row(tl_ctx *ctx, tl_reports *reports, int32_t site, int64_t time)
{
    enum { MOST_ROWS = 1000000000 };
    tl_report_store *store = reports->store;
    table *t = &store->tables[store->n_tables - 1];
    reports->unplaced += site < 0;
    if (site < 0 || t->n_columns == 0 ||
        !tl_require(ctx, reports->rows < MOST_ROWS, "there are over %d reports; give fewer", MOST_ROWS))
        return store->unused;

    if (t->n_rows == t->capacity)
        t->rows = tl_grow(t->rows, &t->capacity, t->n_rows + 1, row_size(t));
    run *at_time = run_of(store, time);
    row *added = row_at(t, t->n_rows);
    added->site = site;
    added->earlier = at_time->last_row;
    at_time->last_row = (uint32_t)t->n_rows++;
    reports->rows++;
    return added->numbers;
}

void tl_reports_end_table(tl_ctx *ctx, tl_reports *reports)
{
    const tl_report_store *store = reports->store;
    const table *t = &store->tables[store->n_tables - 1];
    for (int c = 0; tl_ok(ctx) && t->n_rows > 0 && c < t->n_columns; c++) {
        tl_column_numbers numbers = {
            .numbers = row_at(t, 0)->numbers + c, .count = t->n_rows, .stride = row_size(t) / sizeof(float)};
        t->columns[c] = tl_report_column_new(ctx, &store->headings[store->indices[c]], numbers);
    }
}

/* The table's column of the variable over that period, or -1. */
static int find_column(const table *t, const tl_variable *variable, int64_t period)
{
    for (int c = 0; c < t->n_columns; c++)
        if (t->columns[c].variable == variable && t->columns[c].period == period && !t->columns[c].is_empty)
            return c;
    return -1;
}

static bool has_number(const table *t, const run *r, int column)
{
    for (uint32_t i = r->last_row; i != NONE; i = row_at(t, i)->earlier)
        if (!isnan(tl_report_column_value(&t->columns[column], row_at(t, i)->numbers[column])))
            return true;
    return false;
}

/* The most common gap between the times at which the columns without a period have values, or 0. */
static int64_t usual_gap(tl_ctx *ctx, const tl_report_store *store, const tl_variable *variable)
{
    int64_t *gaps = TL_NEW(ctx, int64_t, store->n_runs), previous = INT64_MIN;
    size_t count = 0;
    for (const run *r = store->runs; r < store->runs + store->n_runs; r++) {
        const table *t = &store->tables[r->table];
        int column = find_column(t, variable, 0);
        if (r->time == previous || column < 0 || !has_number(t, r, column))
            continue;
        if (previous > INT64_MIN)
            gaps[count++] = r->time - previous;
        previous = r->time;
    }
    qsort(gaps, count, sizeof *gaps, tl_compare_times);

    int64_t usual = 0;
    for (size_t g = 0, first = 0, most = 0; g < count; g++) {
        first = gaps[g] == gaps[first] ? first : g;
        if (g - first + 1 > most) {
            most = g - first + 1;
            usual = gaps[g];
        }
    }
    return usual;
}

static void add_period(tl_ctx *ctx, tl_reported *reported, int64_t period)
{
    int place = 0;
    while (place < reported->n_periods && reported->periods[place] > period)
        place++;
    if (place < reported->n_periods && reported->periods[place] == period)
        return;
    if (!tl_require(ctx, reported->n_periods < (int)TL_COUNT(reported->periods),
                    "a variable is reported over more than %zu periods", TL_COUNT(reported->periods)))
        return;

    memmove(reported->periods + place + 1, reported->periods + place,
            (size_t)(reported->n_periods++ - place) * sizeof period);
    reported->periods[place] = period;
}

static void describe_column(tl_ctx *ctx, const tl_reports *reports, tl_report_column *column)
{
    const tl_variable *variable = column->variable;
    tl_reported *reported = &reports->store->reported[variable - reports->rules.wanted];
    reported->is_reported = true;
    reported->has_guessed_units |= column->has_guessed_units;
    if (!tl_heading_has_period(&(tl_heading){.variable = variable, .parameter = column->parameter}))
        return;

    if (column->period == 0 && reported->guessed_period == 0) {
        reported->guessed_period = usual_gap(ctx, reports->store, variable);
        /* Rare reports may each cover only the last hours. */
        bool is_evident =
            reported->guessed_period > 0 &&
            (reported->guessed_period <= variable->meaning.period || variable->meaning.period == 0);
        tl_check(ctx, is_evident,
                 "the period of the reports of %s is not stated; add it to their heading, as in '%s (6h)', "
                 "in the file or with --columns",
                 variable->name, variable->name);
    }
    if (column->period == 0)
        column->period = reported->guessed_period;
    add_period(ctx, reported, column->period);
}

static int compare_runs(const void *one, const void *other)
{
    const run *a = one, *b = other;
    return a->time != b->time ? TL_COMPARE(a->time, b->time) : TL_COMPARE(a->table, b->table);
}

void tl_reports_finish(tl_ctx *ctx, tl_reports *reports)
{
    tl_report_store *store = reports->store;
    if (store->n_runs > 0)
        qsort(store->runs, store->n_runs, sizeof(run), compare_runs);
    for (size_t t = 0; t < store->n_tables; t++)
        for (int c = 0; tl_ok(ctx) && store->tables[t].n_rows > 0 && c < store->tables[t].n_columns; c++)
            if (!store->tables[t].columns[c].is_empty)
                describe_column(ctx, reports, &store->tables[t].columns[c]);

    store->part = TL_NEW(ctx, double, reports->sites->count);
    store->total = TL_NEW(ctx, double, reports->sites->count);
    store->taken_at = TL_NEW(ctx, int64_t, reports->sites->count);
}

const tl_reported *tl_reports_about(const tl_reports *reports, const tl_variable *variable)
{
    return &reports->store->reported[variable - reports->rules.wanted];
}

tl_period tl_reports_span(const tl_reports *reports)
{
    const tl_report_store *store = reports->store;
    if (store->n_runs == 0)
        return (tl_period){0};
    return (tl_period){.first = store->runs[0].time, .last = store->runs[store->n_runs - 1].time};
}

/* The index of the first run at or after the time. */
static size_t first_run_from(const tl_report_store *store, int64_t time)
{
    size_t low = 0, high = store->n_runs;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (store->runs[middle].time < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Puts a value into store->part, unless the site has one from a nearer time. Infinity marks a conflict. */
static void offer(const tl_report_store *store, int32_t site, double value, int64_t time, int64_t wanted,
                  tl_report_faults *faults)
{
    double *held = &store->part[site];
    if (isnan(*held) || llabs(time - wanted) < llabs(store->taken_at[site] - wanted)) {
        *held = value;
        store->taken_at[site] = time;
    } else if (time == store->taken_at[site] && !isinf(*held)) {
        /* Two files may round one report differently. */
        bool agree = fabs(value - *held) <= 2e-4 * fabs(value);
        faults->duplicates += agree;
        faults->conflicting += !agree;
        *held = agree ? *held : INFINITY;
    }
}

/* Fills store->part with the reports that cover just the period of the query. */
static void get_as_reported(const tl_reports *reports, tl_report_query query, tl_report_faults *faults)
{
    const tl_report_store *store = reports->store;
    for (size_t s = 0; s < reports->sites->count; s++)
        store->part[s] = NAN;

    int64_t tolerance =
        query.period > 0 ? TL_MIN(query.period / 6, TL_REPORT_TOLERANCE) : TL_REPORT_TOLERANCE;
    for (size_t r = first_run_from(store, query.time - tolerance);
         r < store->n_runs && store->runs[r].time <= query.time + tolerance; r++) {
        const table *t = &store->tables[store->runs[r].table];
        int column = find_column(t, query.variable, query.period);
        for (uint32_t i = store->runs[r].last_row; column >= 0 && i != NONE; i = row_at(t, i)->earlier) {
            double value = tl_report_column_value(&t->columns[column], row_at(t, i)->numbers[column]);
            faults->impossible += isinf(value) != 0;
            if (isfinite(value))
                offer(store, row_at(t, i)->site, value, store->runs[r].time, query.time, faults);
        }
    }
}

static double combine(tl_process process, double total, double part, int64_t count)
{
    if (!isfinite(total) || !isfinite(part))
        return NAN;
    if (process == TL_MAXIMUM || process == TL_MINIMUM)
        return process == TL_MAXIMUM ? fmax(total, part) : fmin(total, part);
    return total + (process == TL_MEAN ? part / (double)count : part);
}

/* Fills store->total from consecutive reports over `piece` seconds each. */
static void get_from_pieces(const tl_reports *reports, tl_report_query query, int64_t piece,
                            tl_report_faults *faults)
{
    const tl_report_store *store = reports->store;
    tl_process process = query.variable->meaning.process;
    int64_t count = piece > 0 ? query.period / piece : 1;
    for (int64_t p = 0; p < count; p++) {
        get_as_reported(reports, (tl_report_query){query.variable, query.time - p * piece, piece}, faults);
        for (size_t s = 0; s < reports->sites->count; s++) {
            double first = process == TL_MEAN ? store->part[s] / (double)count : store->part[s];
            store->total[s] = p == 0 ? first : combine(process, store->total[s], store->part[s], count);
        }
    }
}

/* Fills store->total with a longer sum, less the reported sum of its earlier part. Synoptic stations give 12
 * hours at 06 and 18 UTC, and 6 hours at 00 and 12. */
static void get_from_difference(const tl_reports *reports, tl_report_query query, int64_t longer)
{
    const tl_report_store *store = reports->store;
    tl_report_faults counted_elsewhere = {0};
    get_from_pieces(reports, (tl_report_query){query.variable, query.time, longer}, longer,
                    &counted_elsewhere);
    get_as_reported(reports,
                    (tl_report_query){query.variable, query.time - query.period, longer - query.period},
                    &counted_elsewhere);
    for (size_t s = 0; s < reports->sites->count; s++)
        store->total[s] = store->total[s] >= store->part[s] ? store->total[s] - store->part[s] : NAN;
}

static double to_six_digits(double value)
{
    double scale = value > 1e-20 ? pow(10, 5 - floor(log10(value))) : 1;
    return round(value * scale) / scale;
}

/* Gives store->total to the sites that have no value yet. */
static void fill_gaps(const tl_reports *reports, const tl_variable *variable, float *values)
{
    /* Precipitation is rounded, so that 0.7 mm and 1.3 mm reach a threshold of 2 mm. */
    bool is_rounded = tl_is_precipitation(variable->name);
    const double *total = reports->store->total;
    for (size_t s = 0; s < reports->sites->count; s++)
        if (isnan(values[s]) && fabs(total[s]) < 1e30)
            values[s] = (float)(is_rounded ? to_six_digits(total[s]) : total[s]);
}

void tl_reports_get(const tl_reports *reports, tl_report_query query, float *values, tl_report_faults *faults)
{
    for (size_t s = 0; s < reports->sites->count; s++)
        values[s] = NAN;
    const tl_reported *reported = tl_reports_about(reports, query.variable);
    if (reported->n_periods == 0) {
        query.period = 0;
        get_from_pieces(reports, query, 0, faults);
        fill_gaps(reports, query.variable, values);
    }

    for (int p = 0; query.period > 0 && p < reported->n_periods; p++) {
        if (query.period % reported->periods[p] != 0)
            continue;
        get_from_pieces(reports, query, reported->periods[p], faults);
        fill_gaps(reports, query.variable, values);
    }

    for (int p = 0; tl_is_precipitation(query.variable->name) && p < reported->n_periods; p++) {
        if (reported->periods[p] <= query.period)
            break;
        get_from_difference(reports, query, reported->periods[p]);
        fill_gaps(reports, query.variable, values);
    }
}

void tl_reports_reject(const tl_reports *reports, tl_report_query query, const bool *is_rejected)
{
    const tl_report_store *store = reports->store;
    for (size_t r = first_run_from(store, query.time - TL_REPORT_TOLERANCE);
         r < store->n_runs && store->runs[r].time <= query.time + TL_REPORT_TOLERANCE; r++) {
        const table *t = &store->tables[store->runs[r].table];
        int column = find_column(t, query.variable, 0);
        for (uint32_t i = store->runs[r].last_row; column >= 0 && i != NONE; i = row_at(t, i)->earlier)
            if (is_rejected[row_at(t, i)->site])
                row_at(t, i)->numbers[column] = NAN;
    }
}
