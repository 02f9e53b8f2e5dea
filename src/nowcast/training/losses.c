#include "nowcast/training/losses.h"

#include "base/ops.h"
#include "base/text.h"
#include "nowcast/latent/diffusion.h"
#include "nowcast/settings.h"

enum { POSTERIOR_STREAM, DIFFUSION_STREAM };

static const uint64_t *keys_of(tl_ctx *ctx, tl_clip_batch batch)
{
    uint64_t *keys = TL_NEW(ctx, uint64_t, (size_t)batch.count);
    for (int i = 0; i < batch.count; i++)
        keys[i] = batch.clips[i].key;
    return keys;
}

static tl_pass pass_of(tl_ctx *ctx, tl_clip_batch batch)
{
    return (tl_pass){.on = batch.model->on, .keys = batch.training ? keys_of(ctx, batch) : NULL};
}

static tl_tensor noise_like(tl_ctx *ctx, tl_clip_batch batch, tl_tensor x, uint64_t stream)
{
    ts_info info = tl_info(ctx, x);
    if (!tl_ok(ctx))
        return x;
    return tl_keyed_normal(ctx, batch.model->on, keys_of(ctx, batch), stream,
                           (tl_shape){info.shape, info.rank});
}

static tl_tensor draw_latents(tl_ctx *ctx, tl_clip_batch batch, tl_tensor mean, tl_tensor log_variance)
{
    tl_tensor deviation = TL_OP("exp", TL_T(tl_scale(ctx, log_variance, 0.5)));
    return TL_OP("addcmul", TL_T(mean), TL_T(deviation),
                 TL_T(noise_like(ctx, batch, mean, POSTERIOR_STREAM)));
}

static tl_tensor total(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("sum", TL_T(x));
}

/* error / e^s + s, where s is a learned log-variance. */
static tl_tensor weigh_by_variance(tl_ctx *ctx, tl_tensor error, tl_tensor s)
{
    return TL_OP("addcmul", TL_T(s), TL_T(error), TL_T(TL_OP("exp", TL_T(tl_scale(ctx, s, -1)))));
}

typedef struct {
    tl_tensor frames, decoded;               /* [clip, crop, crop] */
    tl_tensor error, likelihood, divergence; /* each for a pixel, and summed over the clips */
} reconstruction;

/* From [clip, crop, crop] to [clip]. */
static tl_tensor frame_errors(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor off)
{
    tl_tensor errors =
        TL_OP(tl_equal(tl_nowcast_settings(model->recipe)->vae.loss, "l1") ? "abs" : "square", TL_T(off));
    return TL_OP("mean.dim", TL_T(errors), TL_INTS(1, 2));
}

/* The first frame of each clip, as [clip, crop, crop]. */
static tl_tensor read_levels(tl_ctx *ctx, tl_clip_batch batch)
{
    int64_t crop = batch.model->shape.crop, pixels = crop * crop;
    float *values = TL_NEW(ctx, float, (size_t)(batch.count * pixels));
    for (int i = 0; i < batch.count; i++)
        tl_clip_read(ctx, batch.samples->frames, &batch.clips[i], batch.clips[i].time, values + i * pixels);
    tl_crop_to_levels(batch.samples->domain, values, (size_t)(batch.count * pixels));
    return tl_from_floats(ctx, values, batch.model->on.device, TL_SHAPE(batch.count, crop, crop));
}

static reconstruction reconstruct(tl_ctx *ctx, tl_clip_batch batch)
{
    const tl_nowcast_model *model = batch.model;
    int64_t pixels = (int64_t)model->shape.crop * model->shape.crop,
            channels = model->shape.vae.latent_channels;
    reconstruction r = {.frames = read_levels(ctx, batch)};

    tl_tensor moments = tl_vae_encode(ctx, model->nets[TL_VAE], pass_of(ctx, batch), r.frames);
    tl_tensor mean = tl_narrow(ctx, moments, 3, 0, channels);
    tl_tensor log_variance = tl_narrow(ctx, moments, 3, channels, channels);
    r.decoded = tl_vae_decode(ctx, model->nets[TL_VAE], pass_of(ctx, batch),
                              draw_latents(ctx, batch, mean, log_variance));

    tl_tensor errors = frame_errors(ctx, model, tl_sub(ctx, r.decoded, r.frames));
    r.error = total(ctx, errors);
    r.likelihood = total(ctx, weigh_by_variance(ctx, errors, model->log_variances[TL_VAE].tensor));

    /* The Kullback-Leibler divergence from a standard normal is (mean^2 + variance - 1 - log variance) / 2.
     */
    tl_tensor of_variance = tl_sub(ctx, TL_OP("expm1", TL_T(log_variance)), log_variance);
    tl_tensor twice_divergence = total(ctx, tl_add(ctx, tl_mul(ctx, mean, mean), of_variance));
    r.divergence = tl_scale(ctx, twice_divergence, 0.5 / (double)pixels);
    return r;
}

/* The sum over clips of the mean over patches. */
static tl_tensor over_patches(tl_ctx *ctx, tl_tensor x)
{
    return total(ctx, TL_OP("mean.dim", TL_T(x), TL_INTS(1)));
}

static tl_tensor discriminate(tl_ctx *ctx, tl_clip_batch batch, tl_tensor frames)
{
    return tl_discriminate(ctx, batch.model->nets[TL_DISCRIMINATOR], pass_of(ctx, batch), frames);
}

static tl_tensor hinge(tl_ctx *ctx, tl_tensor logits, double sign)
{
    return over_patches(ctx,
                        TL_OP("relu", TL_T(TL_OP("add.Scalar", TL_T(tl_scale(ctx, logits, sign)), TL_R(1)))));
}

/* PreDiff sums over pixels. The mean gives AdamW the same steps, and stays within train.clip. */
tl_losses tl_losses_of_vae(tl_ctx *ctx, tl_clip_batch batch, double adversarial_weight)
{
    double pixels = pow(batch.model->shape.crop, 2);
    reconstruction r = reconstruct(ctx, batch);
    tl_tensor penalty = tl_scale(ctx, r.divergence, tl_nowcast_settings(batch.model->recipe)->vae.kl_weight);
    tl_losses losses = {.objective = tl_add(ctx, r.likelihood, penalty),
                        .error = r.error,
                        .divergence = tl_scale(ctx, r.divergence, pixels)};
    if (!batch.training)
        losses.trivial = total(ctx, frame_errors(ctx, batch.model, r.frames));
    if (isnan(adversarial_weight))
        return losses;

    /* Through this copy, the generator's loss moves the VAE alone, and the discriminator's only itself. */
    tl_tensor fake = TL_OP("detach", TL_T(r.decoded));
    tl_require_gradient(ctx, fake, true);
    tl_tensor logits = discriminate(ctx, batch, fake);
    losses.generator = tl_scale(ctx, over_patches(ctx, logits), -1);
    losses.discriminator = tl_scale(
        ctx, tl_add(ctx, hinge(ctx, discriminate(ctx, batch, r.frames), -1), hinge(ctx, logits, 1)), 0.5);

    tl_tensor pull = total(ctx, tl_mul(ctx, r.decoded, tl_differentiate(ctx, losses.generator, fake)));
    losses.objective = tl_add(ctx, tl_add(ctx, losses.objective, losses.discriminator),
                              tl_scale(ctx, pull, adversarial_weight / pixels));
    return losses;
}

void tl_losses_add_last_gradients(tl_ctx *ctx, tl_clip_batch batch, double *sums)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor last = tl_vae_last_layer(batch.model->nets[TL_VAE])->tensor;
    /* It may be frozen. */
    tl_require_gradient(ctx, last, true);
    reconstruction r = reconstruct(ctx, batch);
    const tl_tensor losses[] = {tl_scale(ctx, r.likelihood, pow(batch.model->shape.crop, 2)),
                                over_patches(ctx, discriminate(ctx, batch, r.decoded))};

    size_t size = (size_t)tl_info(ctx, last).count;
    for (size_t k = 0; k < TL_COUNT(losses); k++) {
        const float *gradient = tl_read(ctx, tl_differentiate(ctx, losses[k], last));
        for (size_t i = 0; gradient && i < size; i++)
            sums[k * size + i] += gradient[i];
    }
    tl_scope_close(ctx, scope);
}

double tl_losses_adversarial_weight(const tl_nowcast_model *model, const double *sums, size_t size, int batch)
{
    double of_likelihood = 0, of_generator = 0;
    for (size_t i = 0; i < size; i++) {
        of_likelihood += pow(sums[i] / batch, 2);
        of_generator += pow(sums[size + i] / batch, 2);
    }
    double ratio = sqrt(of_likelihood) / (sqrt(of_generator) + 1e-4);
    return tl_nowcast_settings(model->recipe)->vae.adversarial_weight * fmin(ratio, 1e4);
}

/* The latents of the frames to come, each clip at its own step: noisy = signal clean + deviation noise. */
typedef struct {
    tl_encoded encoded;
    tl_tensor clean, noise, noisy;
    tl_tensor signal, deviation; /* [clip, 1, 1, 1, 1] */
    int *steps;
} diffused;

static diffused diffuse(tl_ctx *ctx, tl_clip_batch batch)
{
    const tl_nowcast_model *model = batch.model;
    int count = batch.count, context = model->shape.context, frames = model->shape.frames;
    diffused d = {.encoded = tl_latents_encode_clips(ctx, batch.samples->latents, batch.clips, count),
                  .steps = TL_NEW(ctx, int, (size_t)count)};

    float *signals = TL_NEW(ctx, float, (size_t)count),
          *deviations = TL_NEW(ctx, float, (size_t)count);
    for (int i = 0; i < count; i++) {
        d.steps[i] = TL_MIN((int)(batch.clips[i].phase * TL_DIFFUSION_STEPS), TL_DIFFUSION_STEPS - 1);
        double share = tl_diffusion_signal_share(d.steps[i]);
        signals[i] = (float)sqrt(share);
        deviations[i] = (float)sqrt(1 - share);
    }
    d.signal = tl_from_floats(ctx, signals, model->on.device, TL_SHAPE(count, 1, 1, 1, 1));
    d.deviation = tl_from_floats(ctx, deviations, model->on.device, TL_SHAPE(count, 1, 1, 1, 1));

    tl_tensor mean = tl_narrow(ctx, d.encoded.mean, 1, context, frames);
    tl_tensor log_variance = tl_narrow(ctx, d.encoded.log_variance, 1, context, frames);
    d.clean = tl_nowcast_model_normalise(ctx, model, draw_latents(ctx, batch, mean, log_variance));
    d.noise = noise_like(ctx, batch, d.clean, DIFFUSION_STREAM);
    d.noisy = tl_add(ctx, tl_mul(ctx, d.signal, d.clean), tl_mul(ctx, d.deviation, d.noise));
    return d;
}

/* The mean square of each clip, as [clip]. A cell counts as much as its pixels are seen. */
static tl_tensor latent_errors(tl_ctx *ctx, tl_tensor off, tl_tensor seen)
{
    return TL_OP("mean.dim", TL_T(tl_mul(ctx, tl_mul(ctx, off, off), seen)), TL_INTS(1, 2, 3, 4));
}

tl_losses tl_losses_of_denoiser(tl_ctx *ctx, tl_clip_batch batch)
{
    const tl_nowcast_model *model = batch.model;
    diffused d = diffuse(ctx, batch);
    tl_tensor context =
        tl_nowcast_model_normalise(ctx, model, tl_narrow(ctx, d.encoded.mean, 1, 0, model->shape.context));
    tl_tensor wanted = d.noise;
    if (tl_equal(tl_nowcast_settings(model->recipe)->nowcast.predicts, "velocity"))
        wanted = tl_sub(ctx, tl_mul(ctx, d.signal, d.noise), tl_mul(ctx, d.deviation, d.clean));

    tl_tensor given =
        tl_denoise(ctx, model->nets[TL_DENOISER], pass_of(ctx, batch), d.noisy, context, d.steps);
    tl_tensor seen = tl_narrow(ctx, d.encoded.seen, 1, model->shape.context, model->shape.frames);
    tl_tensor errors = latent_errors(ctx, tl_sub(ctx, given, wanted), seen);

    int64_t *steps = TL_NEW(ctx, int64_t, (size_t)batch.count);
    for (int i = 0; i < batch.count; i++)
        steps[i] = d.steps[i];
    tl_tensor variances = tl_gather(ctx, model->log_variances[TL_DENOISER].tensor, 0,
                                    tl_from_integers(ctx, steps, model->on.device, batch.count));

    tl_losses losses = {.objective = total(ctx, weigh_by_variance(ctx, errors, variances)),
                        .error = total(ctx, errors)};
    if (!batch.training)
        losses.trivial = total(ctx, latent_errors(ctx, wanted, seen));
    return losses;
}

/* The constraint's true value in each frame to come, as [clip, frame] in the units of its network. */
static tl_tensor constraint_values(tl_ctx *ctx, tl_clip_batch batch, const tl_constraint *constraint,
                                   const float *intensities)
{
    const tl_nowcast_model *model = batch.model;
    const tl_radar *radar = batch.samples->domain->radar;
    int context = model->shape.context, frames = model->shape.frames;

    float *values = TL_NEW(ctx, float, (size_t)batch.count * (size_t)frames);
    for (int i = 0; i < batch.count; i++) {
        const tl_clip *clip = &batch.clips[i];
        for (int f = 0; f < frames; f++) {
            int64_t time = clip->time + (context + f) * tl_nowcast_settings(model->recipe)->nowcast.timestep;
            size_t frame = (size_t)tl_radar_frame(radar, clip->event, time);
            double value = constraint->value(radar, frame, intensities[i * (context + frames) + context + f]);
            values[i * frames + f] = (float)(value / constraint->units[radar->echo]);
        }
    }
    return tl_from_floats(ctx, values, model->on.device, TL_SHAPE(batch.count, frames));
}

tl_losses tl_losses_of_aligner(tl_ctx *ctx, tl_clip_batch batch, int constraint)
{
    const tl_nowcast_model *model = batch.model;
    diffused d = diffuse(ctx, batch);
    tl_tensor wanted = constraint_values(ctx, batch, &tl_constraints[constraint], d.encoded.intensities);
    tl_tensor given =
        tl_align(ctx, model->nets[TL_ALIGNER + constraint], pass_of(ctx, batch), d.noisy, d.steps);

    tl_tensor off = tl_sub(ctx, given, wanted);
    tl_tensor error = tl_scale(ctx, total(ctx, tl_mul(ctx, off, off)), 1.0 / model->shape.frames);
    tl_losses losses = {.objective = error, .error = error};
    if (!batch.training)
        losses.trivial = tl_scale(ctx, total(ctx, tl_mul(ctx, wanted, wanted)), 1.0 / model->shape.frames);
    return losses;
}
