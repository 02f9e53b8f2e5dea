#include "nowcast/training/task.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "job/placement.h"
#include "nowcast/checkpoint.h"
#include "nowcast/latent/latent_statistics.h"
#include "nowcast/settings.h"
#include "nowcast/training/batches.h"
#include "nowcast/training/defaults.h"
#include "parallel/comm.h"

#define PART_PARAM "config.nowcast.part"
/* The field of a checkpoint by which a resumed run keeps its rounding. */
#define AT_ONCE "samples_at_once"

static json_t *model_params(const tl_job *job)
{
    return json_pack("{ss}", PART_PARAM, tl_nowcast_settings(job->recipe)->nowcast.part);
}

static const char *objective(tl_ctx *ctx, const tl_recipe *recipe)
{
    return tl_format(ctx, "the %s alone", tl_nowcast_settings(recipe)->nowcast.part);
}

/* The loss gains terms when the VAE's discriminator joins in. */
static bool loss_changes_at(const tl_recipe *recipe, int64_t done)
{
    return !tl_equal(tl_nowcast_settings(recipe)->nowcast.part, "evolution") &&
           tl_nowcast_settings(recipe)->vae.adversarial_weight > 0 &&
           done == tl_nowcast_settings(recipe)->vae.adversarial_start;
}

static void try_dataset(tl_ctx *ctx, const char *path)
{
    bool is_pattern = strpbrk(path, "*?[") != NULL;
    tl_check(ctx, is_pattern || tl_path_is_address(path) || tl_path_exists(path), "%s does not exist", path);
}

/* Every rank is a replica with the whole model. */
static tl_job *new_job(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, tl_recipe *recipe,
                       tl_nowcast_model *model, int planned_ranks)
{
    tl_comm comm = planned_ranks > 0 ? (tl_comm){.size = planned_ranks, .rank = -1} : tl_comm_own();
    tl_job *job = TL_NEW(ctx, tl_job, 1);
    *job = (tl_job){.purpose = purpose,
                    .base = base,
                    .recipe = recipe,
                    .network = &model->network,
                    .work = {.ctx = ctx, .on = model->on},
                    .ranks = comm.size,
                    .rank = comm.rank,
                    .shards = 1,
                    .groups = 1,
                    .replica = comm.rank,
                    .replicas = comm.size};
    return job;
}

tl_job *tl_nowcast_task_declare(tl_ctx *ctx, tl_nowcast_run *run, tl_purpose purpose,
                                const tl_checkpoint *base, const json_t *settings, int planned_ranks)
{
    const json_t *stored = base ? tl_json_at(base->description, "recipe") : NULL;
    tl_recipe *recipe = tl_recipe_new(ctx, settings, stored, tl_job_inherited(purpose));
    if (!recipe)
        return NULL;

    run->part = tl_nowcast_defaults_settle(ctx, recipe, base, settings);
    bool trained[TL_NOWCAST_PARTS] = {0};
    trained[run->part] = true;
    trained[TL_DISCRIMINATOR] = run->part == TL_VAE &&
                                tl_nowcast_settings(recipe)->vae.adversarial_weight > 0 &&
                                recipe->train.steps > 0;

    tl_placement on = tl_placement_of_recipe(ctx, recipe, planned_ranks > 0);
    if (tl_comm_own().size > 1)
        tl_comm_connect(ctx, on);
    run->model = tl_nowcast_model_new(ctx, recipe, base, settings, trained, on);
    return tl_ok(ctx) ? new_job(ctx, purpose, base, recipe, run->model, planned_ranks) : NULL;
}

static void begin(tl_ctx *ctx, tl_training *t, tl_purpose purpose, const tl_checkpoint *base,
                  const json_t *settings)
{
    if (!tl_ok(ctx))
        return;
    tl_nowcast_run *run = TL_NEW(ctx, tl_nowcast_run, 1);
    t->task_state = run;
    run->counted_step = t->state->step;
    tl_job *job = tl_nowcast_task_declare(ctx, run, purpose, base, settings, 0);
    if (job && (job->recipe->train.steps > 0 || job->recipe->domains->name))
        run->domains = tl_nowcast_domains_open(ctx, job->recipe, settings,
                                               base ? tl_json_at(base->description, "recipe") : NULL);
    if (tl_ok(ctx))
        t->job = job;
}

static void note_model(tl_ctx *ctx, const tl_checkpoint *base, const tl_nowcast_model *model)
{
    if (base)
        tl_note(ctx, "base        %s (%s, step %d)", base->path, base->kind,
                tl_json_int(base->description, "step", 0));
    for (int part = 0; part < TL_NOWCAST_PARTS; part++)
        if (model->nets[part])
            tl_note(ctx, "model       %s: %zu parameters", tl_part_name(ctx, part),
                    tl_net_size(model->nets[part]));
}

static void note_domain(tl_ctx *ctx, const tl_nowcast_domain *domain)
{
    const tl_radar *radar = domain->radar;
    tl_note(ctx, "radar       %s: %s, %d x %d pixels of %g km; %zu event%s, %zu held out", domain->name,
            tl_echoes[radar->echo].name, domain->rows, domain->columns, radar->pixel_km * domain->pooling,
            radar->n_events, radar->n_events == 1 ? "" : "s", domain->n_held_out);
}

static void find_samples(tl_ctx *ctx, tl_training *t, const tl_nowcast_memory *memory)
{
    tl_nowcast_run *run = t->task_state;
    const tl_recipe *recipe = t->job->recipe;
    bool wants_validation = recipe->split.validate != NULL;
    for (size_t d = 0; tl_ok(ctx) && d < recipe->n_domains; d++) {
        const tl_nowcast_domain *domain = &run->domains[d];
        run->samples[d] =
            tl_nowcast_samples_open(ctx, t, run->model, run->part, domain, d, memory->caches[d]);
        run->n_sampled++;
        if (tl_part_is_aligner(run->part))
            tl_check(ctx, !isnan(tl_constraints[run->part - TL_ALIGNER].value(domain->radar, 0, 0)),
                     "domains.%s does not have the %s of its frames; change nowcast.constraint", domain->name,
                     tl_nowcast_settings(recipe)->nowcast.constraint);

        wants_validation |= recipe->domains[d].validate != NULL;
        t->validates |= run->samples[d].held_out.count > 0;
        note_domain(ctx, domain);
    }
    tl_check(ctx, t->validates || !wants_validation,
             "no event with enough frames in a row touches the dates to validate on; change split.validate, "
             "or set it to null");
}

static tl_nowcast_memory_plan plan_memory(tl_ctx *ctx, const tl_training *t)
{
    const tl_nowcast_run *run = t->task_state;
    const tl_job *job = t->job;
    int before = job->purpose == TL_RESUME ? tl_json_int(job->base->description, AT_ONCE, 0) : 0;
    tl_nowcast_memory_plan plan = tl_nowcast_memory_plan_new(ctx, job,
                                                             (tl_nowcast_needs){.model = run->model,
                                                                                .part = run->part,
                                                                                .domains = run->domains,
                                                                                .optimiser = t->optimiser,
                                                                                .at_once_before = before});
    tl_nowcast_memory_require(ctx, &plan);

    if (tl_ok(ctx) && before > 0 && plan.chosen.at_once != before)
        tl_note(ctx, "%d samples pass at once, and no longer %d, which changes the rounding",
                plan.chosen.at_once, before);
    return plan;
}

static void prepare(tl_ctx *ctx, tl_training *t)
{
    if (!tl_ok(ctx))
        return;
    tl_nowcast_run *run = t->task_state;
    tl_job *job = t->job;
    note_model(ctx, job->base, run->model);

    tl_network_lay_out(ctx, job->network, job->work.on);
    tl_nowcast_memory_plan plan = plan_memory(ctx, t);
    run->at_once = plan.chosen.at_once;
    t->planned_bytes = plan.chosen.total;

    if (job->recipe->train.steps > 0)
        find_samples(ctx, t, &plan.chosen);
    t->state->dates = tl_nowcast_samples_leakage(ctx, t, run->samples, run->n_sampled);
    tl_note(ctx, "memory      %s of %s: %s; %s on %s", tl_bytes_label(t->planned_bytes).text,
            tl_bytes_label(plan.limit.bytes).text, tl_nowcast_memory_text(ctx, &plan.chosen),
            job->recipe->precision,
            job->work.on.device == TS_CUDA ? "the GPU" : tl_format(ctx, "%d CPU threads", ts_threads()));

    tl_network_place(ctx, job->network);
    tl_optimiser_place(ctx, t->optimiser);
    /* The optimiser's kernels run only in a workspace that has a block of memory. */
    tl_scratch(&job->work, 1, 1);
    tl_workspace_begin(&job->work);
    tl_nowcast_model_bind(ctx, run->model);
}

static json_t *load(tl_ctx *ctx, tl_training *t, const tl_tensor *moments)
{
    const tl_nowcast_run *run = t->task_state;
    tl_nowcast_model *model = run->model;
    json_t *report = tl_nowcast_model_load(ctx, model, t->job->base, moments);
    bool learns_from_latents = tl_part_learns_from_latents(run->part) && model->recipe->train.steps > 0;
    if (!learns_from_latents || !tl_ok(ctx))
        return report;

    if (tl_nowcast_settings(model->recipe)->nowcast.normalise_latents && !model->parts.latents.mean)
        model->parts.latents = tl_latent_statistics_measure(ctx, model, run->samples);
    tl_nowcast_model_place_statistics(ctx, model);
    if (run->part == TL_ALIGNER + TL_INTENSITY && t->state->step == 0)
        model->parts.anticipation = tl_latent_statistics_intensity(ctx, model, run->samples);
    return report;
}

/* Records the steps that the part has taken. If it is the VAE, the others no longer know its latents. */
static void count_steps(tl_ctx *ctx, tl_training *t)
{
    (void)ctx;
    tl_nowcast_run *run = t->task_state;
    tl_parts *parts = &run->model->parts;
    int64_t new_steps = t->state->step - run->counted_step;
    if (new_steps == 0)
        return;
    run->counted_step = t->state->step;

    tl_part_state *own = &parts->items[run->part];
    *own = tl_part_learned(run->model->recipe, run->domains->radar->echo, own->steps + new_steps);
    if (run->part != TL_VAE)
        return;
    for (int part = TL_DENOISER; tl_part_learns_from_latents(part); part++)
        parts->items[part].usable = false;
    parts->latents = (tl_latent_statistics){0};
}

static void store(tl_ctx *ctx, const tl_training *t, json_t *fields)
{
    const tl_nowcast_run *run = t->task_state;
    tl_parts_store(ctx, &run->model->parts, fields);
    tl_nowcast_samples_store(run->samples, run->n_sampled, fields);
    json_object_set_new(fields, AT_ONCE, json_integer(run->at_once));
}

const tl_task tl_nowcast_task = {
    .owns_base = tl_is_nowcaster,
    .owns_settings = tl_recipe_is_of_extension,
    .telling_param = PART_PARAM,
    .model_params = model_params,
    .objective = objective,
    .loss_changes_at = loss_changes_at,
    .reads_ahead = true,
    .try_dataset = try_dataset,
    .open_base = tl_nowcast_checkpoint_open,
    .begin = begin,
    .prepare = prepare,
    .load = load,
    .add_gradients = tl_batches_add_gradients,
    .pause = count_steps,
    .probe = tl_batches_probe,
    .validate = tl_batches_validate,
    .store = store,
};
