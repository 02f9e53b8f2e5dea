#include "nowcast/training/batches.h"

#include "base/ops.h"
#include "loader/loader.h"
#include "nowcast/evolution/losses.h"
#include "nowcast/settings.h"
#include "parallel/comm.h"

/* If there are fewer windows to validate on, each is cropped several times, so that the loss is steady. */
enum { FEWEST_VALIDATED = 64, PROBED_CLIPS = 16 };

/* A batch of one domain, whose clips are dealt to the ranks in turn. */
typedef struct {
    const tl_nowcast_samples *samples;
    const tl_clip_windows *windows;
    tl_clip_rule rule; /* of its first clip */
    int64_t own;       /* how many of the clips this rank has */
} dealt_batch;

static dealt_batch deal(const tl_training *t, size_t domain, const tl_clip_windows *windows,
                        tl_clip_rule rule)
{
    const tl_nowcast_run *run = t->task_state;
    rule.seed += (uint64_t)domain << 32;
    rule.judged = run->part == TL_VAE ? 0 : run->model->shape.context - 1;
    rule.on_lattice = tl_part_learns_from_latents(run->part);
    return (dealt_batch){.samples = &run->samples[domain],
                         .windows = windows,
                         .rule = rule,
                         .own = tl_loader_share_of(rule.batch, t->job->rank, t->job->ranks)};
}

/* The rule of this rank's clip with this index. */
static tl_clip_rule own_rule(const tl_training *t, const dealt_batch *dealt, int64_t index)
{
    tl_clip_rule rule = dealt->rule;
    rule.number += t->job->rank + index * t->job->ranks;
    return rule;
}

/* Has the frames read ahead for the clips that pass once this rank has `done` some of its own. After the last
 * of a training batch come the first of the domain's next. */
static void expect_clips(const tl_training *t, dealt_batch dealt, int64_t done)
{
    const tl_nowcast_run *run = t->task_state;
    const tl_nowcast_samples *samples = dealt.samples;
    if (done >= dealt.own && !dealt.rule.validation) {
        dealt.rule.number += dealt.rule.batch;
        done = 0;
    }

    tl_read_ahead_begin_round(samples->ahead);
    for (int64_t i = done; i < TL_MIN(done + run->at_once, dealt.own); i++) {
        tl_clip clip = tl_clip_foresee(samples->frames, dealt.windows, own_rule(t, &dealt, i));
        if (run->part == TL_EVOLUTION)
            tl_losses_expect_evolution(run->model, samples, &clip);
        else if (samples->latents)
            tl_latents_expect(samples->latents, &clip);
        else
            tl_clip_expect(samples->frames, &clip, clip.time);
    }
}

/* The clips that pass together once this rank has `done` some of its own. */
static tl_clip_batch next_clips(tl_ctx *ctx, tl_training *t, const dealt_batch *dealt, int64_t done)
{
    const tl_nowcast_run *run = t->task_state;
    int count = (int)TL_MIN(run->at_once, dealt->own - done);
    bool training = !dealt->rule.validation;

    expect_clips(t, *dealt, done + count);

    tl_clip *clips = TL_NEW(ctx, tl_clip, (size_t)count);
    for (int i = 0; i < count; i++) {
        tl_clip_rule rule = own_rule(t, dealt, done + i);
        clips[i] = tl_clip_draw(ctx, dealt->samples->frames, dealt->windows, rule);
        if (training)
            tl_task_name_sample(t, rule.number % rule.batch, clips[i].time);
    }
    return (tl_clip_batch){
        .model = run->model, .samples = dealt->samples, .clips = clips, .count = count, .training = training};
}

static tl_losses losses_of(tl_ctx *ctx, int part, tl_clip_batch clips, double adversarial_weight)
{
    if (part == TL_EVOLUTION)
        return tl_losses_of_evolution(ctx, clips);
    if (part == TL_VAE)
        return tl_losses_of_vae(ctx, clips, adversarial_weight);
    if (part == TL_DENOISER)
        return tl_losses_of_denoiser(ctx, clips);
    return tl_losses_of_aligner(ctx, clips, part - TL_ALIGNER);
}

/* The weight depends on the whole batch, so it takes a pass of its own. NaN while there is no discriminator.
 */
static double adversarial_weight(tl_ctx *ctx, tl_training *t, const dealt_batch *dealt)
{
    const tl_nowcast_run *run = t->task_state;
    const tl_recipe *recipe = t->job->recipe;
    if (run->part != TL_VAE || tl_nowcast_settings(recipe)->vae.adversarial_weight == 0 ||
        t->state->step < tl_nowcast_settings(recipe)->vae.adversarial_start)
        return NAN;

    size_t size = (size_t)tl_net_parameter_size(tl_vae_last_layer(run->model->nets[TL_VAE]));
    double *sums = TL_NEW(ctx, double, 2 * size);
    for (int64_t done = 0; tl_ok(ctx) && done < dealt->own; done += run->at_once)
        tl_losses_add_last_gradients(ctx, next_clips(ctx, t, dealt, done), sums);
    tl_comm_sum(ctx, sums, 2 * size);
    return tl_losses_adversarial_weight(run->model, sums, size, recipe->train.batch);
}

/* The terms of the VAE's loss that are logged. */
enum { DIVERGENCE, GENERATOR, DISCRIMINATOR, VAE_TERMS };

static void add_vae_terms(tl_ctx *ctx, const tl_losses *losses, int batch, double means[VAE_TERMS])
{
    const tl_tensor terms[VAE_TERMS] = {[DIVERGENCE] = losses->divergence,
                                        [GENERATOR] = losses->generator,
                                        [DISCRIMINATOR] = losses->discriminator};
    for (int k = 0; k < VAE_TERMS; k++)
        if (tl_defined(terms[k]))
            means[k] += tl_item(ctx, terms[k]) / batch;
}

static void log_vae_terms(tl_ctx *ctx, const tl_training *t, const double means[VAE_TERMS], double weight)
{
    tl_journal *journal = t->run->journal;
    int64_t step = t->state->step + 1;
    tl_journal_log(ctx, journal, "vae/divergence", step, means[DIVERGENCE]);
    if (isnan(weight))
        return;
    tl_journal_log(ctx, journal, "vae/generator_loss", step, means[GENERATOR]);
    tl_journal_log(ctx, journal, "vae/discriminator_loss", step, means[DISCRIMINATOR]);
    tl_journal_log(ctx, journal, "vae/adversarial_weight", step, weight);
}

static void sum_gradients_over_ranks(tl_training *t)
{
    const tl_workspace *gradients = &t->job->network->gradients;
    t->gradient_bytes = gradients->used.kept;
    tl_comm_start_sum(&t->job->work, (float *)gradients->block, t->gradient_bytes / 4);
    tl_comm_finish_sums(&t->job->work);
}

tl_tensor tl_batches_add_gradients(tl_ctx *ctx, tl_training *t, size_t domain)
{
    const tl_nowcast_run *run = t->task_state;
    int batch = t->job->recipe->train.batch;
    tl_clip_rule rule = {.seed = (uint64_t)t->job->recipe->train.seed,
                         .number = (t->turns.taken[domain] - 1) * batch,
                         .batch = batch};
    dealt_batch dealt = deal(t, domain, &run->samples[domain].trained_on, rule);
    double waited_before = tl_frame_cache_waited(dealt.samples->frames);
    double weight = adversarial_weight(ctx, t, &dealt);

    double vae_terms[VAE_TERMS] = {0};
    tl_tensor error = tl_zeros(ctx, run->model->on.device, TL_SHAPE(1));
    for (int64_t done = 0; tl_ok(ctx) && done < dealt.own; done += run->at_once) {
        tl_scope scope = tl_scope_open(ctx);
        tl_losses losses = losses_of(ctx, run->part, next_clips(ctx, t, &dealt, done), weight);
        tl_backward(ctx, tl_scale(ctx, losses.objective, 1.0 / batch));
        TL_OP("add_.Tensor", TL_T(error), TL_T(TL_OP("detach", TL_T(losses.error))), TL_R(1.0 / batch));
        add_vae_terms(ctx, &losses, batch, vae_terms);
        tl_scope_close(ctx, scope);
    }
    tl_frame_ledger_settle(ctx, dealt.samples->ledger);
    t->data_wait = tl_comm_max(ctx, tl_frame_cache_waited(dealt.samples->frames) - waited_before);

    sum_gradients_over_ranks(t);
    tl_comm_sum(ctx, vae_terms, VAE_TERMS);
    if (run->part == TL_VAE)
        log_vae_terms(ctx, t, vae_terms, weight);
    return error;
}

/* The rule of `count` clips that are the same every time, whatever the run's seed. */
static tl_clip_rule fixed_clips(int64_t count)
{
    return (tl_clip_rule){.seed = 1ULL << 63, .batch = count, .validation = true};
}

/* Sets the mean error over the batch, and that of answering zero. Returns false after an error, and if
 * `stop`, which may be NULL, cut it short. */
static bool mean_errors(tl_ctx *ctx, tl_training *t, const dealt_batch *dealt, const tl_stop *stop,
                        tl_probe_losses *means)
{
    enum { ERROR, TRIVIAL, SUMS };
    const tl_nowcast_run *run = t->task_state;
    int64_t count = dealt->rule.batch;
    double sums[SUMS] = {0};

    /* A rank that has no clip left still takes part in the question whether to stop. */
    for (int64_t done = 0; done < tl_divide_up(count, t->job->ranks); done += run->at_once) {
        if (tl_comm_any(ctx, tl_stop_requested(stop)))
            return false;
        if (done >= dealt->own)
            continue;
        tl_scope scope = tl_scope_open(ctx);
        tl_no_gradients(ctx);
        tl_losses losses = losses_of(ctx, run->part, next_clips(ctx, t, dealt, done), NAN);
        sums[ERROR] += tl_item(ctx, losses.error);
        sums[TRIVIAL] += tl_item(ctx, losses.trivial);
        tl_scope_close(ctx, scope);
    }

    tl_frame_ledger_settle(ctx, dealt->samples->ledger);
    tl_comm_sum(ctx, sums, SUMS);
    *means = (tl_probe_losses){.loss = sums[ERROR] / (double)count, .trivial = sums[TRIVIAL] / (double)count};
    return tl_ok(ctx);
}

tl_probe_losses tl_batches_probe(tl_ctx *ctx, tl_training *t)
{
    const tl_nowcast_run *run = t->task_state;
    /* A discriminator trades the VAE's error for sharpness, and an alignment network gives few numbers. */
    tl_probe_losses result = {.unsteady = run->part == TL_VAE || tl_part_is_aligner(run->part)};
    for (size_t d = 0; d < run->n_sampled; d++) {
        dealt_batch dealt = deal(t, d, &run->samples[d].trained_on, fixed_clips(PROBED_CLIPS));
        tl_probe_losses means;
        if (!mean_errors(ctx, t, &dealt, NULL, &means))
            break;
        result.loss += means.loss / (double)run->n_sampled;
        result.trivial += means.trivial / (double)run->n_sampled;
    }
    return result;
}

static int64_t validated_clips(const tl_recipe *recipe, const tl_clip_windows *held_out)
{
    int64_t count = TL_MAX((int64_t)held_out->count, FEWEST_VALIDATED);
    return recipe->train.validate_samples > 0 ? TL_MIN(count, recipe->train.validate_samples) : count;
}

const tl_validation *tl_batches_validate(tl_ctx *ctx, tl_training *t)
{
    const tl_nowcast_run *run = t->task_state;
    tl_validation *validation = TL_NEW(ctx, tl_validation, 1);
    validation->step = t->state->step;

    tl_probe_losses means[TL_MAX_DOMAINS] = {0};
    int validated_domains = 0;
    for (size_t d = 0; d < run->n_sampled; d++) {
        const tl_clip_windows *held_out = &run->samples[d].held_out;
        if (held_out->count == 0)
            continue;
        dealt_batch dealt = deal(t, d, held_out, fixed_clips(validated_clips(t->job->recipe, held_out)));
        if (!mean_errors(ctx, t, &dealt, t->stop, &means[d]))
            return NULL;
        validation->loss += means[d].loss;
        validation->forecasts += dealt.rule.batch;
        validated_domains++;
    }
    validation->loss /= validated_domains;

    tl_journal *journal = isfinite(validation->loss) ? t->run->journal : NULL;
    for (size_t d = 0; run->n_sampled > 1 && d < run->n_sampled; d++)
        if (run->samples[d].held_out.count > 0)
            tl_journal_log(ctx, journal, tl_format(ctx, "val_loss/%s", run->domains[d].name),
                           validation->step, means[d].loss);
    tl_journal_log(ctx, journal, TL_KEY_VALIDATION_LOSS, validation->step, validation->loss);
    return validation;
}
