#include "verify/differences.h"

#include "base/threads.h"

struct tl_differences {
    const tl_accumulator *accumulator;
    const tl_bootstrap *bootstrap;
    tl_metric compared[TL_METRICS]; /* the scoring's metrics that have an orientation */
    int n_compared;
    tl_difference **of_cell; /* [cell_index]: [model, system, compared metric], or NULL */
};

/* One system's scores in one cell, under each resample. */
typedef struct {
    const tl_differences *differences;
    int system;
    tl_cell cell;
    const bool *is_in_cell;         /* [compared metric] */
    const double *sums;             /* [block, cell's sums] */
    double (*scores)[TL_RESAMPLES]; /* [compared metric] */
} resampling;

enum { THRESHOLD_SLOTS = TL_MAX_NUMBERS + 1 };

static size_t cell_index(const tl_accumulator *accumulator, tl_cell cell)
{
    size_t index = (size_t)cell.lead * (size_t)accumulator->areas.count + (size_t)cell.area;
    index = index * (size_t)accumulator->quantities.count + (size_t)cell.quantity;
    return index * THRESHOLD_SLOTS + (size_t)(cell.threshold - TL_NO_THRESHOLD);
}

static size_t pair_index(const tl_differences *differences, int system, int against)
{
    int pair = system * differences->accumulator->systems.count + against;
    return (size_t)pair * (size_t)differences->n_compared;
}

static double as_compared(tl_metric metric, double score)
{
    return tl_metrics[metric].orientation == TL_ZERO_IS_BEST ? fabs(score) : score;
}

static void score_resamples(void *payload, int64_t begin, int64_t end)
{
    const resampling *task = payload;
    const tl_differences *differences = task->differences;
    const tl_accumulator *accumulator = differences->accumulator;
    size_t size = tl_accumulator_cell_size(accumulator, task->cell);

    for (int r = (int)begin; r < end; r++) {
        double sums[TL_MOST_CELL_SUMS];
        tl_bootstrap_resample(differences->bootstrap, r, task->sums, size, sums);
        for (int k = 0; k < differences->n_compared; k++) {
            tl_metric metric = differences->compared[k];
            if (task->is_in_cell[k])
                task->scores[k][r] = as_compared(
                    metric, tl_accumulator_score_sums(accumulator, task->system, task->cell, metric, sums));
        }
    }
}

static resampling resample(tl_ctx *ctx, const tl_differences *differences, int system, tl_cell cell,
                           const bool *is_in_cell)
{
    const tl_accumulator *accumulator = differences->accumulator;
    size_t size = tl_accumulator_cell_size(accumulator, cell);
    double *sums = TL_NEW(ctx, double, (size_t)accumulator->blocks.count * size);
    for (int block = 0; block < accumulator->blocks.count; block++)
        tl_accumulator_collect(accumulator, system, cell, block, sums + (size_t)block * size);

    resampling task = {.differences = differences,
                       .system = system,
                       .cell = cell,
                       .is_in_cell = is_in_cell,
                       .sums = sums,
                       .scores = tl_alloc(ctx, (size_t)differences->n_compared, sizeof *task.scores)};
    tl_parallel_for(ctx, TL_RESAMPLES, TL_RESAMPLES / 4, score_resamples, &task);
    return task;
}

/* out: [compared metric] */
static void compare_pair(const resampling *one, const resampling *other, tl_difference *out)
{
    const tl_differences *differences = one->differences;
    const tl_accumulator *accumulator = differences->accumulator;
    bool are_compared = tl_systems_are_compared(&accumulator->systems, one->system, other->system);

    for (int k = 0; k < differences->n_compared; k++) {
        out[k] = (tl_difference){NAN, NAN};
        if (!are_compared || !one->is_in_cell[k])
            continue;

        tl_metric metric = differences->compared[k];
        double own = tl_accumulator_score(accumulator, one->system, one->cell, metric);
        double theirs = tl_accumulator_score(accumulator, other->system, one->cell, metric);
        out[k].value = as_compared(metric, own) - as_compared(metric, theirs);
        out[k].half_interval =
            tl_bootstrap_half_interval(differences->bootstrap, one->scores[k], other->scores[k]);
    }
}

static void compare_cell(tl_ctx *ctx, const tl_differences *differences, tl_cell cell)
{
    const tl_accumulator *accumulator = differences->accumulator;
    const tl_systems *systems = &accumulator->systems;
    tl_difference *all = TL_NEW(ctx, tl_difference, pair_index(differences, systems->n_models, 0));
    differences->of_cell[cell_index(accumulator, cell)] = all;

    bool is_in_cell[TL_METRICS] = {0};
    for (int k = 0; k < differences->n_compared; k++)
        is_in_cell[k] = tl_accumulator_has(accumulator, cell, differences->compared[k]);

    tl_scope scope = tl_scope_open(ctx);
    resampling *resampled = TL_NEW(ctx, resampling, (size_t)systems->count);
    for (int s = 0; s < systems->count; s++)
        resampled[s] = resample(ctx, differences, s, cell, is_in_cell);
    for (int s = 0; s < systems->n_models; s++)
        for (int against = 0; against < systems->count; against++)
            compare_pair(&resampled[s], &resampled[against], all + pair_index(differences, s, against));
    tl_scope_close(ctx, scope);
}

const tl_differences *tl_differences_new(tl_ctx *ctx, const tl_accumulator *accumulator)
{
    const tl_scoring *scoring = accumulator->scoring;
    tl_cell past_the_last = {.lead = accumulator->leads + 1, .threshold = TL_NO_THRESHOLD};
    tl_differences *differences = TL_NEW(ctx, tl_differences, 1);
    *differences =
        (tl_differences){.accumulator = accumulator,
                         .bootstrap = tl_bootstrap_new(ctx, accumulator->blocks.count),
                         .of_cell = TL_NEW(ctx, tl_difference *, cell_index(accumulator, past_the_last))};
    for (const tl_metric *metric = scoring->metrics; *metric != TL_NO_METRIC; metric++)
        if (tl_metrics[*metric].orientation != TL_NOT_COMPARED)
            differences->compared[differences->n_compared++] = *metric;

    tl_cell cell;
    for (cell.lead = scoring->summarises ? TL_ALL_LEADS : 1; cell.lead <= accumulator->leads; cell.lead++) {
        for (cell.area = 0; cell.area < accumulator->areas.count; cell.area++) {
            for (cell.quantity = 0; cell.quantity < accumulator->quantities.count; cell.quantity++) {
                int thresholds =
                    scoring->summarises ? 0 : accumulator->quantities.items[cell.quantity].n_thresholds;
                for (cell.threshold = TL_NO_THRESHOLD; cell.threshold < thresholds; cell.threshold++)
                    compare_cell(ctx, differences, cell);
            }
        }
    }
    return differences;
}

tl_difference tl_differences_get(const tl_differences *differences, int system, int against, tl_cell cell,
                                 tl_metric metric)
{
    const tl_difference *all = differences->of_cell[cell_index(differences->accumulator, cell)];
    if (all && system < differences->accumulator->systems.n_models)
        for (int k = 0; k < differences->n_compared; k++)
            if (differences->compared[k] == metric)
                return all[pair_index(differences, system, against) + (size_t)k];
    return (tl_difference){NAN, NAN};
}
