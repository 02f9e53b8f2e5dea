#include "train/forecast_task.h"

#include "base/lists.h"
#include "base/ops.h"
#include "base/text.h"
#include "checkpoint/folder.h"
#include "checkpoint/transfer_report.h"
#include "dataset/open.h"
#include "formats/torch_file.h"
#include "graph/statistics.h"
#include "job/balance.h"
#include "job/defaults.h"
#include "job/record.h"
#include "loader/loader.h"
#include "optim/allreduce.h"
#include "parallel/comm.h"
#include "plan/memory.h"
#include "rollout/gradients.h"
#include "train/first_errors.h"
#include "train/forecast_state.h"
#include "train/intake.h"
#include "train/leakage.h"
#include "train/probe.h"
#include "train/validation/base_scores.h"
#include "train/validation/comparison.h"
#include "train/validation/validate.h"
#include "train/validation/validation_size.h"

#include <stdlib.h>

typedef struct {
    tl_forecast_state stored;
    const tl_validator *validator; /* may be NULL */
    tl_base_scores *base_scores;   /* until the run has a folder; may be NULL */
    tl_samples samples[TL_MAX_DOMAINS];
    tl_validation_samples validation_samples[TL_MAX_DOMAINS];
    tl_loader *loaders[TL_MAX_DOMAINS];
    tl_scope reading; /* holds the loaders */
    int rollout;      /* that the loaders read; 0 while there are none */
} forecast_run;

/* Anemoi's training checkpoints have their graph among the hyperparameters, and the others at the top. */
static bool is_anemoi_checkpoint(const char *file)
{
    tl_ctx quiet = {0};
    const tl_torch_file *archive = tl_torch_open(&quiet, file);
    const tl_py *root = tl_ok(&quiet) ? tl_torch_root(archive) : NULL;
    bool found =
        tl_py_get(root, "graph_data") || tl_py_get(tl_py_get(root, "hyper_parameters"), "graph_data");
    tl_ctx_close(&quiet);
    return found;
}

static bool owns_base(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *file = tl_checkpoint_file(ctx, path);
    const json_t *description = tl_folder_glance(ctx, file);
    bool owned = description ? tl_json_at(description, "model") != NULL : is_anemoi_checkpoint(file);
    tl_scope_close(ctx, scope);
    return owned;
}

/* The params have Anemoi's names where Anemoi has them. */
static json_t *model_params(const tl_job *job)
{
    const tl_model_config *config = job->network->config;
    const tl_graph *graph = job->network->graphs;
    return json_pack("{si si si sI sI}", "config.model.num_channels", config->channels,
                     "config.model.processor.num_layers", config->layers, "config.model.processor.num_heads",
                     config->blocks[TL_PROCESSOR].heads, "metadata.graph.points",
                     (json_int_t)graph->points.count, "metadata.graph.mesh_nodes",
                     (json_int_t)graph->mesh.count);
}

static const char *objective(tl_ctx *ctx, const tl_recipe *recipe)
{
    bool grows_late = recipe->train.rollout_share < 1 && recipe->train.rollout > 1;
    return tl_format(ctx, "rollout %s%d", grows_late ? "1 and at the end " : "", recipe->train.rollout);
}

/* The loss gains a term whenever the rollout grows. */
static bool loss_changes_at(const tl_recipe *recipe, int64_t done)
{
    return done > 0 && tl_schedule_rollout(recipe, done) != tl_schedule_rollout(recipe, done - 1);
}

static void try_dataset(tl_ctx *ctx, const char *path)
{
    tl_dataset_open(ctx, path);
}

static tl_checkpoint *open_base(tl_ctx *ctx, const char *path, const json_t *settings)
{
    (void)settings;
    return tl_checkpoint_open(ctx, path);
}

static void begin(tl_ctx *ctx, tl_training *t, tl_purpose purpose, const tl_checkpoint *base,
                  const json_t *settings)
{
    if (purpose == TL_FORK && base)
        settings = tl_forecast_state_fork_settings(ctx, base, settings);
    t->job = tl_job_new(ctx, purpose, base, settings, 0);
    if (!t->job)
        return;
    tl_defaults_choose(ctx, t->job, NULL);
    tl_job_keep_records(ctx, t->job);
    forecast_run *own = TL_NEW(ctx, forecast_run, 1);
    own->stored = tl_forecast_state_load(ctx, t->job);
    t->task_state = own;
}

/* A resumed run keeps to the samples that it has probed, even if other dates have been repaired since, so
 * that its losses can be compared. If it has none of those left, all samples are candidates. */
static tl_samples probe_candidates(tl_ctx *ctx, tl_samples all, tl_samples probed)
{
    tl_samples found = {.times = TL_NEW(ctx, int64_t, probed.count), .steps = all.steps};
    for (size_t i = 0; all.count > 0 && i < probed.count; i++)
        if (bsearch(&probed.times[i], all.times, all.count, sizeof *all.times, tl_compare_times))
            found.times[found.count++] = probed.times[i];
    return found.count > 0 ? found : all;
}

/* An imported model may have been trained with a loss that tlkit lacks. The recipe must then choose another.
 */
static void check_loss_of_base(tl_ctx *ctx, const tl_job *job, tl_forecast_state *stored)
{
    const char *warning = job->base ? tl_json_string(job->base->description, TL_LOSS_WARNING, NULL) : NULL;
    if (warning)
        tl_note(ctx, "warning     %s", warning);

    if (!job->base || !tl_equal(job->recipe->loss.function, "auto"))
        return;
    stored->cannot_train = tl_json_string(job->base->description, "cannot_train", NULL);
    if (stored->cannot_train && job->recipe->train.steps > 0)
        tl_fail(ctx, "%s: %s, which tlkit cannot reproduce; set loss.function=%s in its place",
                job->base->path, stored->cannot_train,
                job->recipe->ensemble.members > 1 ? "crps to train with the almost fair CRPS"
                                                  : "mse to train with the weighted MSE");
}

/* The targets of a limited area's boundary are inputs too, and the mean of two forecasts is no member of an
 * ensemble. */
static void check_teacher(tl_ctx *ctx, const tl_job *job)
{
    const char *obstacle = NULL;
    if (!job->base)
        obstacle = "a run from scratch";
    else if (job->network->graphs->output_mask)
        obstacle = "a limited area";
    else if (tl_model_is_ensemble(job->network->config))
        obstacle = "an ensemble";
    if (obstacle && job->recipe->train.teacher > 0)
        tl_fail_usage(ctx, "%s can have no teacher; leave out train.teacher", obstacle);
}

/* The base forecasts between the plan and the allocation, so that it uses the memory that training will take.
 */
static void prepare_validation(tl_ctx *ctx, tl_training *t, const tl_memory_plan *plan)
{
    tl_job *job = t->job;
    forecast_run *own = t->task_state;
    for (size_t d = 0; d < job->n_domains; d++)
        own->validation_samples[d] = tl_intake_validation_samples(ctx, job, d);
    tl_validation_size_note(ctx, job, own->validation_samples);

    /* The base's plan allows once more for pages that the process has touched by then. */
    const int64_t slack = 16 << 20;
    if (tl_ok(ctx) && job->base && job->purpose != TL_RESUME && job->recipe->train.compare_samples > 0)
        own->base_scores = tl_base_scores_compute(ctx, job, own->validation_samples,
                                                  TL_MIN(plan->limit, plan->chosen.total + slack));
}

static void prepare(tl_ctx *ctx, tl_training *t)
{
    tl_job *job = t->job;
    forecast_run *own = t->task_state;
    tl_forecast_state *stored = &own->stored;
    check_loss_of_base(ctx, job, stored);
    check_teacher(ctx, job);
    for (size_t d = 0; d < job->n_domains && !stored->cannot_rebuild; d++)
        stored->cannot_rebuild = job->domains[d].layout.cannot_rebuild;

    for (size_t d = 0; d < job->n_domains; d++)
        own->samples[d] = tl_intake_training_samples(ctx, t, d);
    for (size_t d = 0; tl_ok(ctx) && job->recipe->train.steps > 0 && d < job->n_domains; d++)
        stored->probed[d] =
            tl_probe_choose(ctx, job, d, probe_candidates(ctx, own->samples[d], stored->probed[d]),
                            tl_schedule_rollout(job->recipe, 0));
    tl_job_note(ctx, job);
    tl_balance_loss(ctx, job, own->samples);
    t->state->dates = tl_leakage_of_forecasts(ctx, job, t->run->id, own->samples);

    json_t *chosen = tl_validation_size_settle(ctx, job);
    if (job->purpose != TL_RESUME)
        stored->chosen_for_validation = chosen;
    tl_memory_plan plan = tl_job_plan(ctx, job, t->optimiser, 0);
    prepare_validation(ctx, t, &plan);
    if (tl_ok(ctx))
        tl_job_allocate(ctx, job, t->optimiser, &plan.chosen);
    t->planned_bytes = plan.chosen.total;
    own->validator = tl_validator_new(ctx, job, own->validation_samples);
    t->validates = own->validator != NULL;

    t->state->damaged_dates = tl_json_own(ctx, json_array());
    if (tl_ok(ctx))
        tl_intake_list_damage(ctx, t);
}

/* Whether there are nodes or edges that the base has not seen. */
static bool has_new_graph(tl_ctx *ctx, const tl_job *job)
{
    for (size_t d = 0; d < job->n_domains; d++) {
        const tl_layout *layout = &job->domains[d].layout;
        if (layout->reused)
            continue;
        const json_t *comparison = tl_graph_compare(ctx, layout->graph, &job->base->graphs[layout->origin]);
        if (!json_is_true(tl_json_at(comparison, "same")))
            return true;
    }
    return false;
}

/* The recipe's factors on the rate hold where it gives them. docs/results.md has the experiments behind the
 * others. */
static void choose_group_factors(const tl_recipe *recipe, const tl_forecast_state *stored,
                                 double factors[TL_GROUPS])
{
    static const double lr_factor_when_new[TL_GROUPS] = {
        [TL_ORDINARY] = 1, [TL_LEARNED] = 7, [TL_EDGE_LAYER] = 10, [TL_ATTENTION] = 3, [TL_NOISE_GAIN] = 10};
    const double given[TL_GROUPS] = {[TL_ORDINARY] = 1,
                                     [TL_LEARNED] = recipe->train.learned_lr_factor,
                                     [TL_EDGE_LAYER] = recipe->train.edge_lr_factor,
                                     [TL_ATTENTION] = recipe->train.attention_lr_factor,
                                     [TL_NOISE_GAIN] = recipe->train.noise_lr_factor};

    for (tl_group group = 0; group < TL_GROUPS; group++) {
        bool is_new = group == TL_NOISE_GAIN ? stored->new_noise : stored->new_graph;
        if (!isnan(given[group]))
            factors[group] = given[group];
        else
            factors[group] = is_new ? lr_factor_when_new[group] : 1;
    }
}

static json_t *load(tl_ctx *ctx, tl_training *t, const tl_tensor *moments)
{
    const tl_job *job = t->job;
    forecast_run *own = t->task_state;
    json_t *report;
    if (job->base) {
        report = tl_job_load(ctx, job, moments);
    } else {
        tl_network_initialise(ctx, job->network, (uint64_t)job->recipe->train.seed);
        report = tl_transfer_report_of_new(ctx, job->network);
    }

    if (job->base && job->purpose != TL_RESUME) {
        own->stored.new_graph = has_new_graph(ctx, job);
        own->stored.new_noise = job->base->config->noise.channels < job->network->config->noise.channels;
    }
    choose_group_factors(job->recipe, &own->stored, t->optimiser->group_factors);
    return report;
}

static void calibrate(tl_ctx *ctx, tl_training *t)
{
    const forecast_run *own = t->task_state;
    tl_first_errors_balance(ctx, t->job, own->samples);
    tl_first_errors_weigh_leads(ctx, t->job, own->samples);
}

static void add_files(tl_ctx *ctx, tl_training *t)
{
    const forecast_run *own = t->task_state;
    if (own->base_scores)
        tl_base_scores_save(ctx, own->base_scores, t->run->folder);
}

static void stop_loaders(tl_ctx *ctx, forecast_run *own)
{
    if (own->rollout > 0)
        tl_scope_close(ctx, own->reading);
    own->rollout = 0;
}

static void pause_reading(tl_ctx *ctx, tl_training *t)
{
    stop_loaders(ctx, t->task_state);
    tl_intake_list_damage(ctx, t);
}

/* The domain's draws, from its next batch on and for as many batches as the run has steps left. */
static tl_draws remaining_draws(const tl_training *t, size_t domain)
{
    const forecast_run *own = t->task_state;
    const tl_job *job = t->job;
    int64_t batch = job->recipe->train.batch, taken = t->turns.taken[domain];
    int64_t steps_left = job->recipe->train.steps - t->state->step;

    tl_samples samples = own->samples[domain];
    samples.steps = own->rollout;
    return (tl_draws){.samples = samples,
                      .first = taken * batch,
                      .end = (taken + steps_left) * batch,
                      .shuffled = true,
                      .seed = (uint64_t)job->recipe->train.seed + ((uint64_t)domain << 32),
                      .last_lead = own->rollout,
                      .again = job->plan.reread,
                      .preview = tl_optimiser_has_teacher(t->optimiser),
                      .batch = batch,
                      .replica = job->replica,
                      .replicas = job->replicas,
                      .replaces = true,
                      .screener = tl_intake_screener(job, job->shards * job->groups)};
}

/* Starts the loaders if none run, and starts them anew if the rollout has grown. */
static void start_loaders(tl_ctx *ctx, tl_training *t)
{
    forecast_run *own = t->task_state;
    const tl_job *job = t->job;
    int rollout = tl_schedule_rollout(job->recipe, t->state->step);
    if (rollout == own->rollout)
        return;

    stop_loaders(ctx, own);
    own->reading = tl_scope_open(ctx);
    own->rollout = rollout;
    for (size_t d = 0; d < job->n_domains; d++)
        own->loaders[d] = tl_loader_start(ctx, &job->domains[d].source, remaining_draws(t, d), job->work.on,
                                          job->plan.slots);
}

/* Runs this rank's samples of the batch forward and backward, and returns their losses. During the last
 * sample, the ranks sum the gradients as they become final. */
static tl_matrix run_batch(tl_ctx *ctx, tl_training *t, size_t domain)
{
    const forecast_run *own = t->task_state;
    tl_job *job = t->job;
    tl_workspace *w = &job->work;
    const tl_model *model = job->domains[domain].model;
    tl_loader *loader = own->loaders[domain];
    int batch = job->recipe->train.batch;

    tl_matrix losses = tl_take_losses(w, model);
    tl_allreduce allreduce = tl_allreduce_new(job->network, domain);
    w->halo_bytes = 0;
    for (int sample = job->replica; tl_ok(ctx) && sample < batch; sample += job->replicas) {
        bool is_last = sample + job->replicas >= batch;
        tl_listener listener = {is_last ? tl_allreduce_reach : NULL, &allreduce};
        tl_rollout_gradients(w, model, &job->plan, tl_loader_provider(loader), own->rollout, 1.0 / batch,
                             losses, listener);
        tl_task_name_sample(t, sample, tl_loader_time(loader));
    }
    tl_allreduce_finish(w, &allreduce);

    t->halo_bytes = w->halo_bytes;
    t->gradient_bytes = allreduce.bytes;
    return losses;
}

/* The parts of a combined loss, each with its weight, so that they add up to it. */
static void log_parts(tl_ctx *ctx, tl_training *t, tl_loss loss, tl_matrix losses)
{
    if (loss.count == 1)
        return;
    tl_tensor by_part = tl_reshape(ctx, tl_view(&t->job->work, losses), TL_SHAPE(loss.count, -1));
    const float *own = tl_read(ctx, tl_sum(ctx, by_part, 1));
    double parts[TL_MAX_LOSS_PARTS] = {0};
    for (int i = 0; own && i < loss.count; i++)
        parts[i] = own[i];

    tl_comm_sum(ctx, parts, (size_t)loss.count);
    for (int i = 0; i < loss.count; i++)
        if (isfinite(parts[i]))
            tl_journal_log(ctx, t->run->journal,
                           tl_format(ctx, "train_loss_parts/%s", loss.terms[i].part->name),
                           t->state->step + 1, parts[i]);
}

/* A batch that meets a damaged date is drawn and run again without it. */
static tl_tensor add_gradients(tl_ctx *ctx, tl_training *t, size_t domain)
{
    if (!tl_ok(ctx))
        return (tl_tensor){0};
    const forecast_run *own = t->task_state;
    tl_job *job = t->job;
    tl_loader *loader = own->loaders[domain];
    tl_mark mark = job->work.used;
    int64_t most_samples = tl_loader_share_of(job->recipe->train.batch, 0, job->replicas);
    double waited_before = tl_loader_waited(loader);

    while (tl_ok(ctx)) {
        tl_batch_readings readings = tl_intake_watch(ctx, job, loader, most_samples);
        tl_matrix losses = run_batch(ctx, t, domain);
        if (tl_intake_accept_batch(ctx, t, domain, loader, readings)) {
            t->data_wait = tl_comm_max(ctx, tl_loader_waited(loader) - waited_before);
            tl_journal_log(ctx, t->run->journal, "rollout", t->state->step + 1, own->rollout);
            log_parts(ctx, t, job->domains[domain].model->loss, losses);
            return TL_OP("sum", TL_T(tl_view(&job->work, losses)));
        }

        tl_clear(&job->network->gradients, tl_all_gradients(job->network));
        job->work.used = mark;
    }
    return (tl_tensor){0};
}

static tl_probe_losses probe(tl_ctx *ctx, tl_training *t)
{
    const forecast_run *own = t->task_state;
    bool is_first_or_last = t->state->step == 0 || t->state->step == t->job->recipe->train.steps;
    return tl_probe_measure(ctx, t->job, own->stored.probed, is_first_or_last);
}

static const tl_validation *validate(tl_ctx *ctx, tl_training *t)
{
    const forecast_run *own = t->task_state;
    return tl_validate(ctx, own->validator, t);
}

static bool conclude(tl_ctx *ctx, tl_training *t)
{
    const forecast_run *own = t->task_state;
    tl_known_sums known[TL_MAX_DOMAINS] = {0};
    return tl_comparison_make(ctx, t, own->validation_samples, known) &&
           tl_validate_closing(ctx, own->validator, t, own->stored.chosen_for_validation, known);
}

static void store(tl_ctx *ctx, const tl_training *t, json_t *fields)
{
    (void)ctx;
    const forecast_run *own = t->task_state;
    tl_forecast_state_store(&own->stored, t->job, fields);
}

const tl_task tl_forecast_task = {
    .owns_base = owns_base,
    .telling_param = "metadata.graph.points",
    .model_params = model_params,
    .objective = objective,
    .loss_changes_at = loss_changes_at,
    .reads_ahead = true,
    .try_dataset = try_dataset,
    .open_base = open_base,
    .begin = begin,
    .prepare = prepare,
    .load = load,
    .calibrate = calibrate,
    .add_files = add_files,
    .before_step = start_loaders,
    .add_gradients = add_gradients,
    .pause = pause_reading,
    .probe = probe,
    .validate = validate,
    .conclude = conclude,
    .store = store,
};
