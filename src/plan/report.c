#include "plan/report.h"

#include "base/text.h"
#include "loader/loader.h"
#include "optim/allreduce.h"
#include "plan/duration.h"
#include "plan/memory.h"
#include "recipe/overrides.h"

static json_t *estimate_json(tl_ctx *ctx, const tl_job *job, const tl_estimate *e)
{
    json_t *components = json_object();
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        json_object_set_new(components, tl_component_names[c], json_integer(e->bytes[c]));
    return json_pack("{sI so sf sf ss}", "peak_bytes", (json_int_t)e->total, "components", components,
                     "operations", e->operations * job->shards * job->groups * job->recipe->train.batch,
                     "halo_bytes",
                     e->halo_bytes * (double)tl_share_of(job->recipe->train.batch, 0, job->replicas), "plan",
                     tl_plan_text(ctx, job, &e->plan));
}

static json_t *graph_json(const tl_domain *domain)
{
    const tl_graph *graph = domain->layout.graph;
    json_t *sizes = json_pack("{ss* sI sI sI}", "domain", domain->recipe->name, "points",
                              (json_int_t)graph->points.count, "regional_points",
                              (json_int_t)graph->n_regional, "mesh_nodes", (json_int_t)graph->mesh.count);
    static const char *const keys[TL_STAGES] = {"encoder_edges", "processor_edges", "decoder_edges"};
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        json_object_set_new(sizes, keys[stage], json_integer((json_int_t)graph->edges[stage].count));
    return sizes;
}

/* The job can be judged again with other ranks, shards or products. "recipe" has its settled settings. */
static json_t *judge(tl_ctx *ctx, tl_job *job)
{
    if (!job)
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    tl_memory_plan b = tl_memory_plan_new(ctx, job, tl_optimiser_new(ctx, job), 0);
    json_t *result = NULL;
    if (tl_ok(ctx)) {
        tl_allreduce allreduce = tl_allreduce_new(job->network, 0);
        tl_allreduce_finish(&job->work, &allreduce);
        json_t *graphs = json_array();
        for (size_t d = 0; d < job->n_domains; d++)
            json_array_append_new(graphs, graph_json(&job->domains[d]));
        result = estimate_json(ctx, job, &b.chosen);
        json_object_update_new(result, json_pack("{so*}", "host", tl_host_json(&b.host)));
        if (job->work.on.device == TS_CUDA)
            json_object_set_new(result, "estimate", tl_duration_json(job, &b.chosen));
        json_object_update_new(
            result,
            json_pack("{sb so* ss ss sI so so so si si si sI sO}", "fits", b.fits, "limit_bytes",
                      b.limit < INT64_MAX ? json_integer(b.limit) : NULL, "device",
                      job->work.on.device == TS_CUDA ? "cuda" : "cpu", "precision", job->recipe->precision,
                      "parameters", (json_int_t)tl_network_size(job->network), "graphs", graphs, "fastest",
                      estimate_json(ctx, job, &b.fastest), "leanest", estimate_json(ctx, job, &b.leanest),
                      "ranks", job->ranks, "shards", job->shards, "member_groups", job->groups,
                      "gradient_bytes", (json_int_t)(job->ranks > 1 ? allreduce.bytes : 0), "recipe",
                      tl_recipe_json(ctx, job->recipe, job->base ? TL_FROM_SCRATCH : 0)));
    }
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, result);
}

static json_int_t least_bytes(const json_t *result)
{
    return json_integer_value(tl_json_at(result, "leanest.peak_bytes"));
}

typedef struct {
    const tl_checkpoint *base;
    const json_t *settings;
    int ranks;
    json_t *result;
} question;

static tl_job *job_for(tl_ctx *ctx, question q, const json_t *settings)
{
    return tl_job_new(ctx, q.base ? TL_WARM_START : TL_SCRATCH, q.base, settings, q.ranks);
}

/* Adds the job as a remedy, unless it cannot have these changes. True if it is worth going further. */
static bool offer(tl_ctx *ctx, question q, json_t *changes, tl_job *job)
{
    const json_t *other = judge(ctx, job);
    if (!tl_ok(ctx)) {
        tl_recover(ctx);
        return false;
    }
    json_array_append_new(tl_json_at(q.result, "remedies"),
                          json_pack("{sO sO sI sI sO}", "settings", changes, "ranks",
                                    tl_json_at(other, "ranks"), "leanest_bytes", least_bytes(other),
                                    "saving_bytes", least_bytes(q.result) - least_bytes(other), "fits",
                                    tl_json_at(other, "fits")));
    return !json_is_true(tl_json_at(other, "fits"));
}

/* These keep the graph. A whole optimiser comes first, since it sends less. */
static void offer_layouts(tl_ctx *ctx, question q, tl_job *job)
{
    enum { MOST_SHARDS = 64 };
    tl_recipe *recipe = job->recipe;
    bool more = true, shared_out = recipe->parallel.shard_optimiser;
    int shards = job->shards;
    if (job->work.on.device == TS_CUDA && job->work.on.products == TS_FLOAT32) {
        job->work.on.products = TS_BFLOAT16;
        offer(ctx, q, tl_json_own(ctx, json_pack("{ss}", "precision", "bf16")), job);
        job->work.on.products = TS_FLOAT32;
    }
    while (more && (recipe->parallel.shards = shards *= 2) <= MOST_SHARDS) {
        int comm = shards * TL_MAX(recipe->parallel.member_groups, 1);
        job->ranks = q.ranks % comm == 0 ? q.ranks : comm;
        for (int share = shared_out; more && share <= 1; share++) {
            recipe->parallel.shard_optimiser = share;
            more = offer(ctx, q,
                         tl_json_own(ctx, json_pack("{si so*}", "parallel.shards", shards,
                                                    "parallel.shard_optimiser", share ? json_true() : NULL)),
                         job);
        }
    }
}

/* Holds nothing of the job afterwards, whose memory would count as the next one's. */
static json_t *answer(tl_ctx *ctx, question q)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_job *job = job_for(ctx, q, q.settings);
    q.result = json_incref(judge(ctx, job));
    if (q.result) {
        json_object_set_new(q.result, "remedies", json_array());
        offer_layouts(ctx, q, job);
    }
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, q.result);
}

static bool offer_graph(tl_ctx *ctx, question q, json_t *changes)
{
    if (!tl_ok(ctx) || json_object_size(changes) == 0)
        return false;
    tl_scope scope = tl_scope_open(ctx);
    json_t *settings = tl_json_own(ctx, json_deep_copy(q.settings));
    json_object_update(settings, changes);
    FILE *log = ctx->log;
    ctx->log = NULL;
    bool more = offer(ctx, q, changes, job_for(ctx, q, settings));
    ctx->log = log;
    tl_scope_close(ctx, scope);
    return more;
}

/* Each setting that ends so, moved by `change`. The regional mesh goes before the global one. */
static json_t *moved(tl_ctx *ctx, const json_t *recipe, const char *last_part, int change)
{
    json_t *changes = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)recipe, key, value)
        if (tl_equal(tl_last_part(key), last_part) && json_is_integer(value) &&
            (tl_after(key, "domains.") || json_object_size(changes) == 0))
            json_object_set_new(changes, key, json_integer(json_integer_value(value) + change));
    return changes;
}

static void offer_graphs(tl_ctx *ctx, question q)
{
    enum { TRIES = 3 };
    const json_t *recipe = tl_json_at(q.result, "recipe");
    for (int i = 1; i <= TRIES && offer_graph(ctx, q, moved(ctx, recipe, "thinning", i));)
        i++;
    for (int i = 1; i <= TRIES && offer_graph(ctx, q, moved(ctx, recipe, "mesh_level", -i));)
        i++;
}

/* The settings as a warm start from `before` would complete them, with the model's shape and variables too.
 */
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
    return whole;
}

json_t *tl_plan_report(tl_ctx *ctx, const tl_checkpoint *base, const json_t *described,
                       const json_t *settings, int ranks)
{
    const json_t *names = tl_stage_names(ctx, settings), *before = described;
    json_t *stages = tl_json_own(ctx, json_object()), *largest = NULL;
    for (size_t i = 0; tl_ok(ctx) && i < TL_MAX(json_array_size(names), 1); i++) {
        const char *stage = json_string_value(json_array_get(names, i));
        tl_scope scope =
            stage ? tl_scope_labelled(ctx, tl_format(ctx, "stage %s", stage)) : tl_scope_open(ctx);
        question q = {base, .settings = inherit(ctx, base, before,
                                                stage ? tl_stage_settings(ctx, settings, stage) : settings)};
        const tl_recipe *recipe = tl_recipe_new(
            ctx, q.settings, base ? tl_json_at(base->description, "recipe") : NULL, TL_OF_MODEL);
        q.ranks = ranks > 0 || !recipe
                      ? ranks
                      : TL_MAX(recipe->parallel.shards, 1) * TL_MAX(recipe->parallel.member_groups, 1);
        q.result = answer(ctx, q);
        offer_graphs(ctx, q);
        before = tl_json_own(ctx, json_incref(tl_json_at(q.result, "recipe")));
        json_object_del(q.result, "recipe");
        if (stage)
            json_object_set_nocheck(stages, stage, q.result);
        largest = least_bytes(q.result) > least_bytes(largest) ? q.result : largest;
        tl_scope_merge(ctx, scope);
    }
    if (!tl_ok(ctx) || json_object_size(stages) == 0)
        return tl_ok(ctx) ? largest : NULL;
    json_t *result = tl_json_own(ctx, json_copy(largest));
    json_object_set(result, "stages", stages);
    if (tl_json_at(result, "estimate"))
        json_object_set_new(result, "estimate",
                            tl_duration_of_stages(tl_json_at(result, "estimate"), stages));
    return result;
}
