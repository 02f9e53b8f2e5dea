#include "plan/memory.h"

#include "base/memory.h"
#include "kernels/device.h"
#include "loader/loader.h"
#include "model/constants.h"
#include "optim/schedule.h"
#include "parallel/comm.h"
#include "rollout/forecast.h"
#include "rollout/gradients.h"

const char *const tl_component_names[TL_COMPONENTS] = {
    "program", "graphs", "weights", "gradients", "optimiser", "reading", "states", "activations", "scratch"};

/* What a process has yet to touch: more of libtorch's code, the stacks and heaps of threads, libcurl and
 * fonts. */
enum { HOST_ALLOWANCE = 26 << 20, THREAD_ALLOWANCE = 1 << 20, MPI_ALLOWANCE = 24 << 20 };
/* A CUDA context with libtorch's kernels, cuBLAS's workspace, and the rounding of libtorch's allocator. NCCL
 * gets as much. */
enum { GPU_ALLOWANCE = 1 << 30 };

typedef struct {
    tl_job *job;
    int steps, scored_steps, forecast_steps; /* any may be 0 */
    tl_estimate fixed;                       /* what no plan changes */
    int64_t start_up;                        /* the peak before the first step */
    int64_t most_offloaded;                  /* that the host of a GPU has room for */
} planner;

static int64_t size_of(const tl_workspace *trial)
{
    return trial->peak.kept + trial->peak.scratch;
}

/* The terms of a tile's scores; or a forecast's holes and, from shards, its values. */
static int64_t output_bytes(const planner *p, const tl_model *model)
{
    int64_t points = (int64_t)model->graph->points.count, variables = model->config->variables.count;
    if (p->scored_steps > 0)
        return 24 * variables * p->job->recipe->ensemble.members * TL_MIN(p->job->work.tile_rows, points) +
               12 * points;
    return p->forecast_steps > 0 ? (p->job->ranks > 1 ? 8 : 2) * variables * points : 0;
}

static tl_estimate try_plan(const planner *p, tl_plan plan)
{
    const tl_job *job = p->job;
    tl_estimate e = p->fixed;
    tl_workspace *w = &e.trial;
    e.plan = plan;
    int64_t outputs = 0;
    for (const tl_domain *d = job->domains; d < job->domains + job->n_domains; d++) {

        if (p->steps > 0) {
            w->operations = 0;
            w->halo_bytes = 0;
            w->bill = (tl_bill){0};
            tl_rollout_gradients(w, d->model, &plan, NULL, p->steps, 1, tl_take_losses(w, d->model),
                                 (tl_listener){0});
            w->used = (tl_mark){0};
            e.operations += w->operations / (double)job->n_domains;
            e.halo_bytes += (double)w->halo_bytes / (double)job->n_domains;
            tl_bill_merge(&e.sample, &w->bill, 1 / (double)job->n_domains);
        }
        /* A checkpoint is tried on one step. */
        int steps = TL_MAX(p->scored_steps + p->forecast_steps, p->steps > 0);
        if (steps == 0)
            continue;
        tl_rollout_forecast(
            w, d->model, NULL,
            (tl_forecaster){.steps = steps,
                            .scored = p->scored_steps > 0,
                            .members = p->scored_steps > 0 ? job->recipe->ensemble.members : job->at_once});
        e.bytes[TL_READING] += tl_loader_bytes(&d->source, w->on, plan.slots);
        e.bytes[TL_STATES] =
            TL_MAX(e.bytes[TL_STATES], tl_rollout_state_bytes(d->model, &plan, TL_MAX(p->steps, 1)));
        outputs = TL_MAX(outputs, output_bytes(p, d->model));
    }
    e.bytes[TL_STATES] = TL_MIN(e.bytes[TL_STATES], w->peak.kept);
    e.bytes[TL_ACTIVATIONS] = w->peak.kept - e.bytes[TL_STATES];
    e.bytes[TL_SCRATCH_SPACE] += w->peak.scratch + w->library + outputs;
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        e.total += e.bytes[c];
    e.bytes[TL_SCRATCH_SPACE] += TL_MAX(p->start_up - e.total, 0);
    e.total = (int64_t)tl_comm_max(w->ctx, (double)TL_MAX(e.total, p->start_up));
    e.offloaded = plan.offload ? (int64_t)tl_comm_max(w->ctx, (double)w->host_size) : 0;
    e.cost = tl_comm_max(w->ctx, e.operations * (1 + 0.02 * plan.reread + 0.02 * plan.offload));
    return e;
}

/* Rungs above zero keep so many blocks; those below keep the inputs of fewer layers. */
static tl_plan at_rung(tl_plan plan, int rung)
{
    plan.kept_blocks = TL_MAX(rung, 0);
    plan.span = 1 - TL_MIN(rung, 0);
    return plan;
}

static bool consider(const planner *p, tl_memory_plan *b, tl_plan plan)
{
    tl_estimate e = try_plan(p, plan);
    if (e.total < b->leanest.total)
        b->leanest = e;
    if (e.total > b->limit || e.offloaded > p->most_offloaded)
        return false;
    if (!b->fits || e.cost < b->chosen.cost)
        b->chosen = e;
    return b->fits = true;
}

/* Memory rises with the rung, and work falls. */
static void search_rungs(const planner *p, tl_memory_plan *b, tl_plan plan)
{
    int layers = p->job->network->config->layers;
    for (int low = 1, high = layers + 2; low <= high;) {
        int rung = (low + high) / 2;
        if (consider(p, b, at_rung(plan, rung)))
            low = rung + 1;
        else
            high = rung - 1;
    }
    for (int span = 1; span * (span - 1) < layers; span++)
        consider(p, b, at_rung(plan, 1 - span));
}

static void search(const planner *p, tl_memory_plan *b, tl_plan fastest)
{
    for (int thrift = 0; thrift < (tl_like_gpu(p->job->work.on) && p->steps > 2 ? 3 : 2); thrift++) {
        tl_plan plan = fastest;
        plan.slots = thrift > 0 ? 1 : plan.slots;
        plan.reread = thrift > 0;
        plan.offload = thrift > 1;
        for (int next = plan.kept_steps; next > 0; next = next > 1 ? (next + 1) / 2 : 0) {
            plan.kept_steps = next;
            search_rungs(p, b, plan);
        }
    }
}

static int64_t largest_tensor(const tl_job *job)
{
    size_t largest = 0;
    for (size_t p = 0; p < job->network->n_parameters; p++)
        largest = TL_MAX(largest, tl_parameter_size(&job->network->parameters[p]));
    for (size_t e = 0; job->base && e < job->base->n_entries; e++)
        largest = TL_MAX(largest, job->base->entries[e].stored->count);
    return 4 * (int64_t)largest;
}

/* Indices for the edges, and a search tree for the nodes. */
static int64_t matching_bytes(const tl_graph *graphs, size_t count)
{
    size_t bytes = 0;
    for (const tl_graph *graph = graphs; graph < graphs + count; graph++)
        for (tl_set set = 0; set < TL_SETS; set++)
            bytes += tl_set_size(graph, set) * (set < TL_STAGES ? 5 : 32);
    return (int64_t)bytes;
}

/* Weights pass through the host one tensor at a time, and a base's graphs are matched with ours. */
static int64_t transfer_bytes(const tl_job *job)
{
    if (!job->base)
        return 2 * largest_tensor(job);
    return 4 * largest_tensor(job) + matching_bytes(job->network->graphs, job->n_domains) +
           matching_bytes(job->base->graphs, job->base->n_graphs);
}

static void count_fixed(planner *p, const tl_optimiser *optimiser)
{
    const tl_job *job = p->job;
    const tl_network *network = job->network;
    int64_t *bytes = p->fixed.bytes;
    p->fixed.trial = job->work;
    p->fixed.trial.unordered = !job->recipe->train.deterministic;
    for (size_t d = 0; d < network->n_models; d++)
        bytes[TL_GRAPHS] += tl_constants_bytes(network->models[d]);
    bytes[TL_WEIGHTS] = size_of(&network->values);
    bytes[TL_GRADIENTS] = size_of(&network->gradients);
    bytes[TL_OPTIMISER] = optimiser ? size_of(&optimiser->memory) : 0;
    /* The average, and saving the moments of others, copy a tensor. */
    if (optimiser && (optimiser->state.n_others > 0 || optimiser->state.owners))
        bytes[TL_SCRATCH_SPACE] = largest_tensor(job);
    if (job->work.on.device == TS_CUDA) {
        bytes[TL_PROGRAM] = (int64_t)GPU_ALLOWANCE * (job->ranks > 1 ? 2 : 1);
        return;
    }
    tl_return_freed_memory();
    int64_t resident =
        tl_resident_bytes() + HOST_ALLOWANCE + (int64_t)THREAD_ALLOWANCE * job->work.on.threads;
    /* A run has its lists of samples by now, and MPI. */
    if (tl_only_planned(job))
        resident += (4 << 20) + (job->ranks > 1 ? MPI_ALLOWANCE : 0);
    if (job->ranks > 1)
        bytes[TL_SCRATCH_SPACE] += TL_MIN(bytes[TL_GRADIENTS], (int64_t)4 * TL_BUCKET * TL_SUMS_IN_FLIGHT);
    bytes[TL_READING] = job->perturber_bytes;
    bytes[TL_PROGRAM] = TL_MAX(resident - bytes[TL_GRAPHS], 0);
    p->start_up = TL_MAX(job->start_up_bytes, resident + bytes[TL_WEIGHTS] + bytes[TL_GRADIENTS] +
                                                  bytes[TL_OPTIMISER] + transfer_bytes(job));
}

static void check_gpu_limits(tl_ctx *ctx, const tl_model_config *config)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        tl_check(ctx,
                 (stage == TL_PROCESSOR && !config->blocks[TL_PROCESSOR].kind->has_edges) ||
                     config->channels / config->blocks[stage].heads <= TL_GPU_HEAD_WIDTH,
                 "on a GPU, a head has at most %d channels, but the %s has %d; set device=cpu",
                 TL_GPU_HEAD_WIDTH, tl_set_names[stage], config->channels / config->blocks[stage].heads);
}

static tl_memory_plan with_limit(tl_ctx *ctx, const tl_job *job)
{
    tl_placement on = job->work.on;
    int64_t given = job->recipe->train.memory_limit,
            there = tl_device_is_present(on) ? tl_device_capacity(ctx, on) / 100 * 97 : INT64_MAX;
    if (tl_comm_own().size > 1)
        there =
            (int64_t)-tl_comm_max(ctx, -(double)there / (on.device == TS_CPU ? tl_comm_own().local_size : 1));
    /* A plan may be made for another machine. */
    if (given > 0 && (given <= there || tl_only_planned(job)))
        return (tl_memory_plan){.limit = given, .origin = "train.memory_limit"};
    return (tl_memory_plan){.limit = there,
                            .origin = on.device == TS_CUDA ? "what is free on the GPU"
                                                           : "what this machine and its cgroup have free"};
}

static void set_readers(tl_job *job, int readers)
{
    for (size_t d = 0; d < job->n_domains; d++)
        job->domains[d].source.readers = readers;
}

static tl_memory_plan budget_of_shard(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser,
                                      int forecast_steps)
{
    const tl_recipe *recipe = job->recipe;
    const tl_model_config *config = job->network->config;

    planner p = {job, optimiser && recipe->train.steps > 0 ? recipe->train.rollout : 0,
                 .forecast_steps = forecast_steps};
    for (size_t d = 0; optimiser && d < job->n_domains; d++)
        if (tl_period_of(ctx, job, &job->domains[d], true, &(const char *){NULL}))
            p.scored_steps = tl_validated_steps(recipe);
    count_fixed(&p, optimiser);
    tl_memory_plan b = with_limit(ctx, job);
    bool on_gpu = job->work.on.device == TS_CUDA;
    tl_host_needs needs = {0};
    if (on_gpu)
        needs = tl_host_needs_of(ctx, job, p.fixed.bytes[TL_GRAPHS], transfer_bytes(job));
    p.most_offloaded = on_gpu ? tl_host_spare(&needs) : INT64_MAX;
    set_readers(job, tl_readers_wanted(job));

    tl_plan fastest = {config->layers + 2, 1, TL_MAX(p.steps, 1), config->input_times + 1, false, false};
    b.chosen = b.leanest = b.fastest = try_plan(&p, fastest);
    b.fits = b.fastest.total <= b.limit;
    if (!b.fits || tl_only_planned(job))
        search(&p, &b, fastest);
    if (!b.fits)
        b.chosen = b.leanest;
    if (on_gpu) {
        b.host = tl_host_plan_of(&needs, b.chosen.offloaded, tl_readers_wanted(job));
        b.fits &= b.host.fits;
        set_readers(job, b.host.readers);
    }
    return b;
}

typedef struct {
    int shards, groups;
} division;

/* In the order in which they are tried: the fewest ranks to a sample, and of those the most groups, since
 * members exchange far less than shards. Replicas beyond the samples of a batch would have nothing to do. */
static size_t list_divisions(tl_ctx *ctx, const tl_job *job, bool training, division *list)
{
    const tl_recipe *recipe = job->recipe;
    int least = training ? (int)tl_units(job->ranks, recipe->train.batch) : job->ranks;
    size_t count = 0;
    for (int comm = 1; comm <= job->ranks; comm++) {
        for (int groups = comm; job->ranks % comm == 0 && groups > 0; groups--) {
            bool useful = training
                              ? recipe->ensemble.members % groups == 0
                              : (groups - 1) * TL_MAX(job->at_once, 1) < TL_MAX(job->forecast_members, 1);
            if (comm % groups != 0 || !useful ||
                (training && recipe->parallel.shards > 0 && comm / groups != recipe->parallel.shards) ||
                (recipe->parallel.member_groups > 0 && job->ranks > 1 &&
                 groups != recipe->parallel.member_groups))
                continue;
            if (count > 0 && list[count - 1].shards * list[count - 1].groups < least)
                count = 0;
            if (count == 0 || !training || list[count - 1].shards * list[count - 1].groups < comm)
                list[count++] = (division){comm / groups, groups};
        }
    }
    if (count == 0 || (!training && list->shards * list->groups < job->ranks))
        tl_fail_usage(ctx,
                      "parallel.member_groups (%d) must divide the members and, with parallel.shards, the %d "
                      "ranks; change it, or leave it out",
                      recipe->parallel.member_groups, job->ranks);
    return tl_ok(ctx) ? count : 0;
}

tl_memory_plan tl_memory_plan_new(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser, int forecast_steps)
{
    if (tl_like_gpu(job->work.on))
        check_gpu_limits(ctx, job->network->config);
    tl_network_lay_out(ctx, job->network, job->work.on);
    division *list = TL_NEW(ctx, division, (size_t)job->ranks);
    for (size_t d = 0, count = list_divisions(ctx, job, optimiser != NULL, list); d < count; d++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_job_divide(ctx, job, list[d].shards, list[d].groups);
        tl_memory_plan b =
            tl_ok(ctx) ? budget_of_shard(ctx, job, optimiser, forecast_steps) : (tl_memory_plan){0};
        if (b.fits || d + 1 == count || !tl_ok(ctx))
            return b;
        tl_scope_close(ctx, scope);
    }
    return (tl_memory_plan){0};
}

const char *tl_plan_text(tl_ctx *ctx, const tl_job *job, const tl_plan *plan)
{
    int steps = job->recipe->train.rollout,
        blocks = job->network->config->layers + (plan->kept_steps > 1 ? 2 : 1);
    const char *text = plan->kept_blocks >= blocks ? "keeps all blocks"
                       : plan->span == 1
                           ? tl_format(ctx, "recomputes %d of %d blocks", blocks - plan->kept_blocks, blocks)
                           : tl_format(ctx, "recomputes all blocks from one layer's input in %d", plan->span);
    if (plan->kept_steps < steps)
        text = tl_format(ctx, "%s, repeats %d of %d rollout steps", text, steps - plan->kept_steps, steps);
    return tl_format(ctx, "%s%s%s", text,
                     !plan->reread ? ""
                     : steps > 1   ? ", reads targets twice"
                                   : ", reads one state ahead",
                     plan->offload ? ", offloads states to the host" : "");
}

void tl_job_allocate(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, const tl_estimate *estimate)
{
    job->plan = estimate->plan;
    job->work = estimate->trial;
    tl_network_place(ctx, job->network);
    if (optimiser)
        tl_optimiser_place(ctx, optimiser);
    tl_workspace_begin(&job->work);
}

int64_t tl_job_place(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, int forecast_steps)
{
    if (!tl_ok(ctx))
        return 0;
    tl_memory_plan b = tl_memory_plan_new(ctx, job, optimiser, forecast_steps);
    if (tl_ok(ctx) && job->work.on.device == TS_CUDA && b.chosen.total <= b.limit)
        tl_require_host(ctx, &b.host);
    const char *parts = "";
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        if (b.chosen.bytes[c] > b.chosen.total / 50)
            parts = tl_format(ctx, "%s%s%s %s", parts, *parts ? ", " : "", tl_component_names[c],
                              tl_bytes_label(b.chosen.bytes[c]).text);
    if (!tl_require(
            ctx, b.fits,
            "the job needs at least %s of memory (%s), but %s is %s; tl-plan shows what would make it fit",
            tl_bytes_label(b.chosen.total).text, parts, b.origin, tl_bytes_label(b.limit).text))
        return 0;
    if (job->ranks > 1)
        tl_note(ctx, "ranks       %d, as %d x %d replicas x shards%s%s", job->ranks, job->replicas,
                job->shards, job->groups > 1 ? tl_format(ctx, " x %d groups of members", job->groups) : "",
                job->replicas > job->recipe->train.batch
                    ? "; some replicas have no sample, so raise parallel.shards"
                    : "");
    if (b.chosen.operations > 0)
        tl_note(ctx, "memory      %s of %s: %s", tl_bytes_label(b.chosen.total).text,
                tl_bytes_label(b.limit).text, tl_plan_text(ctx, job, &b.chosen.plan));
    if (b.chosen.operations > 0 && ctx->log)
        tl_host_print(ctx->log, tl_json_own(ctx, tl_host_json(&b.host)));
    tl_job_allocate(ctx, job, optimiser, &b.chosen);
    return b.chosen.total;
}
