#include "train/forecast.h"

#include "base/memory.h"
#include "data/forecast_file.h"
#include "data/loader.h"
#include "model/rollout.h"
#include "parallel/team.h"
#include "train/budget.h"

/* [point, output]: what is masked, and, as in Anemoi, what an imputer fills in at the first input time. */
static const bool *find_holes(tl_ctx *ctx, const tl_source *source, int64_t time)
{
    const tl_variables *variables = source->variables;
    size_t count = source->grid->count, width = (size_t)variables->count,
           outputs = (size_t)variables->n_outputs;
    bool *holes = TL_NEW(ctx, bool, count * outputs);
    tl_scope scope = tl_scope_open(ctx);
    tl_source raw = *source;
    raw.fill_targets = false;
    tl_source_select(ctx, &raw, NULL, count);
    bool imputes = false;
    for (int v = variables->n_forcings; v < variables->n_inputs; v++)
        imputes |= !isnan(variables->items[v].fill);
    float *state = imputes ? TL_NEW(ctx, float, count * width) : NULL;
    if (state)
        tl_source_read(ctx, &raw, time - (source->input_times - 1) * source->timestep, 0, state,
                       TL_NEW(ctx, char, tl_source_room(source)));
    for (size_t i = 0; i < count; i++) {
        const tl_feed *feeds = source->feeds[i < source->grid->parts[TL_REGION].count ? TL_REGION : TL_GLOBE];
        for (size_t o = 0, v = (size_t)variables->n_forcings; o < outputs; o++, v++)
            holes[i * outputs + o] =
                feeds[v].masked || (state && variables->items[v].role == TL_PROGNOSTIC &&
                                    !isnan(variables->items[v].fill) && isnan(state[i * width + v]));
    }
    tl_scope_close(ctx, scope);
    return holes;
}

typedef struct {
    const tl_model *model;
    tl_forecast_file *file; /* of rank 0 */
    const bool *holes;
} writer;

static void write_lead(tl_work *w, tl_lead lead, void *payload)
{
    const writer *to = payload;
    tl_scope scope = tl_scope_open(w->ctx);
    const float *all =
        tl_shard_gather(w->ctx, &to->model->shard, to->model->graph->points.count,
                        tl_read(w->ctx, tl_view(w, lead.forecast)), (size_t)lead.forecast.columns);
    if (to->file)
        tl_forecast_file_write(w->ctx, to->file, lead.lead, all, to->holes);
    tl_scope_close(w->ctx, scope);
}

json_t *tl_forecast(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request)
{
    if (!tl_ok(ctx))
        return NULL;
    const tl_source *source = &job->domains->source;
    writer to = {.model = job->domains->model};
    tl_forecaster forecaster = {request->steps, false, write_lead, &to};
    tl_draws draws = {{(int64_t[]){request->time}, 1, request->steps},
                      .end = 1,
                      .last_lead = tl_last_lead(job->domains->model, forecaster)};
    /* Later dates give the forcings of later steps. */
    for (int lead = 1 - source->input_times; lead <= draws.last_lead; lead++)
        tl_source_require(ctx, source, request->time + lead * source->timestep);
    tl_job_place(ctx, job, NULL, request->steps);
    if (!tl_ok(ctx))
        return NULL;

    tl_scope scope = tl_scope_open(ctx);
    tl_job_load(ctx, job, NULL);
    if (tl_leads()) {
        to.holes = find_holes(ctx, source, request->time);
        to.file = tl_forecast_file_create(ctx, request->output, source, request->time, request->steps,
                                          request->region_only);
    }
    tl_keep_freed_memory();
    tl_loader *loader = tl_loader_start(ctx, source, draws, job->work.on, job->plan.slots);
    tl_rollout_forecast(&job->work, job->domains->model, tl_loader_supply(loader), forecaster);
    if (to.file)
        tl_forecast_file_publish(ctx, to.file);
    tl_scope_close(ctx, scope);
    size_t points = request->region_only ? source->grid->parts[TL_REGION].count : source->grid->count;
    return tl_json_own(ctx, json_pack("{ss ss si sI}", "output", request->output, "date",
                                      tl_date_label(request->time).text, "steps", request->steps, "points",
                                      (json_int_t)points));
}
