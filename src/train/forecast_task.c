#include "train/forecast_task.h"

#include "base/ops.h"
#include "base/lists.h"
#include "base/text.h"
#include "checkpoint/folder.h"
#include "checkpoint/transfer_report.h"
#include "formats/torch_file.h"
#include "graph/statistics.h"
#include "loader/loader.h"
#include "optim/allreduce.h"
#include "parallel/comm.h"
#include "plan/memory.h"
#include "rollout/gradients.h"
#include "train/intake.h"
#include "train/leakage.h"
#include "train/validate.h"

#include <stdlib.h>

typedef struct {
    const tl_validator *validator; /* may be NULL */
    tl_samples samples[TL_MAX_DOMAINS], probed[TL_MAX_DOMAINS];
    tl_loader *loaders[TL_MAX_DOMAINS];
    tl_scope reading; /* holds the loaders */
    int rollout;      /* that the loaders read; 0 while there are none */
} state;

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

/* They have Anemoi's names where Anemoi has them. */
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
    return tl_format(ctx, "rollout %d", recipe->train.rollout);
}

/* The rollout grows. */
static bool loss_changes_at(const tl_recipe *recipe, int64_t done)
{
    return done > 0 && tl_rollout_at(recipe, done) != tl_rollout_at(recipe, done - 1);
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
    t->own = TL_NEW(ctx, state, 1);
    t->job = tl_job_new(ctx, purpose, base, settings, 0);
}

static tl_samples samples_at(tl_ctx *ctx, tl_samples all, const json_t *times)
{
    tl_samples found = {TL_NEW(ctx, int64_t, json_array_size(times)), 0, all.steps};
    for (size_t i = 0; i < json_array_size(times); i++) {
        int64_t time = json_integer_value(json_array_get(times, i));
        if (all.count > 0 && bsearch(&time, all.times, all.count, sizeof time, tl_compare_times))
            found.times[found.count++] = time;
    }
    return found.count > 0 ? found : all;
}

/* A resumed run keeps to its choice even if dates have been repaired, so that its losses can be compared. */
static void choose_probe(tl_ctx *ctx, tl_training *t)
{
    state *s = t->own;
    json_t *chosen = tl_json_own(ctx, json_array());
    for (size_t d = 0; tl_ok(ctx) && d < t->job->n_domains; d++) {
        const json_t *before = json_array_get(tl_json_at(t->description, "probed_samples"), d);
        s->probed[d] = tl_probed_samples(ctx, t->job, d, samples_at(ctx, s->samples[d], before));

        json_t *times = json_array();
        for (size_t i = 0; i < s->probed[d].count; i++)
            json_array_append_new(times, json_integer(s->probed[d].times[i]));
        json_array_append_new(chosen, times);
    }
    json_object_set(t->description, "probed_samples", chosen);
}

static void prepare(tl_ctx *ctx, tl_training *t)
{
    tl_job *job = t->job;
    state *s = t->own;
    const char *limit = job->base && tl_equal(job->recipe->loss.function, "auto")
                            ? tl_json_string(job->base->description, "cannot_train", NULL)
                            : NULL;
    if (limit && job->recipe->train.steps > 0)
        tl_fail(ctx, "%s: %s, which tlkit cannot reproduce; set loss.function=%s in its place",
                job->base->path, limit,
                job->recipe->ensemble.members > 1 ? "crps to train with the almost fair CRPS"
                                                  : "mse to train with the weighted MSE");
    const char *cannot_rebuild = NULL;
    for (size_t d = 0; d < job->n_domains; d++) {
        s->samples[d] = tl_training_samples(ctx, t, d);
        cannot_rebuild = cannot_rebuild ? cannot_rebuild : job->domains[d].layout.cannot_rebuild;
    }
    json_object_update_new(t->description,
                           json_pack("{ss* ss*}", "cannot_train", limit, "cannot_rebuild", cannot_rebuild));
    if (job->recipe->train.steps > 0)
        choose_probe(ctx, t);
    tl_job_note(ctx, job);
    tl_leakage_of_forecasts(ctx, t, s->samples);
    t->planned_bytes = tl_job_place(ctx, job, t->optimiser, 0);
    s->validator = tl_validator_new(ctx, job);
    t->validates = s->validator != NULL;
    if (tl_ok(ctx))
        tl_describe_data(ctx, t);
}

/* Whether the base has not seen some nodes or edges. */
static bool has_new_graph(tl_ctx *ctx, const tl_job *job)
{
    bool changed = false;
    for (const tl_domain *d = job->domains; job->base && d < job->domains + job->n_domains; d++)
        changed |=
            !d->layout.reused &&
            !json_is_true(tl_json_at(
                tl_compare_graphs(ctx, d->layout.graph, &job->base->graphs[d->layout.origin]), "same"));
    return changed;
}

/* docs/results.md has the experiments behind the factors for a new graph. */
static void choose_group_factors(const tl_training *t)
{
    static const double when_new[TL_GROUPS] = {1, 7, 10, 3, 10};
    const tl_recipe *recipe = t->job->recipe;
    const double given[TL_GROUPS] = {1, recipe->train.learned_lr_factor, recipe->train.edge_lr_factor,
                                     recipe->train.attention_lr_factor, recipe->train.noise_lr_factor};
    for (tl_group g = 0; g < TL_GROUPS; g++) {
        bool fresh = json_is_true(tl_json_at(t->description, g == TL_NOISE_GAIN ? "new_noise" : "new_graph"));
        t->optimiser->group_factors[g] = !isnan(given[g]) ? given[g] : fresh ? when_new[g] : 1;
    }
}

static json_t *load(tl_ctx *ctx, tl_training *t, const tl_tensor *moments)
{
    const tl_job *job = t->job;
    if (!job->base)
        tl_network_initialise(ctx, job->network, (uint64_t)job->recipe->train.seed);
    json_t *account =
        job->base ? tl_job_load(ctx, job, moments) : tl_transfer_report_of_new(ctx, job->network);
    if (job->purpose != TL_RESUME)
        json_object_set_new(t->description, "new_graph", json_boolean(has_new_graph(ctx, job)));
    if (job->base && job->base->config->noise.channels < job->network->config->noise.channels)
        json_object_set_new(t->description, "new_noise", json_true());
    choose_group_factors(t);
    return account;
}

static void rest(tl_ctx *ctx, tl_training *t)
{
    state *s = t->own;
    if (s->rollout > 0)
        tl_scope_close(ctx, s->reading);
    s->rollout = 0;
    tl_describe_data(ctx, t);
}

/* Starts the loaders, or starts them anew if the rollout has grown. */
static void ready(tl_ctx *ctx, tl_training *t)
{
    state *s = t->own;
    const tl_recipe *recipe = t->job->recipe;
    int rollout = tl_rollout_at(recipe, t->step);
    if (rollout == s->rollout)
        return;
    rest(ctx, t);
    s->reading = tl_scope_open(ctx);
    s->rollout = rollout;
    int64_t batch = recipe->train.batch, left = recipe->train.steps - t->step;
    for (size_t d = 0; d < t->job->n_domains; d++) {
        tl_draws draws = {s->samples[d],
                          t->turns.taken[d] * batch,
                          (t->turns.taken[d] + left) * batch,
                          true,
                          (uint64_t)recipe->train.seed + ((uint64_t)d << 32),
                          rollout,
                          t->job->plan.reread,
                          batch,
                          t->job->replica,
                          .replicas = t->job->replicas,
                          .replaces = true,
                          .screener = tl_screener_of(t->job, t->job->shards * t->job->groups)};
        draws.samples.steps = rollout;
        s->loaders[d] =
            tl_loader_start(ctx, &t->job->domains[d].source, draws, t->job->work.on, t->job->plan.slots);
    }
}

/* Returns the losses of this rank's samples. */
static tl_matrix add_gradients(tl_ctx *ctx, tl_training *t, size_t domain)
{
    const state *s = t->own;
    tl_workspace *w = &t->job->work;
    const tl_model *model = t->job->domains[domain].model;
    tl_matrix losses = tl_take_losses(w, model);
    tl_allreduce allreduce = tl_allreduce_new(t->job->network, domain);
    int batch = t->job->recipe->train.batch;
    w->halo_bytes = 0;
    for (int sample = t->job->replica; tl_ok(ctx) && sample < batch; sample += t->job->replicas) {
        bool last = sample + t->job->replicas >= batch;
        tl_rollout_gradients(w, model, &t->job->plan, tl_loader_supply(s->loaders[domain]), s->rollout,
                             1.0 / batch, losses,
                             (tl_listener){last ? tl_allreduce_reach : NULL, &allreduce});
        tl_name_sample(t, sample, tl_loader_time(s->loaders[domain]));
    }
    tl_allreduce_finish(w, &allreduce);
    t->halo_bytes = w->halo_bytes;
    t->gradient_bytes = allreduce.bytes;
    return losses;
}

/* A batch that meets a damaged date is drawn and learned again without it. */
static tl_tensor learn(tl_ctx *ctx, tl_training *t, size_t domain)
{
    const state *s = t->own;
    tl_workspace *w = &t->job->work, *gradients = &t->job->network->gradients;
    tl_mark mark = w->used;
    int64_t most = tl_share_of(t->job->recipe->train.batch, 0, t->job->replicas);
    double waited_before = tl_ok(ctx) ? tl_loader_waited(s->loaders[domain]) : 0;
    while (tl_ok(ctx)) {
        tl_batch_readings readings = tl_watch_samples(ctx, t->job, s->loaders[domain], most);
        tl_matrix losses = add_gradients(ctx, t, domain);
        if (tl_accept_batch(ctx, t, domain, s->loaders[domain], readings)) {
            t->data_wait = tl_comm_max(ctx, tl_loader_waited(s->loaders[domain]) - waited_before);
            tl_journal_log(ctx, t->run->journal, "rollout", t->step + 1, s->rollout);
            return TL_OP("sum", TL_T(tl_view(w, losses)));
        }
        tl_clear(gradients, tl_all_gradients(t->job->network));
        w->used = mark;
    }
    return (tl_tensor){0};
}

static json_t *validate(tl_ctx *ctx, tl_training *t)
{
    return tl_validate(ctx, ((const state *)t->own)->validator, t->run->journal, t->step, t->stop);
}

static tl_probe_losses probe(tl_ctx *ctx, tl_training *t)
{
    return tl_validate_probe(ctx, t->job, ((const state *)t->own)->probed);
}

const tl_task tl_forecast_task = {
    .telling_param = "metadata.graph.points",
    .reads_ahead = true,
    .read_span = tl_ancestry_forecast_span,
    .owns_base = owns_base,
    .open_base = open_base,
    .model_params = model_params,
    .objective = objective,
    .loss_changes_at = loss_changes_at,
    .try_dataset = try_dataset,
    .begin = begin,
    .prepare = prepare,
    .load = load,
    .ready = ready,
    .learn = learn,
    .rest = rest,
    .validate = validate,
    .probe = probe,
};
