#include "plan/memory.h"

#include "base/memory.h"
#include "job/memory_limit.h"
#include "plan/divisions.h"

typedef struct {
    tl_estimator estimator;
    int64_t most_offloaded; /* bytes that the host of a GPU has room for */
    tl_memory_plan found;
} search;

/* Records the plan if it is the leanest so far, or the cheapest that fits. Returns whether it fits. */
static bool consider(search *s, tl_plan plan)
{
    tl_memory_plan *found = &s->found;
    tl_estimate estimate = tl_estimate_plan(&s->estimator, plan);
    if (estimate.total < found->leanest.total)
        found->leanest = estimate;
    if (estimate.total > found->limit || estimate.offloaded > s->most_offloaded)
        return false;

    if (!found->fits || estimate.cost < found->chosen.cost)
        found->chosen = estimate;
    found->fits = true;
    return true;
}

/* Varies how many blocks keep their activations, and then how few layers keep their inputs. */
static void search_blocks(search *s, tl_plan plan)
{
    int layers = s->estimator.job->network->config->layers;

    /* With each block that is kept, memory rises and work falls, so bisection finds the most that fit. */
    int low = 1, high = layers + 2;
    plan.span = 1;
    while (low <= high) {
        plan.kept_blocks = (low + high) / 2;
        if (consider(s, plan))
            low = plan.kept_blocks + 1;
        else
            high = plan.kept_blocks - 1;
    }

    /* Spans beyond the square root of the layers take more memory again. */
    plan.kept_blocks = 0;
    for (plan.span = 1; plan.span * (plan.span - 1) < layers; plan.span++)
        consider(s, plan);
}

/* Halves the steps of the rollout that are kept, down to one. */
static void search_steps(search *s, tl_plan plan)
{
    search_blocks(s, plan);
    while (plan.kept_steps > 1) {
        plan.kept_steps = (plan.kept_steps + 1) / 2;
        search_blocks(s, plan);
    }
}

static void search_plans(search *s, tl_plan plan)
{
    search_steps(s, plan);

    plan.slots = 1;
    plan.reread = true;
    search_steps(s, plan);

    plan.offload = true;
    if (tl_like_gpu(s->estimator.job->work.on) && s->estimator.trained_steps > 2)
        search_steps(s, plan);
}

static void set_readers(tl_job *job, int readers)
{
    for (size_t d = 0; d < job->n_domains; d++)
        job->domains[d].source.readers = readers;
}

/* For the job as it is divided at present. */
static tl_memory_plan plan_division(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser,
                                    int forecast_steps)
{
    search s = {.estimator = tl_estimator_new(ctx, job, optimiser, forecast_steps),
                .most_offloaded = INT64_MAX};
    tl_memory_plan *found = &s.found;
    tl_memory_limit limit = tl_memory_limit_of(ctx, job->recipe, job->work.on, tl_job_is_only_planned(job));
    *found = (tl_memory_plan){.limit = limit.bytes, .origin = limit.origin};

    bool on_gpu = job->work.on.device == TS_CUDA;
    tl_host_needs host = {0};
    if (on_gpu) {
        host =
            tl_host_needs_of(ctx, job, s.estimator.fixed.bytes[TL_GRAPHS], tl_estimate_transfer_bytes(job));
        s.most_offloaded = tl_host_spare(&host);
    }
    set_readers(job, tl_host_readers_wanted(job));

    const tl_model_config *config = job->network->config;
    tl_plan fastest = {.kept_blocks = config->layers + 2,
                       .span = 1,
                       .kept_steps = TL_MAX(s.estimator.trained_steps, 1),
                       .slots = config->input_times + 1};
    /* A forecast has no target to read with its inputs. */
    if (!optimiser)
        fastest.slots = config->input_times;
    found->chosen = found->leanest = found->fastest = tl_estimate_plan(&s.estimator, fastest);
    found->fits = found->fastest.total <= found->limit;
    /* tl-plan reports the leanest plan even if the fastest fits. */
    if (!found->fits || tl_job_is_only_planned(job))
        search_plans(&s, fastest);
    if (!found->fits)
        found->chosen = found->leanest;

    if (on_gpu) {
        found->host = tl_host_plan_of(&host, found->chosen.offloaded, tl_host_readers_wanted(job));
        found->fits &= found->host.fits;
        set_readers(job, found->host.readers);
    }
    return *found;
}

static void check_gpu_limits(tl_ctx *ctx, const tl_model_config *config)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_block_config *block = &config->blocks[stage];
        if (!block->kind->has_edges || block->kind->is_gnn)
            continue;
        int head_width = config->channels / block->heads;
        tl_check(ctx, head_width <= TL_GPU_HEAD_WIDTH,
                 "on a GPU, a head has at most %d channels, but the %s has %d; set device=cpu",
                 TL_GPU_HEAD_WIDTH, tl_set_names[stage], head_width);
    }
}

tl_memory_plan tl_memory_plan_new(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser, int forecast_steps)
{
    if (tl_like_gpu(job->work.on))
        check_gpu_limits(ctx, job->network->config);
    tl_network_lay_out(ctx, job->network, job->work.on);

    tl_divisions divisions =
        optimiser ? tl_divisions_for_training(ctx, job) : tl_divisions_for_forecast(ctx, job);
    for (size_t d = 0; d < divisions.count; d++) {
        /* The division that is taken keeps its shards, so its scope stays open. */
        tl_scope scope = tl_scope_open(ctx);
        tl_job_divide(ctx, job, divisions.items[d].shards, divisions.items[d].groups);
        if (!tl_ok(ctx))
            break;
        tl_memory_plan plan = plan_division(ctx, job, optimiser, forecast_steps);
        if (plan.fits || d + 1 == divisions.count || !tl_ok(ctx))
            return plan;
        tl_scope_close(ctx, scope);
    }
    return (tl_memory_plan){0};
}

const char *tl_plan_text(tl_ctx *ctx, const tl_job *job, const tl_plan *plan)
{
    int steps = job->recipe->train.rollout;
    /* The decoder's block counts only if earlier steps are kept too. */
    int blocks = job->network->config->layers + (plan->kept_steps > 1 ? 2 : 1);

    const char *text;
    if (plan->kept_blocks >= blocks)
        text = "keeps all blocks";
    else if (plan->span == 1)
        text = tl_format(ctx, "recomputes %d of %d blocks", blocks - plan->kept_blocks, blocks);
    else
        text = tl_format(ctx, "recomputes all blocks from one layer's input in %d", plan->span);

    if (plan->kept_steps < steps)
        text = tl_format(ctx, "%s, repeats %d of %d rollout steps", text, steps - plan->kept_steps, steps);
    if (plan->reread)
        text = tl_format(ctx, "%s, %s", text, steps > 1 ? "reads targets twice" : "reads one state ahead");
    if (plan->offload)
        text = tl_format(ctx, "%s, offloads states to the host", text);
    return text;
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

static void require_fit(tl_ctx *ctx, const tl_job *job, const tl_memory_plan *plan)
{
    const tl_estimate *chosen = &plan->chosen;
    if (tl_ok(ctx) && job->work.on.device == TS_CUDA && chosen->total <= plan->limit)
        tl_host_require(ctx, &plan->host);
    tl_check(ctx, plan->fits,
             "the job needs at least %s of memory (%s), but %s is %s; tl-plan shows what would make it fit",
             tl_bytes_label(chosen->total).text,
             tl_largest_parts(ctx, tl_component_names, chosen->bytes, TL_COMPONENTS, chosen->total),
             plan->origin, tl_bytes_label(plan->limit).text);
}

static void note_plan(tl_ctx *ctx, const tl_job *job, const tl_memory_plan *plan)
{
    if (job->ranks > 1) {
        const char *groups = job->groups > 1 ? tl_format(ctx, " x %d groups of members", job->groups) : "";
        bool some_idle = job->replicas > job->recipe->train.batch;
        tl_note(ctx, "ranks       %d, as %d x %d replicas x shards%s%s", job->ranks, job->replicas,
                job->shards, groups,
                some_idle ? "; some replicas have no sample, so raise parallel.shards" : "");
    }

    bool trains = plan->chosen.operations > 0;
    if (!trains || !ctx->log)
        return;
    tl_note(ctx, "memory      %s of %s: %s", tl_bytes_label(plan->chosen.total).text,
            tl_bytes_label(plan->limit).text, tl_plan_text(ctx, job, &plan->chosen.plan));
    tl_host_print(ctx->log, tl_json_own(ctx, tl_host_json(&plan->host)));
}

tl_memory_plan tl_job_plan(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser, int forecast_steps)
{
    if (!tl_ok(ctx))
        return (tl_memory_plan){0};
    tl_memory_plan plan = tl_memory_plan_new(ctx, job, optimiser, forecast_steps);
    require_fit(ctx, job, &plan);
    if (tl_ok(ctx))
        note_plan(ctx, job, &plan);
    return plan;
}

int64_t tl_job_place(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, int forecast_steps)
{
    tl_memory_plan plan = tl_job_plan(ctx, job, optimiser, forecast_steps);
    if (!tl_ok(ctx))
        return 0;
    tl_job_allocate(ctx, job, optimiser, &plan.chosen);
    return plan.chosen.total;
}
