#include "forecast/inference.h"

#include "base/memory.h"
#include "dataset/open.h"
#include "job/points.h"
#include "loader/loader.h"
#include "parallel/comm.h"
#include "plan/memory.h"
#include "rollout/forecast.h"
#include "rollout/post.h"

#include <string.h>
#include <strings.h>

/* Members that have the same inputs share the encoder's work in the first step, so many at a time. */
enum { MEMBERS_AT_ONCE = 4 };

static int last_lead(const tl_inference *inference)
{
    /* A limited area's boundary does not come with the states. */
    tl_forecaster forecaster = {.steps = inference->steps, .boundary = &(tl_boundary_provider){0}};
    return tl_last_lead(inference->job->domains->model, forecaster);
}

static tl_perturber *choose_perturber(tl_ctx *ctx, const tl_inference *inference)
{
    const char *path = inference->perturbations;
    const tl_source *source = &inference->job->domains->source;
    bool has_datasets = tl_source_dataset(source, TL_GLOBE) != NULL;
    if (inference->members < 2 || !has_datasets || (path && strcasecmp(path, "none") == 0))
        return NULL;

    const tl_dataset *given = path ? tl_dataset_open(ctx, path) : NULL;
    if (given && !source->grid->lacks_globe)
        tl_points_check_global(ctx, given);
    return tl_perturber_new(ctx, source, given);
}

/* Returns whether the members can differ only by the boundary of a limited area. */
static bool choose_members(tl_ctx *ctx, tl_inference *inference)
{
    tl_job *job = inference->job;
    inference->perturber = choose_perturber(ctx, inference);
    bool inputs_differ = inference->perturber || inference->members_have_own_inputs;
    bool boundaries_may_differ = inference->driving && !inference->driving->only_forward;
    bool are_alike = inference->members > 1 && !inputs_differ && job->network->config->noise.channels == 0;
    tl_check(ctx, !are_alike || boundaries_may_differ,
             "the model is deterministic and the inputs are not perturbed, so all members would be the same; "
             "train it with ensemble.members=4, or give --perturbations");

    job->forecast_members = TL_MAX(inference->members, 1);
    int members_of_a_rank = (int)tl_divide_up(job->forecast_members, job->ranks);
    job->at_once = inputs_differ ? 1 : TL_MIN(members_of_a_rank, MEMBERS_AT_ONCE);
    job->perturber_bytes = inference->perturber ? tl_perturber_bytes(inference->perturber) : 0;
    return are_alike;
}

void tl_inference_require_inputs(tl_ctx *ctx, const tl_inference *inference, int64_t start)
{
    const tl_source *source = &inference->job->domains->source;
    for (int lead = 1 - source->input_times; lead <= 0; lead++) {
        int64_t time = start + lead * source->timestep;
        tl_source_require(ctx, source, time);
        if (inference->perturber)
            tl_perturber_require(ctx, inference->perturber, time);
    }
}

void tl_inference_begin(tl_ctx *ctx, tl_inference *inference, const int64_t *starts, size_t count)
{
    if (!tl_ok(ctx))
        return;
    inference->ahead = tl_future_forcings_new(ctx, &inference->job->domains->source);
    bool needs_members = choose_members(ctx, inference);
    inference->boundary = tl_boundary_new(ctx, inference->job, inference->driving, needs_members);

    for (size_t s = 0; tl_ok(ctx) && s < count; s++) {
        tl_inference_require_inputs(ctx, inference, starts[s]);
        tl_boundary_require(ctx, inference->boundary, starts[s], inference->steps - 1);
        tl_future_forcings_check(ctx, inference->ahead, starts[s], last_lead(inference),
                                 inference->hold_forcings);
    }

    tl_job_place(ctx, inference->job, NULL, inference->steps);
    if (tl_ok(ctx))
        tl_job_load(ctx, inference->job, NULL);
    tl_keep_freed_memory();
}

tl_model tl_inference_model(tl_ctx *ctx, const tl_job *job, bool *holes)
{
    tl_model model = *job->domains->model;
    const tl_variables *variables = &model.config->variables;
    const int32_t *index = model.shard.index[TL_POINTS];
    int64_t own_points = tl_shard_own_points(&model.shard);
    model.held = TL_NEW(ctx, tl_held, (size_t)variables->n_inputs);
    model.n_held = 0;
    model.post = tl_post_plan_new(ctx, &model, job->work.on.device, holes);

    /* Most forecasts have no hole at all, and one pass in the order of memory shows that. */
    if (!memchr(holes, true, model.graph->points.count * (size_t)variables->n_outputs))
        return model;
    for (int prognostic = 0; prognostic < variables->n_inputs - variables->n_forcings; prognostic++) {
        int32_t *rows = NULL, count = 0;
        for (int32_t row = 0; row < own_points; row++) {
            int64_t point = index ? index[row] : row;
            if (!holes[point * variables->n_outputs + prognostic])
                continue;
            if (!rows)
                rows = TL_NEW(ctx, int32_t, (size_t)own_points);
            rows[count++] = row;
        }
        if (rows)
            model.held[model.n_held++] =
                (tl_held){.count = count,
                          .prognostic = prognostic,
                          .rows = tl_upload(ctx, job->work.on, rows, count * (int64_t)sizeof *rows)};
    }
    return model;
}

/* The members run in rounds. In each, every group of ranks computes the next few of them. */
typedef struct {
    const tl_inference *inference;
    int first_member; /* of the round, over all groups */
    tl_outputs outputs;
    tl_boundary_provider *boundary;
} round_of_members;

/* Brings each member of the round to rank 0, and visits it there. */
static void gather(tl_workspace *w, tl_lead lead, void *payload)
{
    round_of_members *round = payload;
    const tl_job *job = round->inference->job;
    const tl_model *model = job->domains->model;
    int64_t rows = lead.forecast.rows / lead.members;
    int in_round = TL_MIN(job->groups * job->at_once, job->forecast_members - round->first_member);
    int count = tl_comm_is_root() ? in_round : lead.members;

    round->outputs.lead = lead.lead;
    for (int m = 0; m < count; m++) {
        tl_scope scope = tl_scope_open(w->ctx);
        const float *own = NULL;
        if (m < lead.members)
            own = tl_read(w->ctx, tl_view(w, tl_rows(lead.forecast, m * rows, rows)));

        int first_rank = m / job->at_once * job->shards;
        round->outputs.member = round->first_member + m;
        round->outputs.values = tl_shard_gather(w->ctx, &model->shard, first_rank, model->graph->points.count,
                                                own, (size_t)lead.forecast.columns);
        if (tl_comm_is_root() && tl_ok(w->ctx))
            round->inference->visit(w->ctx, &round->outputs, round->inference->payload);
        tl_scope_close(w->ctx, scope);
    }
}

/* This rank's part of the round, whose members begin with `first_member`. */
static void run_round(tl_ctx *ctx, round_of_members *round, const tl_model *model, int first_member)
{
    const tl_inference *inference = round->inference;
    tl_job *job = inference->job;
    tl_scope scope = tl_scope_open(ctx);

    tl_draws draws = {.samples = {.times = &round->outputs.start, .count = 1, .steps = inference->steps},
                      .end = 1,
                      .seed = (uint64_t)job->recipe->train.seed,
                      .last_lead = last_lead(inference),
                      .future_forcings = inference->ahead,
                      .perturber = inference->perturber,
                      .member = first_member};
    tl_loader *loader = tl_loader_start(ctx, &job->domains->source, draws, job->work.on, job->plan.slots);

    tl_forecaster forecaster = {.steps = inference->steps,
                                .visit = gather,
                                .payload = round,
                                .boundary = round->boundary,
                                .first_member = first_member,
                                .members = TL_MIN(job->at_once, job->forecast_members - first_member)};
    tl_rollout_forecast(&job->work, model, tl_loader_provider(loader), forecaster);
    tl_scope_close(ctx, scope);
}

void tl_inference_forecast(tl_ctx *ctx, const tl_inference *inference, int64_t start)
{
    if (!tl_ok(ctx))
        return;
    const tl_job *job = inference->job;
    const tl_source *source = &job->domains->source;
    tl_scope scope = tl_scope_open(ctx);
    bool *holes = tl_outputs_find_holes(ctx, source, start);
    tl_model model = tl_inference_model(ctx, job, holes);
    round_of_members round = {.inference = inference,
                              .boundary =
                                  tl_boundary_open(ctx, inference->boundary, start, inference->steps - 1),
                              .outputs = {.source = source, .start = start, .holes = holes}};

    int own_offset = job->rank / job->shards * job->at_once;
    while (tl_ok(ctx) && round.first_member + own_offset < job->forecast_members) {
        run_round(ctx, &round, &model, round.first_member + own_offset);
        round.first_member += job->groups * job->at_once;
    }
    tl_scope_close(ctx, scope);
}
