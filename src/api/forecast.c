/* The public API's forecasts. */
#include "api/call.h"
#include "api/info.h"
#include "forecast/arrays.h"
#include "forecast/driving.h"
#include "forecast/session.h"

#include <stdlib.h>

struct tlkit_forecast {
    tl_ctx ctx;
    tlkit_inputs inputs;
    tl_inference inference;
    const tlkit_model_info *info;

    /* Of the latest start. The scope owns the other two, which are NULL unless that start has succeeded. */
    tl_scope start_scope;
    tl_session_data *data;
    tl_session *session;
};

static void check_options(tl_ctx *ctx, const tlkit_forecast_options *options)
{
    if (!options->checkpoint)
        tl_fail_usage(ctx, "the option checkpoint is NULL; give the path of a checkpoint");
    if ((unsigned)options->inputs > TLKIT_MEMBER_ARRAYS)
        tl_fail_usage(ctx, "the option inputs is %d; give TLKIT_DATASETS, TLKIT_ARRAY or TLKIT_MEMBER_ARRAYS",
                      (int)options->inputs);
    if (options->members > TL_MOST_MEMBERS)
        tl_fail_usage(ctx, "the option members is %zu; give at most %d", options->members, TL_MOST_MEMBERS);
    if (options->perturbations && options->inputs != TLKIT_DATASETS)
        tl_fail_usage(ctx,
                      "the option perturbations is for datasets; perturb arrays yourself, and give them as "
                      "TLKIT_MEMBER_ARRAYS");
}

static tl_job *open_job(tl_ctx *ctx, const tlkit_forecast_options *options)
{
    const json_t *settings = tl_call_settings(ctx, options->recipe, options->overrides, options->n_overrides);
    if (!tl_ok(ctx))
        return NULL;
    const tl_checkpoint *checkpoint = tl_checkpoint_open(ctx, tl_format(ctx, "%s", options->checkpoint));
    if (options->inputs == TLKIT_DATASETS)
        return tl_job_for_forecast(ctx, checkpoint, settings, options->domain);
    return tl_job_without_data(ctx, checkpoint, settings, options->domain);
}

static void open_forecast(tlkit_forecast *forecast, const tlkit_forecast_options *given)
{
    tl_ctx *ctx = &forecast->ctx;
    tlkit_forecast_options options = {0};
    tl_call_copy_options(ctx, &options, sizeof options, given,
                         TL_END_OF(tlkit_forecast_options, hold_forcings));
    check_options(ctx, &options);
    if (!tl_ok(ctx))
        return;

    ctx->log = options.log;
    forecast->inputs = options.inputs;
    forecast->inference = (tl_inference){
        .job = open_job(ctx, &options),
        .hold_forcings = options.hold_forcings,
        .members = (int)options.members,
        .perturbations = options.perturbations ? tl_format(ctx, "%s", options.perturbations) : NULL,
        .members_have_own_inputs = options.inputs == TLKIT_MEMBER_ARRAYS};
    forecast->inference.driving =
        tl_driving_new(ctx, forecast->inference.job, options.boundary, options.hold_forcings);
    tl_session_prepare(ctx, &forecast->inference);
    if (tl_ok(ctx))
        forecast->info = tl_info_of_job(ctx, forecast->inference.job);
    forecast->start_scope = tl_scope_open(ctx);
}

tlkit_status tlkit_forecast_open(const tlkit_forecast_options *options, tlkit_forecast **forecast)
{
    if (!forecast)
        return TL_REFUSE_NULL(forecast);
    *forecast = NULL;
    if (!options)
        return TL_REFUSE_NULL(options);

    tlkit_forecast *handle = tl_calloc(1, sizeof *handle);
    int callers_threads = ts_threads();
    open_forecast(handle, options);
    tl_call_use_threads(callers_threads);

    tlkit_status status = tl_call_finish(&handle->ctx);
    if (status == TLKIT_OK)
        *forecast = handle;
    else
        tlkit_forecast_close(handle);
    return status;
}

const tlkit_model_info *tlkit_forecast_get_info(const tlkit_forecast *forecast)
{
    if (!forecast)
        TL_REFUSE_NULL(forecast);
    return forecast ? forecast->info : NULL;
}

/* Gives libtorch the job's number of threads. Returns the caller's, for `leave`. */
static int enter(const tlkit_forecast *forecast)
{
    return tl_call_use_threads(forecast->inference.job->work.on.threads);
}

static tlkit_status leave(tlkit_forecast *forecast, int callers_threads)
{
    tl_call_use_threads(callers_threads);
    return tl_call_finish(&forecast->ctx);
}

static void end_session(tlkit_forecast *forecast)
{
    tl_scope_close(&forecast->ctx, forecast->start_scope);
    forecast->data = NULL;
    forecast->session = NULL;
}

/* After end_session. `data` is NULL after an error. */
static void start_session(tlkit_forecast *forecast, tl_session_data *data)
{
    forecast->data = data;
    forecast->session = tl_session_start(&forecast->ctx, &forecast->inference, data);
    if (!forecast->session)
        end_session(forecast);
}

static size_t points_of(const tlkit_forecast *forecast)
{
    return forecast->info->domains[0]->points->count;
}

static size_t members_of(const tlkit_forecast *forecast)
{
    return (size_t)forecast->inference.job->forecast_members;
}

tlkit_status tlkit_forecast_start_from_datasets(tlkit_forecast *forecast, int64_t time)
{
    if (!forecast)
        return TL_REFUSE_NULL(forecast);
    if (forecast->inputs != TLKIT_DATASETS)
        return tl_call_refuse("this forecast was opened for arrays; call tlkit_forecast_start_from_array");

    tl_ctx *ctx = &forecast->ctx;
    int threads = enter(forecast);
    if (tl_call_require_time(ctx, time)) {
        end_session(forecast);
        start_session(forecast, tl_session_data_of_datasets(ctx, &forecast->inference, time));
    }
    return leave(forecast, threads);
}

tlkit_status tlkit_forecast_start_from_array(tlkit_forecast *forecast, int64_t time, const float *inputs,
                                             size_t count)
{
    if (!forecast)
        return TL_REFUSE_NULL(forecast);
    if (!inputs)
        return TL_REFUSE_NULL(inputs);
    if (forecast->inputs == TLKIT_DATASETS)
        return tl_call_refuse("this forecast was opened for datasets; open it with TLKIT_ARRAY");

    tl_ctx *ctx = &forecast->ctx;
    int threads = enter(forecast);
    size_t of_a_member = forecast->info->input_times * forecast->info->n_inputs * points_of(forecast);
    if (forecast->inputs == TLKIT_MEMBER_ARRAYS)
        tl_call_require_count(ctx, count, members_of(forecast) * of_a_member,
                              "[member][input time][input][point]");
    else
        tl_call_require_count(ctx, count, of_a_member, "[input time][input][point]");

    if (tl_call_require_time(ctx, time)) {
        end_session(forecast);
        start_session(forecast, tl_arrays_data(ctx, &forecast->inference, time, inputs));
    }
    return leave(forecast, threads);
}

static tlkit_status require_start(const tlkit_forecast *forecast, const char *function)
{
    if (!forecast)
        return tl_call_refuse("%s: forecast is NULL", function);
    if (!forecast->session)
        return tl_call_refuse("%s: the forecast has not been started", function);
    return TLKIT_OK;
}

static tlkit_status require_step(const tlkit_forecast *forecast, const char *function)
{
    if (require_start(forecast, function) != TLKIT_OK)
        return TLKIT_INVALID;
    if (tl_session_lead(forecast->session) == 0)
        return tl_call_refuse("%s: the forecast has made no step yet", function);
    return TLKIT_OK;
}

tlkit_status tlkit_forecast_set_forcings(tlkit_forecast *forecast, const float *forcings, size_t count)
{
    if (require_step(forecast, __func__) != TLKIT_OK)
        return TLKIT_INVALID;
    if (!forcings)
        return TL_REFUSE_NULL(forcings);
    if (forecast->inputs == TLKIT_DATASETS)
        return tl_call_refuse("this forecast takes its forcings from datasets; open it with TLKIT_ARRAY");

    tl_ctx *ctx = &forecast->ctx;
    if (tl_call_require_count(ctx, count, forecast->info->n_forcings * points_of(forecast),
                              "[forcing][point]"))
        tl_arrays_set_forcings(ctx, forecast->data, tl_session_lead(forecast->session), forcings);
    return tl_call_finish(ctx);
}

tlkit_status tlkit_forecast_set_boundary(tlkit_forecast *forecast, const float *boundary, size_t count)
{
    if (require_step(forecast, __func__) != TLKIT_OK)
        return TLKIT_INVALID;
    if (!boundary)
        return TL_REFUSE_NULL(boundary);
    if (!forecast->inference.boundary)
        return tl_call_refuse("this model is of no limited area, so it has no boundary");

    tl_ctx *ctx = &forecast->ctx;
    size_t of_a_member = (forecast->info->n_inputs - forecast->info->n_forcings) * points_of(forecast);
    size_t members = count == members_of(forecast) * of_a_member ? members_of(forecast) : 1;
    if (tl_call_require_count(ctx, count, members * of_a_member, "[prognostic][point]"))
        tl_session_set_boundary(ctx, forecast->session, boundary, (int)members);
    return tl_call_finish(ctx);
}

tlkit_status tlkit_forecast_step(tlkit_forecast *forecast)
{
    if (require_start(forecast, __func__) != TLKIT_OK)
        return TLKIT_INVALID;
    int threads = enter(forecast);
    tl_session_step(&forecast->ctx, forecast->session);
    return leave(forecast, threads);
}

tlkit_status tlkit_forecast_get_time(const tlkit_forecast *forecast, int64_t *time)
{
    if (require_start(forecast, __func__) != TLKIT_OK)
        return TLKIT_INVALID;
    if (!time)
        return TL_REFUSE_NULL(time);
    *time = forecast->data->start + tl_session_lead(forecast->session) * forecast->info->timestep;
    return TLKIT_OK;
}

tlkit_status tlkit_forecast_read(tlkit_forecast *forecast, size_t member, float *outputs, size_t count)
{
    if (require_step(forecast, __func__) != TLKIT_OK)
        return TLKIT_INVALID;
    if (!outputs)
        return TL_REFUSE_NULL(outputs);
    if (member >= members_of(forecast))
        return tl_call_refuse("member is %zu, but the forecast's members are 0 to %zu", member,
                              members_of(forecast) - 1);

    tl_ctx *ctx = &forecast->ctx;
    int threads = enter(forecast);
    if (tl_call_require_count(ctx, count, forecast->info->n_outputs * points_of(forecast), "[output][point]"))
        tl_session_read(ctx, forecast->session, (int)member, outputs);
    return leave(forecast, threads);
}

void tlkit_forecast_close(tlkit_forecast *forecast)
{
    if (forecast)
        tl_ctx_close(&forecast->ctx);
    free(forecast);
}
