#include "verify/accumulator.h"

#include "base/memory.h"
#include "base/threads.h"

enum { MOST_SPECTRA = 32, MEMBERS_IN_SPECTRA = 4 };

static size_t row_size(const tl_accumulator *accumulator)
{
    return accumulator->offsets[accumulator->truth->quantities.count];
}

static size_t block_size(const tl_accumulator *accumulator)
{
    return (size_t)accumulator->starts.steps * (size_t)accumulator->areas.count * row_size(accumulator);
}

/* Those of the first block. */
static double *sums_of(const tl_accumulator *accumulator, int system, tl_cell cell)
{
    return accumulator->systems[system].sums +
           (size_t)((cell.lead - 1) * accumulator->areas.count + cell.area) * row_size(accumulator) +
           accumulator->offsets[cell.quantity] +
           (cell.threshold < 0 ? 0 : TL_SUMS + cell.threshold * TL_EVENT_SUMS);
}

/* Whatever its threshold. */
static size_t index_of(const tl_accumulator *accumulator, tl_cell cell)
{
    return (size_t)((cell.lead - 1) * accumulator->areas.count + cell.area) *
               (size_t)accumulator->truth->quantities.count +
           (size_t)cell.quantity;
}

static double *ranks_of(const tl_accumulator *accumulator, int system, tl_cell cell)
{
    return accumulator->systems[system].ranks +
           index_of(accumulator, cell) * (size_t)(accumulator->systems[system].members + 1);
}

static double *power_of(const tl_accumulator *accumulator, const tl_spectra *spectra, int system,
                        int which_lead, int quantity, tl_spectrum_kind kind)
{
    size_t row =
        (size_t)(system * TL_SPECTRUM_LEADS + which_lead) * (size_t)accumulator->truth->quantities.count +
        (size_t)quantity;
    return spectra->power + (row * TL_SPECTRA + kind) * (size_t)(spectra->meter.bins + 1);
}

/* Blocks are of equal length in time, and empty ones do not count. */
static int divide(tl_ctx *ctx, tl_accumulator *accumulator)
{
    const int64_t *times = accumulator->starts.times;
    int64_t span = times[accumulator->starts.count - 1] - times[0] + 1;
    int64_t blocks = TL_MIN(
        TL_MAX((span + accumulator->truth->source.timestep) / accumulator->block_seconds, 1), TL_MOST_BLOCKS);
    accumulator->block_seconds = tl_units(span, blocks);
    accumulator->block_of = TL_NEW(ctx, int, accumulator->starts.count);
    for (size_t s = 1; s < accumulator->starts.count; s++)
        accumulator->block_of[s] =
            accumulator->block_of[s - 1] + ((times[s] - times[0]) / accumulator->block_seconds !=
                                            (times[s - 1] - times[0]) / accumulator->block_seconds);
    return accumulator->block_of[accumulator->starts.count - 1] + 1;
}

static void begin_spectra(tl_ctx *ctx, tl_accumulator *accumulator)
{
    const tl_cutout *grid = accumulator->truth->source.grid;
    bool regional = grid->parts[TL_REGION].dataset != NULL;
    tl_spectrometer meters[] = {tl_regional_spectrometer(ctx, &grid->parts[TL_REGION]),
                                tl_zonal_spectrometer(ctx, grid)};
    for (int m = 0; m < 2; m++)
        if (meters[m].bins > 1)
            accumulator->spectra[accumulator->n_spectra++] = (tl_spectra){
                m && regional, meters[m],
                TL_NEW(ctx, double,
                       (size_t)(accumulator->n_checkpoints * TL_SPECTRUM_LEADS * TL_SPECTRA) *
                           (size_t)accumulator->truth->quantities.count * (size_t)(meters[m].bins + 1))};
    for (int lead = 1; lead <= accumulator->starts.steps && accumulator->n_spectrum_leads < TL_SPECTRUM_LEADS;
         lead++)
        if (lead == 1 || lead == accumulator->starts.steps || tl_lead_hours(accumulator, lead) == 24)
            accumulator->spectrum_leads[accumulator->n_spectrum_leads++] = lead;
}

void tl_accumulator_begin(tl_ctx *ctx, tl_accumulator *accumulator)
{
    tl_quantities quantities = accumulator->truth->quantities;
    int blocks = divide(ctx, accumulator), count = accumulator->n_checkpoints + TL_BASELINES;
    accumulator->bootstrap = tl_bootstrap_new(ctx, blocks);
    accumulator->offsets = TL_NEW(ctx, size_t, (size_t)quantities.count + 1);
    for (int q = 0; q < quantities.count; q++)
        accumulator->offsets[q + 1] =
            accumulator->offsets[q] + (size_t)(TL_SUMS + quantities.items[q].n_thresholds * TL_EVENT_SUMS);
    int64_t bytes = (int64_t)(block_size(accumulator) * sizeof(double)) * blocks * count;
    if (!tl_require(
            ctx, bytes <= (int64_t)4 << 30,
            "the scores would take %s, over the limit of 4 GiB; give fewer --steps, --variables or --areas",
            tl_bytes_label(bytes).text))
        return;
    for (tl_system *s = accumulator->systems; s < accumulator->systems + count; s++) {
        s->sums = TL_NEW(ctx, double, (size_t)blocks * block_size(accumulator));
        if (s->members > 1)
            s->ranks = TL_NEW(ctx, double,
                              index_of(accumulator, (tl_cell){.lead = accumulator->starts.steps + 1}) *
                                  (size_t)(s->members + 1));
    }
    begin_spectra(ctx, accumulator);
}

static void add_spectra(tl_ctx *ctx, const tl_accumulator *accumulator, int system, int which_lead,
                        int quantity, const tl_case *c)
{
    int members = TL_MIN(c->members, MEMBERS_IN_SPECTRA);
    for (const tl_spectra *s = accumulator->spectra; s < accumulator->spectra + accumulator->n_spectra; s++) {
        if (!tl_can_measure(&s->meter, c->truth) || !tl_can_measure(&s->meter, c->mean))
            continue;
        for (tl_spectrum_kind kind = 0; kind < (c->members > 1 ? TL_SPECTRA : TL_OF_MEAN); kind++) {
            double *power = power_of(accumulator, s, system, which_lead, quantity, kind);
            power[s->meter.bins]++;
            if (kind != TL_OF_MEMBERS)
                tl_add_power(ctx, &s->meter, kind == TL_OF_TRUTH ? c->truth : c->mean, 1, power);
            /* The last ones, since the control starts unperturbed. */
            for (int m = c->members - members; kind == TL_OF_MEMBERS && m < c->members; m++)
                tl_add_power(ctx, &s->meter, c->values + (size_t)m * c->points, 1.0 / members, power);
        }
    }
}

void tl_accumulator_add(tl_ctx *ctx, const tl_accumulator *accumulator, int system, size_t start, int lead,
                        int quantity, tl_case *c)
{
    const tl_analysis *truth = accumulator->truth;
    const tl_quantity *q = &truth->quantities.items[quantity];
    c->truth = truth->fields + (size_t)quantity * truth->points;
    c->tiny = (float)(q->millimetre / 10);
    if (truth->surface_hpa && q->level > 0) {
        bool *buried = TL_NEW(ctx, bool, c->points);
        for (size_t i = 0; i < c->points; i++)
            buried[i] = truth->surface_hpa[i] < (float)q->level;
        c->buried = buried;
    }
    tl_summarise(ctx, c);
    size_t block = (size_t)accumulator->block_of[start] * block_size(accumulator);
    for (tl_cell cell = {0, quantity, lead, -1}; cell.area < accumulator->areas.count; cell.area++) {
        const tl_area *area = &accumulator->areas.items[cell.area];
        double *sums = sums_of(accumulator, system, cell) + block;
        tl_add_sums(c, area, sums);
        for (size_t t = 0; t < (size_t)q->n_thresholds; t++)
            tl_add_events(ctx, c, area, (float)q->thresholds[t], sums + TL_SUMS + t * TL_EVENT_SUMS);
        if (c->members > 1)
            tl_add_ranks(c, area, ranks_of(accumulator, system, cell));
    }
    /* An odd stride goes through the times of day. */
    bool measured = system < accumulator->n_checkpoints &&
                    start % ((size_t)tl_units((int64_t)accumulator->starts.count, MOST_SPECTRA) | 1) == 0;
    for (int which = 0; measured && which < accumulator->n_spectrum_leads; which++)
        if (accumulator->spectrum_leads[which] == lead)
            add_spectra(ctx, accumulator, system, which, quantity, c);
}

bool tl_applies(const tl_accumulator *accumulator, tl_cell cell, tl_metric metric)
{
    const tl_quantity *quantity = &accumulator->truth->quantities.items[cell.quantity];
    const tl_area *area = &accumulator->areas.items[cell.area];
    bool ensemble = false;
    for (int s = 0; s < accumulator->n_checkpoints; s++)
        ensemble |= accumulator->systems[s].members > 1;
    if ((cell.threshold >= 0) != (metric >= TL_FIRST_OF_EVENTS))
        return false;
    if (metric >= TL_FSS)
        return tl_windows[metric - TL_FSS] <= TL_MIN(area->rows, area->columns);
    if (metric == TL_TINY || metric == TL_TINY_OBSERVED)
        return quantity->millimetre > 0;
    if (metric == TL_BURIED_RMSE || metric == TL_RUNAWAYS)
        return !isnan(tl_score(accumulator, accumulator->n_checkpoints + TL_PERSISTENCE, cell, metric));
    return ensemble || (metric != TL_FAIR_CRPS && metric != TL_SPREAD && metric != TL_SPREAD_RATIO &&
                        metric != TL_BRIER_SCORE);
}

enum { MOST_SUMS = TL_MAX((int)TL_SUMS, (int)TL_EVENT_SUMS) };

static size_t count_of(tl_cell cell)
{
    return cell.threshold < 0 ? (size_t)TL_SUMS : (size_t)TL_EVENT_SUMS;
}

double tl_score(const tl_accumulator *accumulator, int system, tl_cell cell, tl_metric metric)
{
    double total[MOST_SUMS] = {0};
    const double *sums = sums_of(accumulator, system, cell);
    for (int b = 0; b < accumulator->bootstrap->blocks; b++, sums += block_size(accumulator))
        for (size_t i = 0; i < count_of(cell); i++)
            total[i] += sums[i];
    return tl_metric_of(metric, total, accumulator->systems[system].members);
}

static double *divided(tl_ctx *ctx, const double *values, int count, double divisor)
{
    double *shares = divisor > 0 ? TL_NEW(ctx, double, (size_t)count) : NULL;
    for (int i = 0; shares && i < count; i++)
        shares[i] = values[i] / divisor;
    return shares;
}

double *tl_rank_shares(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell)
{
    int members = accumulator->systems[system].members;
    double total = 0;
    for (int rank = 0; members > 1 && rank <= members; rank++)
        total += ranks_of(accumulator, system, cell)[rank];
    return members > 1 ? divided(ctx, ranks_of(accumulator, system, cell), members + 1, total) : NULL;
}

double *tl_mean_power(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_spectra *spectra, int system,
                      int which_lead, int quantity, tl_spectrum_kind kind)
{
    const double *power = power_of(accumulator, spectra, system, which_lead, quantity, kind);
    return divided(ctx, power, spectra->meter.bins, power[spectra->meter.bins]);
}

typedef struct {
    const tl_accumulator *accumulator;
    tl_cell cell;
    bool wanted[TL_METRICS];
    double (*scores)[TL_METRICS][TL_RESAMPLES]; /* [system] */
} resampling;

static double compared(tl_metric metric, double score)
{
    return metric == TL_BIAS ? fabs(score) : score;
}

static void resample(void *payload, int64_t begin, int64_t end)
{
    const resampling *job = payload;
    const tl_accumulator *accumulator = job->accumulator;
    for (int s = 0; s < accumulator->n_checkpoints + TL_BASELINES; s++) {
        for (int r = (int)begin; r < end; r++) {
            double sums[MOST_SUMS];
            tl_resample(accumulator->bootstrap, r, sums_of(accumulator, s, job->cell),
                        block_size(accumulator), count_of(job->cell), sums);
            for (tl_metric m = 0; m < TL_METRICS; m++)
                if (job->wanted[m])
                    job->scores[s][m][r] =
                        compared(m, tl_metric_of(m, sums, accumulator->systems[s].members));
        }
    }
}

static size_t gaps_of_cell(const tl_accumulator *accumulator)
{
    return (size_t)accumulator->n_checkpoints * (size_t)(accumulator->n_checkpoints + TL_BASELINES) *
           TL_METRICS;
}

static void find_gaps(tl_ctx *ctx, const tl_accumulator *accumulator, tl_cell cell, tl_gap *gap)
{
    int count = accumulator->n_checkpoints + TL_BASELINES;
    tl_scope scope = tl_scope_open(ctx);
    resampling job = {accumulator, cell, .scores = tl_alloc(ctx, (size_t)count, sizeof *job.scores)};
    for (tl_metric m = 0; m < TL_METRICS; m++)
        job.wanted[m] = tl_metric_names[m].sense != 0 && tl_applies(accumulator, cell, m);
    tl_parallel_for(ctx, TL_RESAMPLES, 250, resample, &job);
    for (int s = 0; s < accumulator->n_checkpoints; s++)
        for (int other = 0; other < count; other++)
            for (tl_metric m = 0; m < TL_METRICS; m++, gap++)
                *gap = job.wanted[m] && tl_is_compared(accumulator, s, other)
                           ? (tl_gap){compared(m, tl_score(accumulator, s, cell, m)) -
                                          compared(m, tl_score(accumulator, other, cell, m)),
                                      tl_half_interval(accumulator->bootstrap, job.scores[s][m],
                                                       job.scores[other][m])}
                           : (tl_gap){NAN, NAN};
    tl_scope_close(ctx, scope);
}

void tl_accumulator_end(tl_ctx *ctx, tl_accumulator *accumulator)
{
    tl_quantities quantities = accumulator->truth->quantities;
    accumulator->gaps =
        TL_NEW(ctx, tl_gap *, index_of(accumulator, (tl_cell){.lead = accumulator->starts.steps + 1}));
    for (tl_cell cell = {.lead = 1}; cell.lead <= accumulator->starts.steps; cell.lead++) {
        for (cell.area = 0; cell.area < accumulator->areas.count; cell.area++) {
            for (cell.quantity = 0; cell.quantity < quantities.count; cell.quantity++) {
                int thresholds = quantities.items[cell.quantity].n_thresholds;
                tl_gap *gaps = accumulator->gaps[index_of(accumulator, cell)] =
                    TL_NEW(ctx, tl_gap, (size_t)(1 + thresholds) * gaps_of_cell(accumulator));
                for (cell.threshold = -1; cell.threshold < thresholds;
                     cell.threshold++, gaps += gaps_of_cell(accumulator))
                    find_gaps(ctx, accumulator, cell, gaps);
            }
        }
    }
}

tl_gap tl_gap_of(const tl_accumulator *accumulator, int system, int against, tl_cell cell, tl_metric metric)
{
    const tl_gap *gaps = accumulator->gaps[index_of(accumulator, cell)] +
                         (size_t)(1 + cell.threshold) * gaps_of_cell(accumulator);
    return gaps[(size_t)(system * (accumulator->n_checkpoints + TL_BASELINES) + against) * TL_METRICS +
                metric];
}
