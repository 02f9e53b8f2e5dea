#include "plan/report.h"

#include "base/text.h"
#include "job/defaults.h"
#include "loader/loader.h"
#include "optim/allreduce.h"
#include "plan/duration.h"
#include "plan/memory.h"
#include "plan/stages.h"

static json_t *estimate_json(tl_ctx *ctx, const tl_job *job, const tl_estimate *estimate)
{
    json_t *components = json_object();
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        json_object_set_new(components, tl_component_names[c], json_integer(estimate->bytes[c]));

    /* The operations are those of a step on all ranks, and the halos those of a step on the busiest one. */
    int batch = job->recipe->train.batch;
    double operations = estimate->operations * job->shards * job->groups * batch;
    double halo_bytes = estimate->halo_bytes * (double)tl_loader_share_of(batch, 0, job->replicas);
    return json_pack("{sI so sf sf ss}", "peak_bytes", (json_int_t)estimate->total, "components", components,
                     "operations", operations, "halo_bytes", halo_bytes, "plan",
                     tl_plan_text(ctx, job, &estimate->plan));
}

static json_t *graph_json(const tl_domain *domain)
{
    static const char *const edge_keys[TL_STAGES] = {
        [TL_ENCODER] = "encoder_edges", [TL_PROCESSOR] = "processor_edges", [TL_DECODER] = "decoder_edges"};
    const tl_graph *graph = domain->layout.graph;
    json_t *sizes = json_pack("{ss* sI sI sI}", "domain", domain->recipe->name, "points",
                              (json_int_t)graph->points.count, "regional_points",
                              (json_int_t)graph->n_regional, "mesh_nodes", (json_int_t)graph->mesh.count);
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        json_object_set_new(sizes, edge_keys[stage], json_integer((json_int_t)graph->edges[stage].count));
    return sizes;
}

/* What a rank sums with the others in a step. */
static int64_t gradient_bytes(tl_job *job)
{
    tl_allreduce allreduce = tl_allreduce_new(job->network, 0);
    tl_allreduce_finish(&job->work, &allreduce);
    return job->ranks > 1 ? allreduce.bytes : 0;
}

/* A new reference. Beside the documented fields, "recipe" has the settings as the job has settled them. */
static json_t *report_json(tl_ctx *ctx, tl_job *job, const tl_memory_plan *plan)
{
    bool on_gpu = job->work.on.device == TS_CUDA;
    json_t *report = estimate_json(ctx, job, &plan->chosen);
    if (on_gpu) {
        json_object_set_new(report, "host", tl_host_json(&plan->host));
        json_object_set_new(report, "estimate", tl_duration_json(job, &plan->chosen));
    }
    json_object_set_new(report, "fits", json_boolean(plan->fits));
    if (plan->limit < INT64_MAX)
        json_object_set_new(report, "limit_bytes", json_integer(plan->limit));

    json_t *graphs = json_array();
    for (size_t d = 0; d < job->n_domains; d++)
        json_array_append_new(graphs, graph_json(&job->domains[d]));
    json_object_set_new(report, "device", json_string(on_gpu ? "cuda" : "cpu"));
    json_object_set_new(report, "precision", json_string(job->recipe->precision));
    json_object_set_new(report, "parameters", json_integer((json_int_t)tl_network_size(job->network)));
    json_object_set_new(report, "graphs", graphs);

    json_object_set_new(report, "fastest", estimate_json(ctx, job, &plan->fastest));
    json_object_set_new(report, "leanest", estimate_json(ctx, job, &plan->leanest));
    json_object_set_new(report, "ranks", json_integer(job->ranks));
    json_object_set_new(report, "shards", json_integer(job->shards));
    json_object_set_new(report, "member_groups", json_integer(job->groups));
    json_object_set_new(report, "gradient_bytes", json_integer(gradient_bytes(job)));
    json_object_set(report, "recipe", tl_recipe_json(ctx, job->recipe, job->base ? TL_FROM_SCRATCH : 0));
    return report;
}

/* The job can be planned again afterwards, with other ranks, shards or precision. NULL after an error. */
static json_t *plan_job(tl_ctx *ctx, tl_job *job)
{
    if (!job)
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    tl_memory_plan plan = tl_memory_plan_new(ctx, job, tl_optimiser_new(ctx, job), 0);
    json_t *report = tl_ok(ctx) ? report_json(ctx, job, &plan) : NULL;
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, report);
}

/* One run that is being planned. */
typedef struct {
    const tl_checkpoint *base;
    const json_t *before; /* as for `inherit` */
    const json_t *settings;
    int ranks;
    json_t *report;
} planned_run;

static tl_job *job_for(tl_ctx *ctx, const planned_run *run, const json_t *settings)
{
    tl_job *job = tl_job_new(ctx, run->base ? TL_WARM_START : TL_SCRATCH, run->base, settings, run->ranks);
    if (job)
        tl_defaults_choose(ctx, job, run->before);
    return job;
}

/* Adds a job with changed settings to the remedies, unless it is refused. True if it was planned and does not
 * fit yet, so that a larger change is worth trying. */
static bool add_remedy(tl_ctx *ctx, const planned_run *run, json_t *changes, tl_job *job)
{
    const json_t *other = plan_job(ctx, job);
    if (!tl_ok(ctx)) {
        tl_recover(ctx);
        return false;
    }

    json_t *fits = tl_json_at(other, "fits");
    json_int_t saving = tl_plan_leanest_bytes(run->report) - tl_plan_leanest_bytes(other);
    json_array_append_new(tl_json_at(run->report, "remedies"),
                          json_pack("{sO sO sI sI sO}", "settings", changes, "ranks",
                                    tl_json_at(other, "ranks"), "leanest_bytes", tl_plan_leanest_bytes(other),
                                    "saving_bytes", saving, "fits", fits));
    return !json_is_true(fits);
}

static void try_bf16(tl_ctx *ctx, const planned_run *run, tl_job *job)
{
    if (job->work.on.device != TS_CUDA || job->work.on.products != TS_FLOAT32)
        return;
    job->work.on.products = TS_BFLOAT16;
    add_remedy(ctx, run, tl_json_own(ctx, json_pack("{ss}", "precision", "bf16")), job);
    job->work.on.products = TS_FLOAT32;
}

/* Returns what add_remedy does. */
static bool try_shards(tl_ctx *ctx, const planned_run *run, tl_job *job, int shards, bool shard_optimiser)
{
    tl_recipe *recipe = job->recipe;
    int ranks_of_a_sample = shards * TL_MAX(recipe->parallel.member_groups, 1);
    job->ranks = run->ranks % ranks_of_a_sample == 0 ? run->ranks : ranks_of_a_sample;
    recipe->parallel.shards = shards;
    recipe->parallel.shard_optimiser = shard_optimiser;

    json_t *changes = tl_json_own(ctx, json_pack("{si}", "parallel.shards", shards));
    if (shard_optimiser)
        json_object_set_new(changes, "parallel.shard_optimiser", json_true());
    return add_remedy(ctx, run, changes, job);
}

/* Doubles the shards until the job fits. Each number is first tried with a whole optimiser, which sends less.
 */
static void try_more_shards(tl_ctx *ctx, const planned_run *run, tl_job *job, int chosen_shards)
{
    enum { MOST_SHARDS = 64 };
    bool may_keep_whole = !job->recipe->parallel.shard_optimiser;
    for (int shards = 2 * chosen_shards; shards <= MOST_SHARDS; shards *= 2) {
        if (may_keep_whole && !try_shards(ctx, run, job, shards, false))
            return;
        if (!try_shards(ctx, run, job, shards, true))
            return;
    }
}

/* Sets the run's report, with the remedies that keep its graph. Nothing of the job is held afterwards, since
 * its memory would count as the next job's. */
static void plan_on_own_graph(tl_ctx *ctx, planned_run *run)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_job *job = job_for(ctx, run, run->settings);
    run->report = json_incref(plan_job(ctx, job));
    if (run->report) {
        int chosen_shards = job->shards;
        json_object_set_new(run->report, "remedies", json_array());
        try_bf16(ctx, run, job);
        try_more_shards(ctx, run, job, chosen_shards);
    }
    tl_scope_close(ctx, scope);
    tl_json_own(ctx, run->report);
}

/* Returns what add_remedy does. */
static bool try_graph(tl_ctx *ctx, const planned_run *run, json_t *changes)
{
    if (!tl_ok(ctx) || json_object_size(changes) == 0)
        return false;
    tl_scope scope = tl_scope_open(ctx);
    json_t *settings = tl_json_own(ctx, json_deep_copy(run->settings));
    json_object_update(settings, changes);
    /* The run's own job has compared the datasets, which takes reading several dates. */
    json_object_set_new(settings, "data.check_statistics", json_false());

    FILE *log = ctx->log;
    ctx->log = NULL;
    bool goes_on = add_remedy(ctx, run, changes, job_for(ctx, run, settings));
    ctx->log = log;
    tl_scope_close(ctx, scope);
    return goes_on;
}

/* Settings that add `change` to that setting of each domain or, if no domain has it, to that of the globe. */
static json_t *shifted(tl_ctx *ctx, const json_t *recipe, const char *last_part, int change)
{
    json_t *changes = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)recipe, key, value) {
        if (!tl_equal(tl_last_part(key), last_part) || !json_is_integer(value))
            continue;
        if (tl_after(key, "domains.") || json_object_size(changes) == 0)
            json_object_set_new(changes, key, json_integer(json_integer_value(value) + change));
    }
    return changes;
}

/* Moves a setting of the graph by `direction` at a time, until the job fits. */
static void try_coarser_graphs(tl_ctx *ctx, const planned_run *run, const char *last_part, int direction)
{
    enum { TRIES = 3 };
    for (int i = 1; i <= TRIES; i++)
        if (!try_graph(ctx, run, shifted(ctx, tl_json_at(run->report, "recipe"), last_part, i * direction)))
            return;
}

/* The settings as a warm start would complete them from `before`, which are those of a base that does not
 * exist yet, or NULL. They also take over its model's shape and its variables. */
static const json_t *inherit(tl_ctx *ctx, const tl_checkpoint *base, const json_t *before,
                             const json_t *settings)
{
    const tl_recipe *recipe =
        before ? tl_recipe_new(ctx, settings, before, TL_OF_MODEL | TL_FROM_SCRATCH) : NULL;
    if (!recipe)
        return settings;

    json_t *whole = tl_recipe_json(ctx, recipe, base ? TL_FROM_SCRATCH : 0), *value;
    const char *key;
    json_object_foreach ((json_t *)before, key, value)
        if (tl_after(key, "variables.") && !json_object_get(settings, key))
            json_object_set(whole, key, value);

    /* Nothing of training is inherited, and what the settings leave open of it stays so. */
    void *next;
    json_object_foreach_safe (whole, next, key, value)
        if (tl_after(key, "train."))
            json_object_del(whole, key);
    json_object_foreach ((json_t *)settings, key, value)
        if (tl_after(key, "train."))
            json_object_set(whole, key, value);
    return whole;
}

/* What the stages of a job start from. */
typedef struct {
    const tl_checkpoint *base;
    const json_t *before; /* as for `inherit`; it becomes each run's own settings, for the next stage */
    int ranks;
} job_start;

static json_t *plan_run(tl_ctx *ctx, const json_t *settings, void *payload)
{
    job_start *start = payload;
    const tl_checkpoint *base = start->base;
    planned_run run = {.base = base,
                       .before = start->before,
                       .settings = inherit(ctx, base, start->before, settings),
                       .ranks = start->ranks};
    const json_t *stored = base ? tl_json_at(base->description, "recipe") : NULL;
    const tl_recipe *recipe = tl_recipe_new(ctx, run.settings, stored, TL_OF_MODEL);
    if (run.ranks == 0 && recipe)
        run.ranks = TL_MAX(recipe->parallel.shards, 1) * TL_MAX(recipe->parallel.member_groups, 1);

    plan_on_own_graph(ctx, &run);
    /* Each of these builds a graph, which a job that fits has no use for. */
    if (!json_is_true(tl_json_at(run.report, "fits"))) {
        try_coarser_graphs(ctx, &run, "thinning", 1);
        try_coarser_graphs(ctx, &run, "mesh_level", -1);
    }

    start->before = tl_json_own(ctx, json_incref(tl_json_at(run.report, "recipe")));
    json_object_del(run.report, "recipe");
    return tl_ok(ctx) ? run.report : NULL;
}

json_t *tl_plan_report(tl_ctx *ctx, const tl_checkpoint *base, const json_t *described,
                       const json_t *settings, int ranks)
{
    job_start start = {.base = base, .before = described, .ranks = ranks};
    json_t *whole = tl_plan_stages(ctx, settings, plan_run, &start), *stages = tl_json_at(whole, "stages");
    if (stages && tl_json_at(whole, "estimate"))
        json_object_set_new(whole, "estimate", tl_duration_of_stages(tl_json_at(whole, "estimate"), stages));
    return whole;
}
