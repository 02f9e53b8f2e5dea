#include "nowcast/training/plan.h"

#include "base/text.h"
#include "nowcast/checkpoint.h"
#include "nowcast/settings.h"
#include "nowcast/training/task.h"
#include "plan/stages.h"

/* One run that is being planned. */
typedef struct {
    tl_job *job;
    tl_nowcast_run run;
    tl_nowcast_memory_plan memory;
} planned_run;

/* A job may be planned before its radar is there. */
static bool has_data(tl_ctx *ctx, const tl_recipe *recipe)
{
    tl_ctx trial = {0};
    for (size_t d = 0; d < recipe->n_domains && recipe->domains[d].dataset; d++)
        tl_nowcast_task.try_dataset(&trial, recipe->domains[d].dataset);
    bool found = recipe->domains->dataset && tl_ok(&trial);
    if (!found)
        tl_note(ctx, "%s, so the plan leaves out reading and caches",
                tl_ok(&trial) ? "there is no dataset" : trial.message);
    tl_ctx_close(&trial);
    return found;
}

static planned_run plan_run(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings, int ranks)
{
    planned_run p = {0};
    p.job = tl_nowcast_task_declare(ctx, &p.run, base ? TL_WARM_START : TL_SCRATCH, base, settings, ranks);
    if (!p.job)
        return p;
    if (has_data(ctx, p.job->recipe))
        p.run.domains = tl_nowcast_domains_open(ctx, p.job->recipe, settings,
                                                base ? tl_json_at(base->description, "recipe") : NULL);

    const tl_optimiser *optimiser = tl_ok(ctx) ? tl_optimiser_new(ctx, p.job) : NULL;
    tl_network_lay_out(ctx, p.job->network, p.job->work.on);
    if (tl_ok(ctx))
        p.memory = tl_nowcast_memory_plan_new(
            ctx, p.job,
            (tl_nowcast_needs){
                .model = p.run.model, .part = p.run.part, .domains = p.run.domains, .optimiser = optimiser});
    return p;
}

static json_t *memory_json(tl_ctx *ctx, const tl_nowcast_memory *memory)
{
    json_t *components = json_object();
    for (int c = 0; c < TL_NOWCAST_COMPONENTS; c++)
        json_object_set_new(components, tl_nowcast_component_names[c], json_integer(memory->bytes[c]));
    return json_pack("{sI so si ss}", "peak_bytes", (json_int_t)memory->total, "components", components,
                     "tile", memory->at_once, "plan", tl_nowcast_memory_text(ctx, memory));
}

static json_t *report_of(tl_ctx *ctx, const planned_run *p)
{
    const tl_job *job = p->job;
    const tl_nowcast_memory_plan *plan = &p->memory;
    json_t *report = tl_json_own(ctx, memory_json(ctx, &plan->chosen));
    json_object_set_new(report, "fits", json_boolean(plan->fits));
    if (plan->limit.bytes < INT64_MAX)
        json_object_set_new(report, "limit_bytes", json_integer(plan->limit.bytes));

    json_object_set_new(report, "part", json_string(tl_part_name(ctx, p->run.part)));
    json_object_set_new(report, "device", json_string(job->work.on.device == TS_CUDA ? "cuda" : "cpu"));
    json_object_set_new(report, "precision", json_string(job->recipe->precision));
    json_object_set_new(report, "parameters", json_integer((json_int_t)tl_network_size(job->network)));
    json_object_set_new(report, "fastest", memory_json(ctx, &plan->fastest));
    json_object_set_new(report, "leanest", memory_json(ctx, &plan->leanest));
    json_object_set_new(report, "ranks", json_integer(job->ranks));
    json_object_set_new(report, "gradient_bytes",
                        json_integer(job->ranks > 1 ? job->network->gradients.peak.kept : 0));
    json_object_set_new(report, "remedies", json_array());
    return report;
}

/* Adds the changed settings, which it takes over, to the report's remedies, unless the job is refused with
 * them. Returns whether a larger change is worth trying. */
static bool add_remedy(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings, json_t *changes,
                       json_t *report)
{
    tl_ctx trial = {0};
    json_t *changed = tl_json_own(&trial, json_copy((json_t *)settings));
    json_object_update(changed, tl_json_own(ctx, changes));
    int ranks = tl_json_int(report, "ranks", 1);
    planned_run p = plan_run(&trial, base, changed, ranks);

    json_int_t bytes = p.memory.leanest.total;
    bool planned = tl_ok(&trial);
    if (planned)
        json_array_append_new(tl_json_at(report, "remedies"),
                              json_pack("{sO si sI sI sb}", "settings", changes, "ranks", ranks,
                                        "leanest_bytes", bytes, "saving_bytes",
                                        tl_plan_leanest_bytes(report) - bytes, "fits", p.memory.fits));
    tl_ctx_close(&trial);
    return planned && !p.memory.fits;
}

/* The description of the checkpoint that the run would leave, as far as the next stage's plan reads it. */
static json_t *description_after(tl_ctx *ctx, const planned_run *p)
{
    tl_parts parts = p->run.model->parts;
    if (p->job->recipe->train.steps > 0)
        parts.items[p->run.part] = tl_part_learned(p->job->recipe, TL_RAIN_RATE, 1);
    json_t *description = json_pack("{sO}", "recipe", tl_recipe_json(ctx, p->job->recipe, 0));
    tl_parts_store(ctx, &parts, description);
    return description;
}

/* What the stages of a job start from. */
typedef struct {
    const tl_checkpoint *base; /* it becomes what each run would leave */
    int ranks;
} job_start;

/* Nothing else of the job is held afterwards, since its memory would count as the next one's. */
static json_t *report_on_run(tl_ctx *ctx, const json_t *settings, void *payload)
{
    job_start *start = payload;
    tl_scope scope = tl_scope_open(ctx);
    planned_run p = plan_run(ctx, start->base, settings, start->ranks);
    if (!tl_ok(ctx)) {
        tl_scope_close(ctx, scope);
        return NULL;
    }
    json_t *report = json_incref(report_of(ctx, &p)), *description = description_after(ctx, &p);
    int crop = tl_nowcast_settings(p.job->recipe)->nowcast.crop;
    bool may_shard = start->ranks > 1 && !p.job->recipe->parallel.shard_optimiser;
    tl_scope_close(ctx, scope);

    if (may_shard)
        add_remedy(ctx, start->base, settings, json_pack("{sb}", "parallel.shard_optimiser", true), report);
    for (bool goes_on = !p.memory.fits; goes_on;) {
        crop /= 2;
        goes_on = add_remedy(ctx, start->base, settings, json_pack("{si}", "nowcast.crop", crop), report);
    }

    tl_checkpoint *left = TL_NEW(ctx, tl_checkpoint, 1);
    *left = (tl_checkpoint){.path = "the stage before", .description = tl_json_own(ctx, description)};
    start->base = left;
    return tl_json_own(ctx, report);
}

json_t *tl_nowcast_plan(tl_ctx *ctx, const char *path, const json_t *settings, int ranks)
{
    job_start start = {.base = path ? tl_nowcast_checkpoint_open(ctx, path, settings) : NULL, .ranks = ranks};
    return tl_plan_stages(ctx, settings, report_on_run, &start);
}
