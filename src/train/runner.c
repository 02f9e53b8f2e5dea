#include "train/runner.h"

#include "base/memory.h"
#include "data/loader.h"
#include "model/rollout.h"
#include "parallel/team.h"
#include "train/budget.h"

static int last_lead(const tl_runner *runner)
{
    return tl_last_lead(runner->job->domains->model, (tl_forecaster){.steps = runner->steps});
}

void tl_runner_begin(tl_ctx *ctx, tl_runner *runner, const int64_t *starts, size_t count)
{
    if (!tl_ok(ctx))
        return;
    const tl_source *source = &runner->job->domains->source;
    runner->ahead = tl_ahead_new(ctx, source);
    for (size_t s = 0; tl_ok(ctx) && s < count; s++) {
        for (int lead = 1 - source->input_times; lead <= 0; lead++)
            tl_source_require(ctx, source, starts[s] + lead * source->timestep);
        tl_ahead_check(ctx, runner->ahead, starts[s], last_lead(runner), runner->hold_forcings);
    }
    tl_job_place(ctx, runner->job, NULL, runner->steps);
    if (tl_ok(ctx))
        tl_job_load(ctx, runner->job, NULL);
    tl_keep_freed_memory();
}

typedef struct {
    const tl_runner *runner;
    tl_outputs outputs;
} visitor;

static void gather(tl_work *w, tl_lead lead, void *payload)
{
    visitor *v = payload;
    const tl_model *model = v->runner->job->domains->model;
    tl_scope scope = tl_scope_open(w->ctx);
    v->outputs.lead = lead.lead;
    v->outputs.values =
        tl_shard_gather(w->ctx, &model->shard, model->graph->points.count,
                        tl_read(w->ctx, tl_view(w, lead.forecast)), (size_t)lead.forecast.columns);
    if (tl_leads() && tl_ok(w->ctx))
        v->runner->visit(w->ctx, &v->outputs, v->runner->payload);
    tl_scope_close(w->ctx, scope);
}

void tl_runner_forecast(tl_ctx *ctx, const tl_runner *runner, int64_t start)
{
    if (!tl_ok(ctx))
        return;
    tl_job *job = runner->job;
    const tl_source *source = &job->domains->source;
    tl_scope scope = tl_scope_open(ctx);
    visitor v = {runner, {source, start, .holes = tl_leads() ? tl_find_holes(ctx, source, start) : NULL}};
    tl_draws draws = {
        {&start, 1, runner->steps}, .end = 1, .last_lead = last_lead(runner), .ahead = runner->ahead};
    tl_loader *loader = tl_loader_start(ctx, source, draws, job->work.on, job->plan.slots);
    tl_rollout_forecast(&job->work, job->domains->model, tl_loader_supply(loader),
                        (tl_forecaster){runner->steps, false, gather, &v});
    tl_scope_close(ctx, scope);
}
