#include "verify/accumulator.h"

#include "base/memory.h"
#include "base/threads.h"

#include <string.h>
#include <time.h>

/* Where the cell's sums begin, for one system and block. The cell has a single lead. */
static double *sums_of(const tl_accumulator *accumulator, int system, int block, tl_cell cell)
{
    size_t row = (size_t)system * (size_t)accumulator->blocks.count + (size_t)block;
    row = row * (size_t)accumulator->leads + (size_t)(cell.lead - 1);
    row = row * (size_t)accumulator->areas.count + (size_t)cell.area;

    double *sums = accumulator->sums + row * accumulator->offsets[accumulator->quantities.count] +
                   accumulator->offsets[cell.quantity];
    if (cell.threshold == TL_NO_THRESHOLD)
        return sums;
    return sums + TL_VALUE_SUMS + (size_t)cell.threshold * accumulator->threshold_sums;
}

static double *ranks_of(const tl_accumulator *accumulator, int system, tl_cell cell)
{
    size_t row = (size_t)(cell.lead - 1) * (size_t)accumulator->areas.count + (size_t)cell.area;
    row = row * (size_t)accumulator->quantities.count + (size_t)cell.quantity;
    return accumulator->ranks[system] + row * (size_t)(accumulator->systems.items[system].members + 1);
}

static double *stratum_of(const tl_accumulator *accumulator, int system, tl_cell cell, int stratum)
{
    size_t row = (size_t)system * (size_t)accumulator->areas.count + (size_t)cell.area;
    row = row * (size_t)accumulator->quantities.count + (size_t)cell.quantity;
    return accumulator->strata + (row * TL_STRATA + (size_t)stratum) * TL_VALUE_SUMS;
}

static void lay_out_sums(tl_ctx *ctx, tl_accumulator *accumulator)
{
    accumulator->threshold_sums = TL_AT_MEMBERS;
    for (const tl_metric *metric = accumulator->scoring->metrics; *metric != TL_NO_METRIC; metric++) {
        accumulator->is_scored[*metric] = true;
        if (tl_metrics[*metric].offset >= TL_AT_MEMBERS)
            accumulator->threshold_sums = TL_THRESHOLD_SUMS;
    }

    tl_quantities quantities = accumulator->quantities;
    size_t *offsets = TL_NEW(ctx, size_t, (size_t)quantities.count + 1);
    for (int q = 0; q < quantities.count; q++)
        offsets[q + 1] = offsets[q] + TL_VALUE_SUMS +
                         (size_t)quantities.items[q].n_thresholds * accumulator->threshold_sums;
    accumulator->offsets = offsets;
}

void tl_accumulator_begin(tl_ctx *ctx, tl_accumulator *accumulator)
{
    const tl_systems *systems = &accumulator->systems;
    size_t quantities = (size_t)accumulator->quantities.count;
    size_t rows = (size_t)accumulator->leads * (size_t)accumulator->areas.count;

    lay_out_sums(ctx, accumulator);
    accumulator->n_sums =
        (size_t)systems->count * (size_t)accumulator->blocks.count * rows * accumulator->offsets[quantities];
    int64_t bytes = (int64_t)(accumulator->n_sums * sizeof(double));
    if (!tl_require(
            ctx, bytes <= (int64_t)4 << 30,
            "the scores would take %s, over the limit of 4 GiB; give fewer --steps, --variables or --areas",
            tl_bytes_label(bytes).text))
        return;

    accumulator->sums = TL_NEW(ctx, double, accumulator->n_sums);
    if (accumulator->scoring->has_strata)
        accumulator->strata = TL_NEW(ctx, double,
                                     (size_t)systems->count * (size_t)accumulator->areas.count * quantities *
                                         TL_STRATA * TL_VALUE_SUMS);
    accumulator->averaged_thresholds = TL_NEW(ctx, int, quantities);
    accumulator->ranks = TL_NEW(ctx, double *, (size_t)systems->count);
    for (int s = 0; s < systems->count; s++) {
        size_t members = (size_t)systems->items[s].members;
        if (accumulator->scoring->has_rank_histograms && members > 1)
            accumulator->ranks[s] = TL_NEW(ctx, double, rows * quantities * (members + 1));
    }
}

/* One case. Threads share out its parts, of which each area has one for the values, one for the ranks, and
 * one for each threshold. */
typedef struct {
    const tl_accumulator *accumulator;
    tl_case_id id;
    const tl_case *c;
    int parts; /* of an area */
} case_task;

enum { VALUES_PART, RANKS_PART, FIRST_THRESHOLD_PART };

static void add_sums(double *sums, const double *of_case)
{
    for (int i = 0; i < TL_VALUE_SUMS; i++)
        sums[i] += of_case[i];
}

static void add_values(const case_task *task, tl_cell cell, double *sums)
{
    const tl_accumulator *accumulator = task->accumulator;
    double of_case[TL_VALUE_SUMS] = {0};
    tl_partial_sums_add_values(task->c, &accumulator->areas.items[cell.area], of_case);
    add_sums(sums, of_case);
    if (!accumulator->strata)
        return;

    struct tm valid;
    gmtime_r(
        &(time_t){accumulator->starts[task->id.start] + tl_accumulator_lead_seconds(accumulator, cell.lead)},
        &valid);
    int season = (valid.tm_mon + 1) % 12 / 3;
    add_sums(stratum_of(accumulator, task->id.system, cell, season), of_case);
    add_sums(stratum_of(accumulator, task->id.system, cell, TL_SEASONS + valid.tm_hour), of_case);
}

static void add_events(const case_task *task, const tl_area *area, float threshold, double *sums)
{
    tl_partial_sums_add_events(task->c, area, threshold, sums);
    if (area->rows == 0)
        return;

    tl_neighbourhood_add_ensemble(task->c, area, threshold, sums + TL_AT_FRACTIONS);
    if (task->accumulator->threshold_sums == TL_THRESHOLD_SUMS)
        tl_neighbourhood_add_fields(task->c, area, threshold, sums + TL_AT_MEMBERS, sums + TL_AT_MEAN);
}

static void add_parts(void *payload, int64_t begin, int64_t end)
{
    const case_task *task = payload;
    const tl_accumulator *accumulator = task->accumulator;
    tl_case_id id = task->id;
    const double *thresholds = accumulator->quantities.items[id.quantity].thresholds;

    for (int item = (int)begin; item < end; item++) {
        int part = item % task->parts;
        tl_cell cell = {.area = item / task->parts,
                        .quantity = id.quantity,
                        .lead = id.lead,
                        .threshold =
                            part < FIRST_THRESHOLD_PART ? TL_NO_THRESHOLD : part - FIRST_THRESHOLD_PART};
        const tl_area *area = &accumulator->areas.items[cell.area];
        if (area->at_stations != task->c->at_stations)
            continue;
        double *sums = sums_of(accumulator, id.system, accumulator->blocks.of_start[id.start], cell);

        if (part == VALUES_PART)
            add_values(task, cell, sums);
        else if (part >= FIRST_THRESHOLD_PART)
            add_events(task, area, (float)thresholds[cell.threshold], sums);
        else if (accumulator->ranks[id.system])
            tl_partial_sums_add_ranks(task->c, area, ranks_of(accumulator, id.system, cell));
    }
}

void tl_accumulator_add(tl_ctx *ctx, const tl_accumulator *accumulator, tl_case_id id, tl_case *c)
{
    const size_t points_for_threads = 1 << 12;
    tl_case_summarise(ctx, c);

    case_task task = {.accumulator = accumulator,
                      .id = id,
                      .c = c,
                      .parts =
                          FIRST_THRESHOLD_PART + accumulator->quantities.items[id.quantity].n_thresholds};
    int64_t count = (int64_t)accumulator->areas.count * task.parts;
    tl_parallel_for(ctx, count, c->points < points_for_threads ? count : 1, add_parts, &task);
}

/* How many thresholds the truth reaches at every lead in the first area. A mean over those is defined in
 * every row. */
static int count_reached(const tl_accumulator *accumulator, int quantity)
{
    int persistence = tl_systems_baseline(&accumulator->systems, TL_PERSISTENCE);
    int thresholds = accumulator->quantities.items[quantity].n_thresholds;
    for (int t = 0; t < thresholds; t++) {
        for (int lead = 1; lead <= accumulator->leads; lead++) {
            tl_cell cell = {.quantity = quantity, .lead = lead, .threshold = t};
            if (!(tl_accumulator_score(accumulator, persistence, cell, TL_METRIC_FREQUENCY) > 0))
                return t;
        }
    }
    return thresholds;
}

void tl_accumulator_end(tl_ctx *ctx, tl_accumulator *accumulator)
{
    if (!tl_ok(ctx) || !accumulator->scoring->summarises)
        return;
    for (int q = 0; q < accumulator->quantities.count; q++)
        accumulator->averaged_thresholds[q] = count_reached(accumulator, q);
}

static bool has_what_it_needs(const tl_accumulator *accumulator, tl_cell cell, tl_metric metric)
{
    const tl_area *area = &accumulator->areas.items[cell.area];
    if (tl_metrics[metric].window > TL_MIN(area->rows, area->columns))
        return false;

    int persistence = tl_systems_baseline(&accumulator->systems, TL_PERSISTENCE);
    switch (tl_metrics[metric].need) {
    case TL_NEEDS_ENSEMBLE:
        return tl_systems_have_ensemble(&accumulator->systems);
    case TL_NEEDS_PRECIPITATION:
        /* A gauge does not measure tiny amounts. */
        return accumulator->quantities.items[cell.quantity].millimetre > 0 && !area->at_stations;
    case TL_NEEDS_UNDERGROUND:
        return !isnan(tl_accumulator_score(accumulator, persistence, cell, metric));
    default:
        return true;
    }
}

bool tl_accumulator_has(const tl_accumulator *accumulator, tl_cell cell, tl_metric metric)
{
    const tl_metric_row *row = &tl_metrics[metric];
    bool is_averaged = accumulator->scoring->summarises && row->orientation != TL_NOT_COMPARED;
    bool suits_cell = cell.threshold == TL_NO_THRESHOLD ? !row->of_events || is_averaged : row->of_events;
    if (!accumulator->is_scored[metric] || !suits_cell ||
        !tl_area_has(&accumulator->areas.items[cell.area], cell.quantity))
        return false;
    return accumulator->scoring->lists_every_metric || has_what_it_needs(accumulator, cell, metric);
}

size_t tl_accumulator_cell_size(const tl_accumulator *accumulator, tl_cell cell)
{
    if (cell.threshold != TL_NO_THRESHOLD)
        return accumulator->threshold_sums;
    return TL_VALUE_SUMS +
           (size_t)accumulator->averaged_thresholds[cell.quantity] * accumulator->threshold_sums;
}

void tl_accumulator_collect(const tl_accumulator *accumulator, int system, tl_cell cell, int block,
                            double *sums)
{
    size_t size = tl_accumulator_cell_size(accumulator, cell);
    int first = cell.lead == TL_ALL_LEADS ? 1 : cell.lead;
    int last = cell.lead == TL_ALL_LEADS ? accumulator->leads : cell.lead;
    for (cell.lead = first; cell.lead <= last; cell.lead++) {
        const double *own = sums_of(accumulator, system, block, cell);
        for (size_t i = 0; i < size; i++)
            sums[i] += own[i];
    }
}

double tl_accumulator_score_sums(const tl_accumulator *accumulator, int system, tl_cell cell,
                                 tl_metric metric, const double *sums)
{
    int members = accumulator->systems.items[system].members;
    if (cell.threshold != TL_NO_THRESHOLD || !tl_metrics[metric].of_events)
        return tl_metric_score(metric, sums, members);

    int count = accumulator->averaged_thresholds[cell.quantity];
    double total = 0;
    for (size_t t = 0; t < (size_t)count; t++)
        total += tl_metric_score(metric, sums + TL_VALUE_SUMS + t * accumulator->threshold_sums, members);
    return count > 0 ? total / count : NAN;
}

double tl_accumulator_score(const tl_accumulator *accumulator, int system, tl_cell cell, tl_metric metric)
{
    double sums[TL_MOST_CELL_SUMS];
    memset(sums, 0, tl_accumulator_cell_size(accumulator, cell) * sizeof *sums);
    for (int block = 0; block < accumulator->blocks.count; block++)
        tl_accumulator_collect(accumulator, system, cell, block, sums);
    return tl_accumulator_score_sums(accumulator, system, cell, metric, sums);
}

double tl_accumulator_stratum_score(const tl_accumulator *accumulator, int system, tl_cell cell, int stratum,
                                    tl_metric metric)
{
    return tl_metric_score(metric, stratum_of(accumulator, system, cell, stratum),
                           accumulator->systems.items[system].members);
}

double *tl_accumulator_rank_shares(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell)
{
    if (!accumulator->ranks[system] || cell.lead == TL_ALL_LEADS || cell.threshold != TL_NO_THRESHOLD)
        return NULL;

    size_t count = (size_t)accumulator->systems.items[system].members + 1;
    const double *ranks = ranks_of(accumulator, system, cell);
    double total = 0;
    for (size_t rank = 0; rank < count; rank++)
        total += ranks[rank];
    if (!(total > 0))
        return NULL;

    double *shares = TL_NEW(ctx, double, count);
    for (size_t rank = 0; rank < count; rank++)
        shares[rank] = ranks[rank] / total;
    return shares;
}
