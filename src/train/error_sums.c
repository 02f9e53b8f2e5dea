#include "train/error_sums.h"

#include "base/ops.h"
#include "graph/area.h"
#include "kernels/reference.h"
#include "loader/loader.h"
#include "parallel/comm.h"
#include "rollout/forecast.h"
#include "train/intake.h"

/* The members of tl_error_terms, in the order in which they are stored. An ensemble's come last. */
enum { MODEL, PERSISTENCE, WEIGHT, MEMBER_ERROR, MEMBER_GAP, VARIANCE, TERMS };

static size_t term_size(const tl_error_sums *sums)
{
    return TL_WEIGHTINGS * sums->n_outputs;
}

static double *sums_of_lead(const tl_error_sums *sums, int lead)
{
    return sums->values + (size_t)(lead - 1) * TERMS * term_size(sums);
}

tl_error_terms tl_error_sums_at(const tl_error_sums *sums, int lead, tl_weighting weighting, size_t output)
{
    const double *at = sums_of_lead(sums, lead) + weighting * sums->n_outputs + output;
    size_t stride = term_size(sums);
    return (tl_error_terms){.weight = at[WEIGHT * stride],
                            .model = at[MODEL * stride],
                            .persistence = at[PERSISTENCE * stride],
                            .member_error = at[MEMBER_ERROR * stride],
                            .member_gap = at[MEMBER_GAP * stride],
                            .variance = at[VARIANCE * stride]};
}

tl_error_sums tl_error_sums_of_block(const tl_error_sums *sums, int block)
{
    tl_error_sums of_block = *sums;
    of_block.values += (size_t)block * sums->count;
    return of_block;
}

tl_error_sums tl_error_sums_new(tl_ctx *ctx, const tl_model *model, int steps, int blocks)
{
    tl_error_sums sums = {.n_outputs = (size_t)model->config->variables.n_outputs};
    sums.count = (size_t)steps * TERMS * term_size(&sums) + TL_MAX_LOSS_PARTS;
    sums.values = TL_NEW(ctx, double, sums.count * (size_t)blocks);
    return sums;
}

void tl_error_sums_add(tl_error_sums *sums, tl_error_sums more)
{
    for (size_t i = 0; i < more.count; i++)
        sums->values[i] += more.values[i];
}

static double *sums_of_loss(const tl_error_sums *sums)
{
    return sums->values + sums->count - TL_MAX_LOSS_PARTS;
}

double tl_error_terms_crps(tl_error_terms terms, int members, double alpha)
{
    return terms.member_error - terms.member_gap * (members - 1 + alpha) / (2 * (members - 1));
}

double tl_error_sums_loss(const tl_error_sums *sums, int part)
{
    return sums_of_loss(sums)[part];
}

static tl_scored_samples prepare(tl_ctx *ctx, tl_job *job, size_t domain, tl_samples samples, bool by_area)
{
    tl_scored_samples scored = {.job = job, .domain = &job->domains[domain], .samples = samples};
    const tl_graph *graph = scored.domain->model->graph;
    const tl_shard *shard = &scored.domain->model->shard;
    size_t count = (size_t)tl_shard_own_points(shard);

    tl_scope scope = tl_scope_open(ctx);
    const double *areas = by_area ? tl_grid_areas(ctx, scored.domain->layout.grid) : NULL;
    float *weights = TL_NEW(ctx, float, TL_WEIGHTINGS * count);
    for (size_t i = 0; i < count; i++) {
        size_t point = shard->index[TL_POINTS] ? (size_t)shard->index[TL_POINTS][i] : i;
        tl_weighting side = point < graph->n_regional ? TL_INSIDE_REGION : TL_OUTSIDE_REGION;
        weights[side * count + i] = areas ? (float)areas[point] : 0;
        weights[TL_AS_IN_LOSS * count + i] = graph->weights[point];
        weights[TL_REGION_AS_IN_LOSS * count + i] = side == TL_INSIDE_REGION ? graph->weights[point] : 0;
    }

    tl_tensor on_device =
        tl_from_floats(ctx, weights, job->work.on.device, TL_SHAPE(TL_WEIGHTINGS, (int64_t)count));
    scored.weights = tl_scope_return(ctx, scope, on_device);
    return scored;
}

tl_scored_samples tl_error_sums_prepare(tl_ctx *ctx, tl_job *job, size_t domain, tl_samples samples)
{
    return prepare(ctx, job, domain, samples, true);
}

tl_scored_samples tl_error_sums_prepare_as_in_loss(tl_ctx *ctx, tl_job *job, size_t domain,
                                                   tl_samples samples)
{
    return prepare(ctx, job, domain, samples, false);
}

/* The terms take dozens of temporaries. On a CPU, those must be small enough to stay in the cache, and for
 * malloc to use them again instead of mapping new pages. */
static int64_t points_at_once(const tl_workspace *w, const tl_lead *lead)
{
    enum { NUMBERS = 32000, FEWEST_POINTS = 32 };
    if (tl_like_gpu(w->on))
        return w->tile_rows;
    return TL_MAX(NUMBERS / (lead->members * lead->truth.columns), FEWEST_POINTS);
}

/* Sets the terms of `count` points from `first` on, each as [point, output]. Returns how many it has set. */
static size_t terms_of_points(tl_workspace *w, const tl_lead *lead, int64_t first, int64_t count,
                              tl_tensor terms[TERMS])
{
    tl_ctx *ctx = w->ctx;
    tl_tensor target = tl_view(w, tl_rows(lead->truth, first, count));
    tl_tensor start = tl_view(w, tl_rows(lead->start, first, count));
    tl_tensor all_members =
        tl_reshape(ctx, tl_view(w, lead->forecast), TL_SHAPE(lead->members, lead->truth.rows, -1));
    tl_tensor members = tl_narrow(ctx, all_members, 1, first, count);
    tl_tensor mean = tl_scale(ctx, tl_sum(ctx, members, 0), 1.0 / lead->members);

    terms[MODEL] = tl_reference_squared_error(ctx, mean, target);
    terms[PERSISTENCE] = tl_reference_squared_error(ctx, start, target);
    terms[WEIGHT] = tl_cast(ctx, TL_OP("isfinite", TL_T(target)), TS_FLOAT32);
    if (lead->members <= 1)
        return MEMBER_ERROR;

    tl_reference_crps_terms(ctx, members, target, terms + MEMBER_ERROR);
    tl_tensor apart = tl_sub(ctx, members, mean);
    tl_tensor variance = tl_scale(ctx, tl_sum(ctx, tl_mul(ctx, apart, apart), 0), 1.0 / (lead->members - 1));
    terms[VARIANCE] = tl_mul(ctx, variance, terms[WEIGHT]);
    return TERMS;
}

typedef struct {
    const tl_scored_samples *scored;
    int64_t sample;
    const tl_error_sums *sums;
} visitor;

static void add_lead(tl_workspace *w, tl_lead lead, void *payload)
{
    tl_ctx *ctx = w->ctx;
    const visitor *v = payload;
    const tl_scored_samples *scored = v->scored;
    if (v->sample == 0 && scored->visit_first)
        scored->visit_first(w, lead, scored->payload);

    tl_error_sums of_block =
        tl_error_sums_of_block(v->sums, scored->blocks.count > 0 ? scored->blocks.of_start[v->sample] : 0);
    double *sums = sums_of_lead(&of_block, lead.lead);
    for (int part = 0; part < TL_MAX_LOSS_PARTS; part++)
        sums_of_loss(&of_block)[part] += lead.loss.parts[part];

    int64_t at_once = points_at_once(w, &lead);
    for (int64_t first = 0; first < lead.truth.rows; first += at_once) {
        tl_scope scope = tl_scope_open(ctx);
        int64_t count = TL_MIN(at_once, lead.truth.rows - first);
        tl_tensor terms[TERMS];
        size_t n_terms = terms_of_points(w, &lead, first, count, terms);

        tl_tensor weights = tl_narrow(ctx, scored->weights, 1, first, count);
        for (size_t k = 0; k < n_terms; k++)
            terms[k] = TL_OP("mm", TL_T(weights), TL_T(terms[k]));
        const float *of_tile = tl_read(ctx, tl_cat(ctx, 0, terms, n_terms));
        for (size_t i = 0; of_tile && i < n_terms * term_size(v->sums); i++)
            sums[i] += of_tile[i];
        tl_scope_close(ctx, scope);
    }
}

/* Each set of ranks that together hold the whole graph takes whole forecasts, with all their members. */
static tl_draws draws_of(const tl_scored_samples *scored)
{
    const tl_job *job = scored->job;
    int64_t count = (int64_t)scored->samples.count;
    return (tl_draws){.samples = scored->samples,
                      .end = count,
                      .seed = (uint64_t)job->recipe->train.seed,
                      .last_lead = scored->samples.steps,
                      .batch = count,
                      .replica = TL_MAX(job->rank, 0) / job->shards,
                      .replicas = job->ranks / job->shards,
                      .screener = tl_intake_screener(job, job->shards)};
}

bool tl_error_sums_compute(tl_ctx *ctx, const tl_scored_samples *scored, const tl_stop *stop,
                           tl_error_sums *sums)
{
    tl_job *job = scored->job;
    const tl_source *source = &scored->domain->source;
    int blocks = TL_MAX(scored->blocks.count, 1);
    *sums = tl_error_sums_new(ctx, scored->domain->model, scored->samples.steps, blocks);

    tl_scope scope = tl_scope_open(ctx);
    tl_draws draws = draws_of(scored);
    tl_loader *loader = tl_loader_start(ctx, source, draws, job->work.on, job->plan.slots);
    visitor payload = {.scored = scored, .sums = sums};
    tl_forecaster forecaster = {.steps = scored->samples.steps,
                                .scored = true,
                                .skips_loss = scored->skips_loss,
                                .visit = add_lead,
                                .payload = &payload,
                                .members = job->recipe->ensemble.members};

    /* A rank that has no sample left still takes part in each round's checks. */
    int64_t own = tl_loader_share_of(draws.batch, draws.replica, draws.replicas);
    int64_t rounds = tl_divide_up(draws.batch, draws.replicas), round = 0;
    for (; round < rounds; round++) {
        if (tl_comm_any(ctx, tl_stop_requested(stop)))
            break;
        tl_scope one = tl_scope_open(ctx);
        tl_batch_readings readings = tl_intake_watch(ctx, job, loader, 1);
        payload.sample = round * draws.replicas + draws.replica;
        if (round < own)
            tl_rollout_forecast(&job->work, scored->domain->model, tl_loader_provider(loader), forecaster);
        tl_intake_require_sound(ctx, source, loader, readings);
        tl_scope_close(ctx, one);
    }

    tl_comm_sum(ctx, sums->values, sums->count * (size_t)blocks);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) && round == rounds;
}
