#include "train/forecast.h"

#include "base/ops.h"
#include "data/forecast_file.h"
#include "model/rollout.h"

/* [count, point, variable], ending at `last`. */
static tl_tensor read_states(tl_ctx *ctx, const tl_job *job, int64_t last, int count, int n_inputs)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_source *source = &job->domains->source;
    size_t size = source->grid->count * (size_t)source->variables->count;
    float *states = TL_NEW(ctx, float, (size_t)count * size);
    for (int i = 0; n_inputs > 0 && i < count; i++)
        tl_source_read(ctx, source, last - (count - 1 - i) * source->timestep, n_inputs,
                       states + (size_t)i * size);
    tl_shape shape = TL_SHAPE(count, (int64_t)source->grid->count, source->variables->count);
    return tl_scope_return(ctx, scope, tl_from_floats(ctx, states, job->device, shape));
}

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
    bool imputes = false;
    for (int v = variables->n_forcings; v < variables->n_inputs; v++)
        imputes |= !isnan(variables->items[v].fill);
    float *state = imputes ? TL_NEW(ctx, float, count * width) : NULL;
    if (state)
        tl_source_read(ctx, &raw, time - (source->input_times - 1) * source->timestep, 0, state);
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

json_t *tl_forecast(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request)
{
    if (!tl_ok(ctx))
        return NULL;
    const tl_source *source = &job->domains->source;
    const tl_variables *variables = source->variables;
    /* Later dates give the forcings of later steps. */
    for (int lead = 1 - source->input_times; lead < (variables->n_forcings > 0 ? request->steps : 1); lead++)
        tl_source_require(ctx, source, request->time + lead * source->timestep);

    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    tl_job_load(ctx, job, NULL);
    const bool *holes = find_holes(ctx, source, request->time);
    tl_forecast_file *file = tl_forecast_file_create(ctx, request->output, source, request->time,
                                                     request->steps, request->region_only);
    tl_keep_freed_memory();
    tl_scope step = tl_scope_open(ctx);
    tl_tensor history =
        tl_history(ctx, job->domains->model,
                   read_states(ctx, job, request->time, source->input_times, variables->n_inputs));
    for (int lead = 1; tl_ok(ctx) && lead <= request->steps; lead++) {
        history = tl_scope_return(ctx, step, history);
        tl_tensor forecast = tl_model_step(ctx, job->domains->model, history);
        tl_forecast_file_write(ctx, file, lead, tl_read(ctx, forecast), holes);
        if (lead < request->steps) {
            tl_tensor state =
                read_states(ctx, job, request->time + lead * source->timestep, 1, variables->n_forcings);
            history = tl_advance(ctx, job->domains->model, history, forecast,
                                 TL_OP("squeeze.dim", TL_T(state), TL_I(0)));
        }
    }
    tl_forecast_file_publish(ctx, file);
    tl_scope_close(ctx, scope);
    size_t points = request->region_only ? source->grid->parts[TL_REGION].count : source->grid->count;
    return tl_json_own(ctx, json_pack("{ss ss si sI}", "output", request->output, "date",
                                      tl_date_label(request->time).text, "steps", request->steps, "points",
                                      (json_int_t)points));
}
