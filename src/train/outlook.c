#include "train/outlook.h"

#include "base/text.h"
#include "data/loader.h"
#include "train/budget.h"
#include "train/layers.h"
#include "train/reducer.h"

static json_t *estimate_json(tl_ctx *ctx, const tl_job *job, const tl_estimate *e)
{
    json_t *components = json_object();
    for (tl_component c = 0; c < TL_COMPONENTS; c++)
        json_object_set_new(components, tl_component_names[c], json_integer(e->bytes[c]));
    return json_pack("{sI so sf sf ss}", "peak_bytes", (json_int_t)e->total, "components", components,
                     "operations", e->operations * job->shards * job->recipe->train.batch, "halo_bytes",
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

/* Holds nothing of the job afterwards. "recipe" has its settled settings. */
static json_t *plan_job(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings, int ranks)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_job *job = tl_job_new(ctx, base ? TL_WARM_START : TL_SCRATCH, base, settings, ranks);
    json_t *result = NULL;
    tl_budget b = job ? tl_budget_new(ctx, job, tl_optimiser_new(ctx, job), 0) : (tl_budget){0};
    if (job && tl_ok(ctx)) {
        tl_reducer reducer = tl_reducer_new(job->network, 0);
        tl_reducer_finish(&job->work, &reducer);
        json_t *graphs = json_array();
        for (size_t d = 0; d < job->n_domains; d++)
            json_array_append_new(graphs, graph_json(&job->domains[d]));
        result = estimate_json(ctx, job, &b.chosen);
        json_object_update_new(
            result,
            json_pack("{sb so* ss ss sI so so so sO}", "fits", b.fits, "limit_bytes",
                      b.limit < INT64_MAX ? json_integer(b.limit) : NULL, "device",
                      job->work.on.device == TS_CUDA ? "cuda" : "cpu", "precision", job->recipe->precision,
                      "parameters", (json_int_t)tl_network_size(job->network), "graphs", graphs, "fastest",
                      estimate_json(ctx, job, &b.fastest), "leanest", estimate_json(ctx, job, &b.leanest),
                      "recipe", tl_recipe_json(ctx, job->recipe, base ? TL_FROM_SCRATCH : 0)));
        json_object_update_new(result,
                               json_pack("{si si sI}", "ranks", ranks, "shards", job->shards,
                                         "gradient_bytes", (json_int_t)(ranks > 1 ? reducer.bytes : 0)));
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

/* Adds a remedy, unless the job cannot have these settings. True if it is worth going further. */
static bool try_changes(tl_ctx *ctx, question q, json_t *changes)
{
    if (!tl_ok(ctx) || json_object_size(changes) == 0)
        return false;
    json_t *settings = tl_json_own(ctx, json_deep_copy(q.settings));
    json_object_update(settings, changes);
    FILE *log = ctx->log;
    ctx->log = NULL;
    const json_t *other = plan_job(ctx, q.base, settings, q.ranks);
    ctx->log = log;
    if (!tl_ok(ctx))
        return tl_recover(ctx), false;
    json_array_append_new(tl_json_at(q.result, "remedies"),
                          json_pack("{sO si sI sI sO}", "settings", changes, "ranks", q.ranks,
                                    "leanest_bytes", least_bytes(other), "saving_bytes",
                                    least_bytes(q.result) - least_bytes(other), "fits",
                                    tl_json_at(other, "fits")));
    return !json_is_true(tl_json_at(other, "fits"));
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

static void add_remedies(tl_ctx *ctx, question q)
{
    enum { TRIES = 3, MOST_SHARDS = 64 };
    const json_t *recipe = tl_json_at(q.result, "recipe");
    json_object_set_new(q.result, "remedies", json_array());
    for (int i = 1; i <= TRIES && try_changes(ctx, q, moved(ctx, recipe, "thinning", i));)
        i++;
    for (int i = 1; i <= TRIES && try_changes(ctx, q, moved(ctx, recipe, "mesh_level", -i));)
        i++;
    if (tl_json_has(tl_json_at(q.result, "device"), "cuda") &&
        tl_json_has(tl_json_at(q.result, "precision"), "fp32"))
        try_changes(ctx, q, tl_json_own(ctx, json_pack("{ss}", "precision", "bf16")));
    /* First with whole optimisers, which send less. */
    int shards = tl_json_int(q.result, "shards", 1), ranks = q.ranks;
    for (bool more = true; more && (shards *= 2) <= MOST_SHARDS;) {
        q.ranks = ranks % shards == 0 ? ranks : shards;
        json_t *changes = tl_json_own(ctx, json_pack("{si}", "parallel.shards", shards));
        more = try_changes(ctx, q, changes) &&
               try_changes(ctx, q,
                           tl_json_own(ctx, json_pack("{si sb}", "parallel.shards", shards,
                                                      "parallel.shard_optimiser", true)));
    }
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

json_t *tl_outlook(tl_ctx *ctx, const tl_checkpoint *base, const json_t *described, const json_t *settings,
                   int ranks)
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
        q.ranks = ranks > 0 || !recipe ? ranks : TL_MAX(recipe->parallel.shards, 1);
        q.result = plan_job(ctx, base, q.settings, q.ranks);
        add_remedies(ctx, q);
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
    return result;
}
