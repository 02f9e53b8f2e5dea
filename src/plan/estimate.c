#include "plan/estimate.h"

#include "base/memory.h"
#include "job/defaults.h"
#include "loader/loader.h"
#include "model/constants.h"
#include "optim/muon.h"
#include "optim/schedule.h"
#include "parallel/comm.h"
#include "rollout/forecast.h"
#include "rollout/gradients.h"

const char *const tl_component_names[TL_COMPONENTS] = {
    [TL_PROGRAM] = "program",     [TL_GRAPHS] = "graphs",           [TL_WEIGHTS] = "weights",
    [TL_GRADIENTS] = "gradients", [TL_OPTIMISER] = "optimiser",     [TL_READING] = "reading",
    [TL_STATES] = "states",       [TL_ACTIVATIONS] = "activations", [TL_SCRATCH_SPACE] = "scratch"};

/* What a process has yet to touch: more of libtorch's code, the stacks and heaps of threads, libcurl and
 * fonts. */
enum { HOST_ALLOWANCE = 26 << 20, THREAD_ALLOWANCE = 1 << 20 };
/* What a run has by the time that it plans, and a job that is only planned lacks: its lists of samples, and
 * MPI. */
enum { SAMPLES_ALLOWANCE = 4 << 20, MPI_ALLOWANCE = 24 << 20 };
/* A CUDA context with libtorch's kernels, cuBLAS's workspace, and the rounding of libtorch's allocator. NCCL
 * gets as much. */
enum { GPU_ALLOWANCE = 1 << 30 };

static int64_t peak_bytes(const tl_workspace *trial)
{
    return trial->peak.kept + trial->peak.scratch;
}

static int64_t largest_tensor_bytes(const tl_job *job)
{
    size_t largest = 0;
    for (size_t p = 0; p < job->network->n_parameters; p++)
        largest = TL_MAX(largest, tl_parameter_size(&job->network->parameters[p]));
    for (size_t e = 0; job->base && e < job->base->n_entries; e++)
        largest = TL_MAX(largest, job->base->entries[e].stored->count);
    return (int64_t)(largest * sizeof(float));
}

/* Matching graphs takes indices for their edges, and a search tree for their nodes. */
static int64_t matching_bytes(const tl_graph *graphs, size_t count)
{
    enum { OF_AN_EDGE = 5, OF_A_NODE = 32 };
    size_t bytes = 0;
    for (const tl_graph *graph = graphs; graph < graphs + count; graph++)
        for (tl_set set = 0; set < TL_SETS; set++)
            bytes += tl_set_size(graph, set) * (set < TL_STAGES ? OF_AN_EDGE : OF_A_NODE);
    return (int64_t)bytes;
}

/* Weights pass through the host one tensor at a time, and a base's graphs are matched with ours. */
int64_t tl_estimate_transfer_bytes(const tl_job *job)
{
    if (!job->base)
        return 2 * largest_tensor_bytes(job);
    return 4 * largest_tensor_bytes(job) + matching_bytes(job->network->graphs, job->n_domains) +
           matching_bytes(job->base->graphs, job->base->n_graphs);
}

/* On the CPU, the process itself counts against the limit. */
static void count_process(tl_estimator *estimator)
{
    const tl_job *job = estimator->job;
    int64_t *bytes = estimator->fixed.bytes;
    tl_return_freed_memory();
    int64_t resident =
        tl_resident_bytes() + HOST_ALLOWANCE + (int64_t)THREAD_ALLOWANCE * job->work.on.threads;
    if (tl_job_is_only_planned(job))
        resident += SAMPLES_ALLOWANCE + (job->ranks > 1 ? MPI_ALLOWANCE : 0);

    bytes[TL_PROGRAM] = TL_MAX(resident - bytes[TL_GRAPHS], 0);
    bytes[TL_READING] = job->perturber_bytes;
    int64_t sums_in_flight = (int64_t)sizeof(float) * TL_BUCKET * TL_SUMS_IN_FLIGHT;
    if (job->ranks > 1)
        bytes[TL_SCRATCH_SPACE] += TL_MIN(bytes[TL_GRADIENTS], sums_in_flight);

    int64_t while_loading = resident + bytes[TL_WEIGHTS] + bytes[TL_GRADIENTS] + bytes[TL_OPTIMISER] +
                            tl_estimate_transfer_bytes(job);
    estimator->start_up_bytes = TL_MAX(job->start_up_bytes, while_loading);
}

/* The most that is allocated for a while between two passes. */
static int64_t update_bytes(const tl_job *job, const tl_optimiser *optimiser)
{
    /* Averaging the weights copies a tensor, and so does saving the moments that other ranks hold. */
    int64_t most = optimiser->state.n_others > 0 || optimiser->state.owners ? largest_tensor_bytes(job) : 0;

    const tl_network *network = job->network;
    for (const tl_parameter *p = network->parameters; p < network->parameters + network->n_parameters; p++)
        if (p->trained && tl_optimiser_uses_muon(job->recipe, p))
            most = TL_MAX(most, tl_muon_scratch_bytes(p->shape[0], p->shape[1]));

    /* After a range test, the weights are loaded once more. */
    if (job->work.on.device == TS_CPU && tl_defaults_test_rate(job))
        most = TL_MAX(most, tl_estimate_transfer_bytes(job));
    return most;
}

static void count_fixed(tl_estimator *estimator, const tl_optimiser *optimiser)
{
    const tl_job *job = estimator->job;
    const tl_network *network = job->network;
    estimator->fixed.trial = job->work;
    estimator->fixed.trial.unordered = !job->recipe->train.deterministic;

    int64_t *bytes = estimator->fixed.bytes;
    for (size_t d = 0; d < network->n_models; d++)
        bytes[TL_GRAPHS] += tl_constants_bytes(network->models[d]);
    bytes[TL_WEIGHTS] = peak_bytes(&network->values);
    bytes[TL_GRADIENTS] = peak_bytes(&network->gradients);
    bytes[TL_OPTIMISER] = optimiser ? peak_bytes(&optimiser->memory) : 0;
    if (optimiser && tl_optimiser_has_teacher(optimiser))
        bytes[TL_OPTIMISER] += bytes[TL_WEIGHTS];
    bytes[TL_SCRATCH_SPACE] = optimiser ? update_bytes(job, optimiser) : 0;

    if (job->work.on.device == TS_CUDA)
        bytes[TL_PROGRAM] = (int64_t)GPU_ALLOWANCE * (job->ranks > 1 ? 2 : 1);
    else
        count_process(estimator);
}

static bool validates(tl_ctx *ctx, const tl_job *job)
{
    const char *key;
    for (size_t d = 0; d < job->n_domains; d++)
        if (tl_job_period(ctx, job, &job->domains[d], true, &key))
            return true;
    return false;
}

/* A job that is only planned has not chosen the size of its validation yet. */
static bool may_compare(const tl_recipe *recipe)
{
    int samples = recipe->train.compare_samples;
    return samples > 0 || (samples < 0 && recipe->train.steps >= TL_FEWEST_SHOWN_STEPS);
}

static int scored_steps(const tl_recipe *recipe)
{
    /* A longer forecast takes no more memory than one of so many steps. */
    enum { LONG_FORECAST = 3 };
    bool may_grow = recipe->train.validate_rollout < 0 && may_compare(recipe);
    return TL_MAX(tl_schedule_validated_steps(recipe), may_grow ? LONG_FORECAST : 1);
}

tl_estimator tl_estimator_new(tl_ctx *ctx, const tl_job *job, const tl_optimiser *optimiser,
                              int forecast_steps)
{
    const tl_recipe *recipe = job->recipe;
    tl_estimator estimator = {.job = job, .forecast_steps = forecast_steps};
    if (optimiser && recipe->train.steps > 0)
        estimator.trained_steps = recipe->train.rollout;
    if (optimiser && validates(ctx, job))
        estimator.scored_steps = scored_steps(recipe);
    count_fixed(&estimator, optimiser);
    return estimator;
}

/* Tries one training sample, and adds its work to the mean over the domains. */
static void try_gradients(const tl_estimator *estimator, const tl_model *model, tl_estimate *estimate)
{
    tl_workspace *w = &estimate->trial;
    w->operations = 0;
    w->halo_bytes = 0;
    w->bill = (tl_bill){0};
    tl_rollout_gradients(w, model, &estimate->plan, NULL, estimator->trained_steps, 1,
                         tl_take_losses(w, model), (tl_listener){0});
    w->used = (tl_mark){0};

    double domains = (double)estimator->job->n_domains;
    estimate->operations += w->operations / domains;
    estimate->halo_bytes += (double)w->halo_bytes / domains;
    tl_bill_merge(&estimate->sample, &w->bill, 1 / domains);
}

static void try_forecast(const tl_estimator *estimator, const tl_model *model, int steps, tl_workspace *w)
{
    const tl_job *job = estimator->job;
    bool scored = estimator->scored_steps > 0;
    tl_forecaster forecaster = {
        .steps = steps, .scored = scored, .members = scored ? job->recipe->ensemble.members : job->at_once};

    /* In a session, the other groups of members keep their states while one makes its step. */
    tl_mark before = w->used;
    for (int first = job->at_once; job->keeps_all_members && first < job->forecast_members;
         first += job->at_once)
        tl_stepper_start(w, model, NULL, forecaster);
    tl_rollout_forecast(w, model, NULL, forecaster);
    w->used = before;
}

/* What is made of a step's outputs outside the workspace. */
static int64_t output_bytes(const tl_estimator *estimator, const tl_model *model)
{
    const tl_job *job = estimator->job;
    int64_t points = (int64_t)model->graph->points.count, variables = model->config->variables.count;
    /* The terms of a tile's scores, the weights of the points and, on the host, what the last pictures take.
     */
    enum { TO_DRAW_A_POINT = 128 };
    int64_t regional = (int64_t)model->graph->n_regional, drawn = regional > 0 ? regional : points;
    if (estimator->scored_steps > 0)
        return 24 * variables * job->recipe->ensemble.members * TL_MIN(job->work.tile_rows, points) +
               16 * points +
               (may_compare(job->recipe) && job->work.on.device == TS_CPU ? TO_DRAW_A_POINT * drawn : 0);
    /* A forecast's holes and, from shards, its values. On a CPU, the fields that are being written count too.
     */
    int64_t of_a_field = job->work.on.device == TS_CPU ? (int64_t)sizeof(float) : 0;
    if (estimator->forecast_steps > 0)
        return ((job->ranks > 1 ? 8 : 2) + of_a_field) * variables * points;
    return 0;
}

tl_estimate tl_estimate_plan(const tl_estimator *estimator, tl_plan plan)
{
    const tl_job *job = estimator->job;
    tl_estimate e = estimator->fixed;
    tl_workspace *w = &e.trial;
    e.plan = plan;

    /* Even a run that never validates tries each checkpoint on one step. */
    bool trains = estimator->trained_steps > 0;
    int forward_steps = TL_MAX(estimator->scored_steps + estimator->forecast_steps, trains ? 1 : 0);
    int64_t states = 0, outputs = 0;
    for (size_t d = 0; forward_steps > 0 && d < job->n_domains; d++) {
        const tl_domain *domain = &job->domains[d];
        if (trains)
            try_gradients(estimator, domain->model, &e);
        try_forecast(estimator, domain->model, forward_steps, w);
        e.bytes[TL_READING] += tl_loader_bytes(&domain->source, w->on, plan.slots);
        states =
            TL_MAX(states, tl_rollout_state_bytes(domain->model, &plan, TL_MAX(estimator->trained_steps, 1)));
        outputs = TL_MAX(outputs, output_bytes(estimator, domain->model));
    }

    e.bytes[TL_STATES] = TL_MIN(states, w->peak.kept);
    e.bytes[TL_ACTIVATIONS] = w->peak.kept - e.bytes[TL_STATES];
    e.bytes[TL_SCRATCH_SPACE] += w->peak.scratch + tl_workspace_library_bytes(w) + outputs;
    int64_t in_steps = 0;
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        in_steps += e.bytes[c];
    /* Starting up may take more than the steps do. */
    e.bytes[TL_SCRATCH_SPACE] += TL_MAX(estimator->start_up_bytes - in_steps, 0);

    const double surcharge = 0.02;
    e.total = (int64_t)tl_comm_max(w->ctx, (double)TL_MAX(in_steps, estimator->start_up_bytes));
    e.offloaded = plan.offload ? (int64_t)tl_comm_max(w->ctx, (double)w->host_size) : 0;
    e.cost = tl_comm_max(w->ctx, e.operations * (1 + surcharge * plan.reread + surcharge * plan.offload));
    return e;
}
