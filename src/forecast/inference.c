#include "forecast/inference.h"

#include "base/memory.h"
#include "job/points.h"
#include "loader/loader.h"
#include "parallel/comm.h"
#include "plan/memory.h"
#include "rollout/forecast.h"

#include <strings.h>

static int last_lead(const tl_inference *inference)
{
    return tl_last_lead(inference->job->domains->model, (tl_forecaster){.steps = inference->steps});
}

/* Members without perturbations share the encoder's work in the first step, so many at a time. */
enum { AT_ONCE = 4 };

static void choose_members(tl_ctx *ctx, tl_inference *inference)
{
    tl_job *job = inference->job;
    const char *path = inference->perturbations;
    job->forecast_members = TL_MAX(inference->members, 1);
    if (inference->members > 1 && !(path && strcasecmp(path, "none") == 0)) {
        const tl_dataset *given = path ? tl_dataset_open(ctx, path) : NULL;
        if (given)
            tl_check_coverage(ctx, given);
        inference->perturber = tl_perturber_new(ctx, &job->domains->source, given);
    }
    tl_check(ctx, inference->members < 2 || inference->perturber || job->network->config->noise.channels > 0,
             "the model is deterministic and the inputs are not perturbed, so all members would be the same; "
             "train it with "
             "ensemble.members=4, or give --perturbations");
    job->at_once =
        inference->perturber ? 1 : TL_MIN((int)tl_units(job->forecast_members, job->ranks), AT_ONCE);
    job->perturber_bytes = inference->perturber ? tl_perturber_bytes(inference->perturber) : 0;
}

void tl_inference_begin(tl_ctx *ctx, tl_inference *inference, const int64_t *starts, size_t count)
{
    if (!tl_ok(ctx))
        return;
    const tl_source *source = &inference->job->domains->source;
    inference->ahead = tl_future_forcings_new(ctx, source);
    choose_members(ctx, inference);
    for (size_t s = 0; tl_ok(ctx) && s < count; s++) {
        for (int lead = 1 - source->input_times; lead <= 0; lead++) {
            tl_source_require(ctx, source, starts[s] + lead * source->timestep);
            if (inference->perturber)
                tl_perturber_require(ctx, inference->perturber, starts[s] + lead * source->timestep);
        }
        tl_future_forcings_check(ctx, inference->ahead, starts[s], last_lead(inference),
                                 inference->hold_forcings);
    }
    tl_job_place(ctx, inference->job, NULL, inference->steps);
    if (tl_ok(ctx))
        tl_job_load(ctx, inference->job, NULL);
    tl_keep_freed_memory();
}

typedef struct {
    const tl_inference *inference;
    int first; /* member of this round, in which each group of ranks has the next few */
    tl_outputs outputs;
} visitor;

static void gather(tl_workspace *w, tl_lead lead, void *payload)
{
    visitor *v = payload;
    const tl_job *job = v->inference->job;
    const tl_model *model = job->domains->model;
    int64_t rows = lead.forecast.rows / lead.members;
    int count = tl_comm_is_root() ? TL_MIN(job->groups * job->at_once, job->forecast_members - v->first)
                                  : lead.members;
    v->outputs.lead = lead.lead;
    for (int m = 0; m < count; m++) {
        tl_scope scope = tl_scope_open(w->ctx);
        const float *own =
            m < lead.members ? tl_read(w->ctx, tl_view(w, tl_rows(lead.forecast, m * rows, rows))) : NULL;
        v->outputs.member = v->first + m;
        v->outputs.values = tl_shard_gather(w->ctx, &model->shard, m / job->at_once * job->shards,
                                            model->graph->points.count, own, (size_t)lead.forecast.columns);
        if (tl_comm_is_root() && tl_ok(w->ctx))
            v->inference->visit(w->ctx, &v->outputs, v->inference->payload);
        tl_scope_close(w->ctx, scope);
    }
}

/* As in anemoi-inference, what an imputer has filled in is filled in again before each step. */
static tl_model with_holes_held(tl_ctx *ctx, const tl_job *job, const bool *holes)
{
    tl_model model = *job->domains->model;
    const tl_variables *variables = &model.config->variables;
    const int32_t *index = model.shard.index[TL_POINTS];
    model.held = TL_NEW(ctx, tl_held, (size_t)variables->n_inputs);
    model.n_held = 0;
    for (int v = 0; v < variables->n_inputs - variables->n_forcings; v++) {
        int32_t *rows = NULL, count = 0;
        for (int32_t i = 0; i < tl_own_points(&model.shard); i++) {
            if (!holes[(int64_t)(index ? index[i] : i) * variables->n_outputs + v])
                continue;
            rows = rows ? rows : TL_NEW(ctx, int32_t, (size_t)tl_own_points(&model.shard));
            rows[count++] = i;
        }
        if (rows)
            model.held[model.n_held++] =
                (tl_held){0, count, v, tl_upload(ctx, job->work.on, rows, (int64_t)4 * count)};
    }
    return model;
}

void tl_inference_forecast(tl_ctx *ctx, const tl_inference *inference, int64_t start)
{
    if (!tl_ok(ctx))
        return;
    tl_job *job = inference->job;
    const tl_source *source = &job->domains->source;
    tl_scope scope = tl_scope_open(ctx);
    visitor v = {inference, .outputs = {source, start, .holes = tl_find_holes(ctx, source, start)}};
    tl_model model = with_holes_held(ctx, job, v.outputs.holes);
    int offset = job->rank / job->shards * job->at_once;
    for (; tl_ok(ctx) && v.first + offset < job->forecast_members; v.first += job->groups * job->at_once) {
        tl_scope round = tl_scope_open(ctx);
        int first = v.first + offset;
        tl_draws draws = {{&start, 1, inference->steps},
                          .end = 1,
                          .seed = (uint64_t)job->recipe->train.seed,
                          .last_lead = last_lead(inference),
                          .ahead = inference->ahead,
                          .perturber = inference->perturber,
                          .member = first};
        tl_loader *loader = tl_loader_start(ctx, source, draws, job->work.on, job->plan.slots);
        tl_rollout_forecast(&job->work, &model, tl_loader_supply(loader),
                            (tl_forecaster){inference->steps, false, gather, &v, first,
                                            TL_MIN(job->at_once, job->forecast_members - first)});
        tl_scope_close(ctx, round);
    }
    tl_scope_close(ctx, scope);
}
