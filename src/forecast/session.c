#include "forecast/session.h"

#include "loader/integrity.h"
#include "loader/loader.h"
#include "rollout/forecast.h"

typedef struct {
    tl_session_data data;
    const tl_inference *inference;
    void *room;             /* for reading */
    bool ran_out[TL_PARTS]; /* the dataset has lacked a later date, and its forcings may go on without it */
} dataset_reader;

static void read_dataset_inputs(tl_ctx *ctx, tl_session_data *data, int member, int lead, float *state)
{
    const dataset_reader *reader = (dataset_reader *)data;
    const tl_source *source = &reader->inference->job->domains->source;
    tl_reading reading = {.time = data->start + lead * source->timestep};
    tl_source_read_screened(ctx, source, &reading, source->variables->n_inputs, state, reader->room);
    tl_integrity_require(ctx, source, &reading);
    if (reader->inference->perturber)
        tl_perturb(ctx, reader->inference->perturber, member, reading.time, state);
}

static void read_dataset_forcings(tl_ctx *ctx, tl_session_data *data, int lead, float *state)
{
    dataset_reader *reader = (dataset_reader *)data;
    const tl_inference *inference = reader->inference;
    const tl_source *source = &inference->job->domains->source;

    /* The number of steps is not known in advance, so each dataset is checked when it first runs out. */
    for (int p = 0; p < TL_PARTS; p++) {
        if (reader->ran_out[p] || tl_source_has(source, p, data->start + lead * source->timestep))
            continue;
        tl_future_forcings_check(ctx, inference->ahead, data->start, lead, inference->hold_forcings);
        reader->ran_out[p] = tl_ok(ctx);
    }
    tl_future_forcings_read(ctx, inference->ahead, data->start, lead, state, reader->room);
}

tl_session_data *tl_session_data_of_datasets(tl_ctx *ctx, const tl_inference *inference, int64_t start)
{
    const tl_source *source = &inference->job->domains->source;
    tl_inference_require_inputs(ctx, inference, start);
    if (!tl_ok(ctx))
        return NULL;

    dataset_reader *reader = TL_NEW(ctx, dataset_reader, 1);
    reader->data = (tl_session_data){.start = start,
                                     .holes = tl_outputs_find_holes(ctx, source, start),
                                     .read_inputs = read_dataset_inputs,
                                     .read_forcings = read_dataset_forcings};
    reader->inference = inference;
    reader->room = TL_NEW(ctx, char, tl_source_scratch_bytes(source));
    return tl_ok(ctx) ? &reader->data : NULL;
}

struct tl_session {
    tl_provider provider; /* of the steppers' inputs and noise */
    tl_job *job;
    tl_session_data *data;
    tl_boundary_provider *boundary; /* NULL unless the model is of a limited area */
    tl_mark workspace_before;
    float *state; /* [point, variable] on the host: the state that was read last */

    /* The members are grouped as in tl_inference_forecast, so that they get the same numbers. */
    tl_stepper *steppers;
    int n_steppers;
    int starting_member; /* whose inputs are being read */
    tl_scope borrowed;   /* holds a GPU's copy of the state that is borrowed */
    bool torn;           /* a step has failed halfway */
};

/* The session's state on the device. On a GPU it is a copy, which the current scope owns. */
static tl_matrix upload_state(tl_ctx *ctx, const tl_session *session)
{
    const tl_source *source = &session->job->domains->source;
    int64_t points = (int64_t)source->grid->count, variables = source->variables->count;
    int64_t bytes = points * variables * (int64_t)sizeof(float);
    return tl_float_matrix(tl_upload(ctx, session->job->work.on, session->state, bytes), points, variables);
}

static tl_matrix borrow_inputs(tl_ctx *ctx, tl_provider *provider, int lead)
{
    tl_session *session = (tl_session *)provider;
    session->borrowed = tl_scope_open(ctx);
    if (tl_ok(ctx))
        session->data->read_inputs(ctx, session->data, session->starting_member, lead, session->state);
    return upload_state(ctx, session);
}

static void give_back_inputs(tl_provider *provider)
{
    const tl_session *session = (tl_session *)provider;
    tl_scope_close(session->job->work.ctx, session->borrowed);
}

static void draw_noise(tl_workspace *w, tl_provider *provider, int lead, int member, tl_noise_job noise)
{
    const tl_session *session = (tl_session *)provider;
    uint64_t seed = (uint64_t)session->job->recipe->train.seed;
    noise.key = tl_loader_noise_key(seed, session->data->start, 0, lead, member);
    tl_noise(w, noise);
}

static void release_workspace(void *object)
{
    const tl_session *session = object;
    session->job->work.used = session->workspace_before;
}

void tl_session_prepare(tl_ctx *ctx, tl_inference *inference)
{
    if (!tl_ok(ctx))
        return;
    inference->steps = TL_UNLIMITED_STEPS;
    inference->job->keeps_all_members = true;
    tl_inference_begin(ctx, inference, NULL, 0);
}

tl_session *tl_session_start(tl_ctx *ctx, const tl_inference *inference, tl_session_data *data)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_job *job = inference->job;
    const tl_source *source = &job->domains->source;
    tl_session *session = TL_NEW(ctx, tl_session, 1);
    *session =
        (tl_session){.provider = {.borrow = borrow_inputs, .give_back = give_back_inputs, .draw = draw_noise},
                     .job = job,
                     .data = data,
                     .workspace_before = job->work.used,
                     .state = TL_NEW(ctx, float, source->grid->count * (size_t)source->variables->count),
                     .n_steppers = (int)tl_divide_up(job->forecast_members, job->at_once)};
    session->steppers = TL_NEW(ctx, tl_stepper, (size_t)session->n_steppers);
    tl_own(ctx, session, release_workspace);
    session->boundary = tl_boundary_open(ctx, inference->boundary, data->start, 0);

    tl_model model = tl_inference_model(ctx, job, data->holes);
    for (int s = 0; tl_ok(ctx) && s < session->n_steppers; s++) {
        int first = s * job->at_once;
        tl_forecaster forecaster = {.steps = TL_UNLIMITED_STEPS,
                                    .boundary = session->boundary,
                                    .first_member = first,
                                    .members = TL_MIN(job->at_once, job->forecast_members - first)};
        session->starting_member = first;
        session->steppers[s] = tl_stepper_start(&job->work, &model, &session->provider, forecaster);
    }
    return tl_ok(ctx) ? session : NULL;
}

int tl_session_lead(const tl_session *session)
{
    return session->steppers->latest.lead;
}

static bool require_whole(tl_ctx *ctx, const tl_session *session)
{
    return tl_require(ctx, !session->torn, "an earlier step of this forecast has failed; start it again");
}

void tl_session_step(tl_ctx *ctx, tl_session *session)
{
    int lead = tl_session_lead(session);
    if (!require_whole(ctx, session))
        return;

    /* A step's forcings are read only when the next is asked for, so that the last step needs none. */
    tl_scope scope = tl_scope_open(ctx);
    tl_matrix forcings = TL_NO_MATRIX;
    if (lead > 0 && session->job->network->config->variables.n_forcings > 0) {
        session->data->read_forcings(ctx, session->data, lead, session->state);
        forcings = upload_state(ctx, session);
    }
    if (lead > 0 && session->boundary)
        session->boundary->read(ctx, session->boundary, lead, 0);

    for (int s = 0; tl_ok(ctx) && s < session->n_steppers; s++) {
        if (lead > 0)
            tl_stepper_feed(&session->steppers[s], forcings);
        tl_stepper_step(&session->steppers[s]);
        session->torn = !tl_ok(ctx);
    }
    tl_scope_close(ctx, scope);
}

void tl_session_set_boundary(tl_ctx *ctx, const tl_session *session, const float *fields, int members)
{
    tl_boundary_give(ctx, session->boundary, tl_session_lead(session), fields, members);
}

void tl_session_read(tl_ctx *ctx, const tl_session *session, int member, float *fields)
{
    if (!require_whole(ctx, session))
        return;
    const tl_job *job = session->job;
    const tl_source *source = &job->domains->source;
    tl_lead latest = session->steppers[member / job->at_once].latest;
    tl_matrix rows = tl_of_member(latest.forecast, member % job->at_once, latest.members);

    tl_scope scope = tl_scope_open(ctx);
    tl_outputs outputs = {.source = source,
                          .start = session->data->start,
                          .member = member,
                          .lead = latest.lead,
                          .values = tl_read(ctx, tl_view(&job->work, rows)),
                          .holes = session->data->holes};
    if (tl_ok(ctx))
        tl_outputs_fields(ctx, &outputs, 0, source->variables->n_outputs, fields);
    tl_scope_close(ctx, scope);
}
