#include "nowcast/task.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/ops.h"
#include "base/text.h"
#include "job/placement.h"
#include "loader/loader.h"
#include "nowcast/ancestry.h"
#include "nowcast/checkpoint.h"
#include "nowcast/latent_statistics.h"
#include "nowcast/leakage.h"
#include "nowcast/memory.h"
#include "parallel/comm.h"
#include "plot/loss_curve.h"

/* Few windows are each cropped several times, so that the loss is steady. */
enum { FEWEST_VALIDATED = 64, PROBED_CLIPS = 16 };

typedef struct {
    tl_nowcast_model *model;
    int part, at_once;
    tl_nowcast_domain *coverages; /* NULL for a run that only imports */
    tl_stock stocks[TL_MAX_DOMAINS];
    int64_t counted_step; /* up to which the part's state counts the run's steps */
} state;

#define PART_PARAM "config.nowcast.part"

static json_t *model_params(const tl_job *job)
{
    return json_pack("{ss}", PART_PARAM, job->recipe->nowcast.part);
}

static const char *objective(tl_ctx *ctx, const tl_recipe *recipe)
{
    return tl_format(ctx, "the %s alone", recipe->nowcast.part);
}

/* The VAE's discriminator joins in. */
static bool loss_changes_at(const tl_recipe *recipe, int64_t done)
{
    return recipe->vae.adversarial_weight > 0 && done == recipe->vae.adversarial_start;
}

static void try_dataset(tl_ctx *ctx, const char *path)
{
    tl_check(ctx, tl_path_exists(path) || strpbrk(path, "*?["), "%s does not exist", path);
}

static int choose_part(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base)
{
    const json_t *before = base ? tl_json_at(base->description, TL_NOWCASTER) : NULL;
    bool has_vae = tl_part_is_usable(ctx, before, TL_VAE);
    /* A run that only imports adds no denoiser, whose size would then be settled. */
    if (tl_equal(recipe->nowcast.part, "auto"))
        recipe->nowcast.part =
            (recipe->train.steps > 0 ? has_vae : tl_part_state(ctx, before, TL_DENOISER) != NULL) ? "denoiser"
                                                                                                  : "vae";
    if (tl_equal(recipe->nowcast.part, "vae"))
        return TL_VAE;
    tl_check(ctx, has_vae || recipe->train.steps == 0,
             "the %s learns from latents, and there is no trained VAE; train nowcast.part=vae first, and "
             "warm-start from that run",
             recipe->nowcast.part);
    return tl_equal(recipe->nowcast.part, "denoiser")
               ? TL_DENOISER
               : TL_ALIGNER + tl_constraint_named(recipe->nowcast.constraint);
}

static void begin(tl_ctx *ctx, tl_training *t, tl_purpose purpose, const tl_checkpoint *base,
                  const json_t *settings)
{
    tl_recipe *recipe =
        tl_ok(ctx) ? tl_recipe_new(ctx, settings, base ? tl_json_at(base->description, "recipe") : NULL,
                                   tl_inherited(purpose))
                   : NULL;
    if (!recipe)
        return;
    state *s = t->own = TL_NEW(ctx, state, 1);
    s->counted_step = t->step;
    s->part = choose_part(ctx, recipe, base);
    bool trained[TL_NOWCAST_PARTS] = {[TL_DISCRIMINATOR] = s->part == TL_VAE &&
                                                           recipe->vae.adversarial_weight > 0 &&
                                                           recipe->train.steps > 0};
    trained[s->part] = true;
    tl_placement on = tl_place_recipe(ctx, recipe, false);
    tl_comm comm = tl_comm_own();
    if (comm.size > 1)
        tl_comm_connect(ctx, on);
    s->model = tl_nowcast_model_new(ctx, recipe, base, settings, trained, on);
    if (tl_ok(ctx) && (recipe->train.steps > 0 || recipe->domains->name))
        s->coverages = tl_nowcast_domains_open(ctx, recipe);
    if (!tl_ok(ctx))
        return;
    t->job = TL_NEW(ctx, tl_job, 1);
    *t->job = (tl_job){purpose,
                       base,
                       recipe,
                       .network = &s->model->network,
                       .work = {.ctx = ctx, .on = on},
                       .ranks = comm.size,
                       .rank = comm.rank,
                       .shards = 1,
                       .groups = 1,
                       .replica = comm.rank,
                       .replicas = comm.size};
    json_object_set(t->description, TL_NOWCASTER, s->model->state);
}

/* A resumed run refuses other frames than it has read, and validates on the windows that it began with, even
 * if the data has grown. */
static void keep_to_record(tl_ctx *ctx, const tl_training *t, size_t domain, tl_stock *stock)
{
    const json_t *record = json_array_get(tl_json_at(t->description, "frames_read"), domain),
                 *validated = tl_json_at(record, "validated");
    tl_frame_ledger_restore(ctx, stock->ledger, tl_json_at(record, "checksums"));
    if (!validated)
        return;

    tl_windows *windows = &stock->held_out;
    size_t count = 0;
    for (size_t i = 0; i < windows->count; i++) {
        windows->times[count] = windows->times[i];
        windows->events[count] = windows->events[i];
        count += windows->times[i] >= json_integer_value(json_array_get(validated, 0)) &&
                 windows->times[i] <= json_integer_value(json_array_get(validated, 1));
    }
    windows->count = count;
}

static void record_frames(tl_training *t)
{
    const state *s = t->own;
    json_t *records = json_array();
    for (const tl_stock *stock = s->stocks; stock < s->stocks + TL_MAX_DOMAINS && stock->ledger; stock++) {
        tl_windows held_out = stock->held_out;
        json_t *validated = held_out.count == 0 ? NULL
                                                : json_pack("[II]", (json_int_t)held_out.times[0],
                                                            (json_int_t)held_out.times[held_out.count - 1]);
        json_array_append_new(records, json_pack("{so so*}", "checksums", tl_frame_ledger_json(stock->ledger),
                                                 "validated", validated));
    }
    json_object_set_new(t->description, "frames_read", records);
}

static void stock_up(tl_ctx *ctx, tl_training *t, size_t domain, tl_nowcast_memory footprint)
{
    state *s = t->own;
    const tl_recipe *recipe = t->job->recipe;
    const tl_nowcast_domain *c = &s->coverages[domain];
    int length = s->part == TL_VAE ? 1 : recipe->nowcast.context + recipe->nowcast.frames;
    tl_stock *stock = &s->stocks[domain];
    tl_frame_ledger *ledger = tl_frame_ledger_new(ctx, c);
    *stock = (tl_stock){c,
                        ledger,
                        tl_reel_new(ctx, recipe, c, ledger, footprint.frame_bytes),
                        NULL,
                        tl_windows_of(ctx, recipe, domain, c->radar, length, false),
                        tl_windows_of(ctx, recipe, domain, c->radar, length, true)};
    if (s->part != TL_VAE)
        stock->cache = tl_latent_cache_new(ctx, s->model, c, stock->reel, footprint.latent_bytes);
    tl_windows *own = &stock->trained_on;
    tl_check(ctx, own->count > 0,
             "domains.%s has no %d frames in a row, %s apart, in the events to train on%s; give more data, "
             "or change the split",
             c->name, length, tl_duration_label((double)recipe->nowcast.timestep).text,
             c->n_held_out > 0 ? " (an event that touches the dates to validate on is held out whole)" : "");
    size_t count = 0;
    for (size_t i = 0; i < own->count; i++) {
        own->times[count] = own->times[i];
        own->events[count] = own->events[i];
        count += tl_may_sample(t, domain, own->times[i]);
    }
    own->count = count;
    tl_record_samples(ctx, t, domain, own->times, own->count);
    keep_to_record(ctx, t, domain, stock);
    if (s->part >= TL_ALIGNER)
        tl_check(ctx, !isnan(tl_constraints[s->part - TL_ALIGNER].value(c->radar, 0, 0)),
                 "domains.%s does not have the %s of its frames; change nowcast.constraint", c->name,
                 recipe->nowcast.constraint);
    t->validates |= stock->held_out.count > 0;
    tl_note(ctx, "radar       %s: %s, %d x %d pixels of %g km; %zu event%s, %zu held out", c->name,
            tl_echoes[c->radar->echo].name, c->rows, c->columns, c->radar->pixel_km * c->pooling,
            c->radar->n_events, c->radar->n_events == 1 ? "" : "s", c->n_held_out);
}

static void check_validation(tl_ctx *ctx, const tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    bool wanted = recipe->split.validate;
    for (size_t d = 0; d < recipe->n_domains; d++)
        wanted |= recipe->domains[d].validate != NULL;
    tl_check(ctx, t->validates || !wanted,
             "no event with enough frames in a row touches the dates to validate on; change split.validate, "
             "or set it to null");
}

static void prepare(tl_ctx *ctx, tl_training *t)
{
    state *s = t->own;
    tl_job *job = t->job;
    const tl_recipe *recipe = job->recipe;
    if (!tl_ok(ctx))
        return;
    if (job->base)
        tl_note(ctx, "base        %s (%s, step %d)", job->base->path, job->base->kind,
                tl_json_int(job->base->description, "step", 0));
    for (int part = 0; part < TL_NOWCAST_PARTS; part++)
        if (s->model->nets[part])
            tl_note(ctx, "model       %s: %zu parameters", tl_part_name(ctx, part),
                    tl_part_size(s->model->nets[part]));
    tl_network_lay_out(ctx, job->network, job->work.on);
    tl_nowcast_memory footprint = tl_nowcast_memory_of(ctx, s->model, s->part, t->optimiser);
    s->at_once = footprint.at_once;
    t->planned_bytes = footprint.planned_bytes;
    for (size_t d = 0; tl_ok(ctx) && recipe->train.steps > 0 && d < recipe->n_domains; d++)
        stock_up(ctx, t, d, footprint);
    if (recipe->train.steps > 0)
        check_validation(ctx, t);
    tl_leakage_of_nowcasts(ctx, t, s->stocks);
    tl_note(ctx, "memory      about %s beside caches, with %d samples at once; %s on %s",
            tl_bytes_label(t->planned_bytes).text, s->at_once, recipe->precision,
            job->work.on.device == TS_CUDA ? "the GPU" : tl_format(ctx, "%d CPU threads", ts_threads()));
    tl_network_place(ctx, job->network);
    tl_optimiser_place(ctx, t->optimiser);
    /* Kernels run only in a work that has a block. */
    tl_scratch(&job->work, 1, 1);
    tl_workspace_begin(&job->work);
    tl_nowcast_model_bind(ctx, s->model);
}

/* Rank 0's, since others may round otherwise. */
static void keep_survey(tl_ctx *ctx, json_t *holder, const char *key, json_t *survey)
{
    json_object_set(holder, key, tl_comm_share(ctx, tl_json_own(ctx, survey)));
}

static json_t *load(tl_ctx *ctx, tl_training *t, const tl_tensor *moments)
{
    state *s = t->own;
    tl_nowcast_model *model = s->model;
    json_t *account = tl_nowcast_model_load(ctx, model, t->job->base, moments);
    if (s->part == TL_VAE || model->recipe->train.steps == 0 || !tl_ok(ctx))
        return account;
    if (model->recipe->nowcast.normalise_latents && !tl_json_at(model->state, "latents"))
        keep_survey(ctx, model->state, "latents", tl_latent_statistics_measure(ctx, model, s->stocks));
    tl_nowcast_model_scale(ctx, model);
    if (s->part == TL_ALIGNER && t->step == 0)
        keep_survey(ctx, model->state, "anticipation", tl_latent_statistics_intensity(ctx, model, s->stocks));
    return account;
}

/* The next clips of this rank, which has `own` of the batch that starts with the rule's number. */
static tl_lesson lesson_of(tl_ctx *ctx, tl_training *t, size_t domain, bool held_out, tl_pick_rule rule,
                           int64_t done, int64_t own)
{
    state *s = t->own;
    const tl_stock *stock = &s->stocks[domain];
    int count = (int)TL_MIN(s->at_once, own - done);
    tl_clip *clips = TL_NEW(ctx, tl_clip, (size_t)count);
    rule.seed =
        (rule.validation ? 1ULL << 63 : (uint64_t)t->job->recipe->train.seed) + ((uint64_t)domain << 32);
    rule.judged = s->part == TL_VAE ? 0 : s->model->shape.context - 1;
    rule.on_lattice = s->part != TL_VAE;
    rule.number += t->job->rank + done * t->job->ranks;
    for (int i = 0; i < count; i++, rule.number += t->job->ranks) {
        clips[i] = tl_clip_draw(ctx, stock->reel, held_out ? &stock->held_out : &stock->trained_on, rule);
        if (!rule.validation)
            tl_name_sample(t, rule.number % rule.batch, clips[i].time);
    }
    return (tl_lesson){s->model, stock, clips, count, !rule.validation};
}

static tl_losses losses_of(tl_ctx *ctx, const state *s, tl_lesson lesson, double adversarial_weight)
{
    return s->part == TL_VAE        ? tl_vae_losses(ctx, lesson, adversarial_weight)
           : s->part == TL_DENOISER ? tl_denoiser_losses(ctx, lesson)
                                    : tl_aligner_losses(ctx, lesson, s->part - TL_ALIGNER);
}

/* It is of the whole batch, so it takes a pass of its own. NaN while there is no discriminator. */
static double adversarial_weight(tl_ctx *ctx, tl_training *t, size_t domain, tl_pick_rule rule, int64_t own)
{
    const state *s = t->own;
    const tl_recipe *recipe = t->job->recipe;
    if (s->part != TL_VAE || recipe->vae.adversarial_weight == 0 || t->step < recipe->vae.adversarial_start)
        return NAN;
    size_t size = (size_t)tl_info(ctx, tl_vae_last_layer(s->model->nets[TL_VAE])->tensor).count;
    double *sums = TL_NEW(ctx, double, 2 * size);
    for (int64_t done = 0; tl_ok(ctx) && done < own; done += s->at_once)
        tl_add_last_gradients(ctx, lesson_of(ctx, t, domain, false, rule, done, own), sums);
    tl_comm_sum(ctx, sums, 2 * size);
    return tl_adversarial_weight(s->model, sums, size, recipe->train.batch);
}

/* Records that the part has learned something. If it is the VAE, the others no longer know its latents. */
static void record_learning(tl_ctx *ctx, tl_training *t)
{
    state *s = t->own;
    int new_steps = (int)(t->step - s->counted_step);
    if (new_steps == 0)
        return;
    s->counted_step = t->step;

    json_t *own = tl_part_state(ctx, s->model->state, s->part);
    json_object_update_new(own, tl_learned_state(s->model->recipe, s->coverages->radar->echo,
                                                 tl_json_int(own, "steps", 0) + new_steps));
    for (int part = TL_DENOISER; s->part == TL_VAE && part < TL_NOWCAST_PARTS; part++)
        json_object_set_new(tl_part_state(ctx, s->model->state, part), "usable", json_false());
    if (s->part == TL_VAE)
        json_object_del(s->model->state, "latents");
}

static void rest(tl_ctx *ctx, tl_training *t)
{
    record_learning(ctx, t);
    record_frames(t);
}

static tl_tensor learn(tl_ctx *ctx, tl_training *t, size_t domain)
{
    static const char *const keys[] = {"vae/divergence", "vae/generator_loss", "vae/discriminator_loss"};
    const state *s = t->own;
    int batch = t->job->recipe->train.batch;
    int64_t own = tl_share_of(batch, t->job->rank, t->job->ranks);
    tl_pick_rule rule = {.number = (t->turns.taken[domain] - 1) * batch, .batch = batch};
    double weight = adversarial_weight(ctx, t, domain, rule, own), sums[TL_COUNT(keys)] = {0};
    tl_tensor error = tl_zeros(ctx, s->model->on.device, TL_SHAPE(1));
    for (int64_t done = 0; tl_ok(ctx) && done < own; done += s->at_once) {
        tl_scope scope = tl_scope_open(ctx);
        tl_losses losses = losses_of(ctx, s, lesson_of(ctx, t, domain, false, rule, done, own), weight);
        tl_backward(ctx, tl_scale(ctx, losses.objective, 1.0 / batch));
        TL_OP("add_.Tensor", TL_T(error), TL_T(TL_OP("detach", TL_T(losses.error))), TL_R(1.0 / batch));
        const tl_tensor terms[] = {losses.divergence, losses.generator, losses.discriminator};
        for (size_t k = 0; k < TL_COUNT(keys); k++)
            sums[k] += tl_defined(terms[k]) ? tl_item(ctx, terms[k]) / batch : 0;
        tl_scope_close(ctx, scope);
    }
    tl_frame_ledger_settle(ctx, s->stocks[domain].ledger);

    const tl_workspace *gradients = &t->job->network->gradients;
    t->gradient_bytes = gradients->used.kept;
    tl_comm_start_sum(&t->job->work, (float *)gradients->block, t->gradient_bytes / 4);
    tl_comm_finish_sums(&t->job->work);
    tl_comm_sum(ctx, sums, TL_COUNT(sums));
    for (size_t k = 0; s->part == TL_VAE && k < (isnan(weight) ? 1 : TL_COUNT(keys)); k++)
        tl_journal_log(ctx, t->run->journal, keys[k], t->step + 1, sums[k]);
    if (!isnan(weight))
        tl_journal_log(ctx, t->run->journal, "vae/adversarial_weight", t->step + 1, weight);
    return error;
}

enum { ERROR, TRIVIAL, MEANS };

/* Over `count` clips that are the same every time. False if it was interrupted, which may be NULL. */
static bool mean_errors(tl_ctx *ctx, tl_training *t, size_t domain, bool held_out, int64_t count,
                        const tl_stop *stop, double means[MEANS])
{
    const state *s = t->own;
    const tl_pick_rule rule = {.batch = count, .validation = true};
    int64_t own = tl_share_of(count, t->job->rank, t->job->ranks);
    means[ERROR] = means[TRIVIAL] = 0;
    for (int64_t done = 0; done < tl_units(count, t->job->ranks); done += s->at_once) {
        if (tl_comm_any(ctx, tl_stop_requested(stop)))
            return false;
        if (done >= own)
            continue;
        tl_scope scope = tl_scope_open(ctx);
        tl_no_gradients(ctx);
        tl_losses losses = losses_of(ctx, s, lesson_of(ctx, t, domain, held_out, rule, done, own), NAN);
        means[ERROR] += tl_item(ctx, losses.error);
        means[TRIVIAL] += tl_item(ctx, losses.trivial);
        tl_scope_close(ctx, scope);
    }

    tl_frame_ledger_settle(ctx, s->stocks[domain].ledger);
    tl_comm_sum(ctx, means, MEANS);
    means[ERROR] /= (double)count;
    means[TRIVIAL] /= (double)count;
    return tl_ok(ctx);
}

static json_t *validate(tl_ctx *ctx, tl_training *t)
{
    const state *s = t->own;
    const tl_recipe *recipe = t->job->recipe;
    double means[TL_MAX_DOMAINS][MEANS] = {0}, sum = 0;
    json_int_t domains = 0, samples = 0;
    for (size_t d = 0; d < recipe->n_domains; d++) {
        int64_t count = TL_MAX((int64_t)s->stocks[d].held_out.count, FEWEST_VALIDATED);
        count = recipe->train.validate_samples > 0 ? TL_MIN(count, recipe->train.validate_samples) : count;
        if (s->stocks[d].held_out.count == 0)
            continue;
        if (!mean_errors(ctx, t, d, true, count, t->stop, means[d]))
            return NULL;
        sum += means[d][ERROR];
        samples += count;
        domains++;
    }

    double loss = sum / (double)domains;
    tl_journal *journal = isfinite(loss) ? t->run->journal : NULL;
    for (size_t d = 0; recipe->n_domains > 1 && d < recipe->n_domains; d++)
        if (s->stocks[d].held_out.count > 0)
            tl_journal_log(ctx, journal, tl_format(ctx, "val_loss/%s", recipe->domains[d].name), t->step,
                           means[d][ERROR]);
    tl_journal_log(ctx, journal, TL_KEY_VALIDATION_LOSS, t->step, loss);
    return tl_json_own(ctx, json_pack("{sI so sI}", "step", (json_int_t)t->step, "loss", tl_json_real(loss),
                                      "forecasts", samples));
}

/* A discriminator trades the VAE's error for sharpness, and an alignment network gives few numbers. */
static tl_probe_losses probe(tl_ctx *ctx, tl_training *t)
{
    const state *s = t->own;
    size_t domains = t->job->recipe->n_domains;
    tl_probe_losses result = {.unsteady = s->part != TL_DENOISER};
    double means[MEANS];
    for (size_t d = 0; d < domains && mean_errors(ctx, t, d, false, PROBED_CLIPS, NULL, means); d++) {
        result.loss += means[ERROR] / (double)domains;
        result.trivial += means[TRIVIAL] / (double)domains;
    }
    return result;
}

const tl_task tl_nowcast_task = {
    .telling_param = PART_PARAM,
    .read_span = tl_nowcast_span,
    .owns_base = tl_is_nowcaster,
    .owns_settings = tl_settings_nowcast,
    .open_base = tl_nowcast_checkpoint_open,
    .model_params = model_params,
    .objective = objective,
    .loss_changes_at = loss_changes_at,
    .try_dataset = try_dataset,
    .begin = begin,
    .prepare = prepare,
    .load = load,
    .learn = learn,
    .rest = rest,
    .validate = validate,
    .probe = probe,
};
