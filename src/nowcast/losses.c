#include "nowcast/losses.h"

#include "base/ops.h"
#include "base/text.h"
#include "nowcast/diffusion.h"

enum { POSTERIOR_STREAM, DIFFUSION_STREAM };

static const uint64_t *keys_of(tl_ctx *ctx, tl_lesson lesson)
{
    uint64_t *keys = TL_NEW(ctx, uint64_t, (size_t)lesson.count);
    for (int i = 0; i < lesson.count; i++)
        keys[i] = lesson.clips[i].key;
    return keys;
}

static tl_pass pass_of(tl_ctx *ctx, tl_lesson lesson)
{
    return (tl_pass){lesson.model->on, lesson.training ? keys_of(ctx, lesson) : NULL};
}

static tl_tensor noise_like(tl_ctx *ctx, tl_lesson lesson, tl_tensor x, uint64_t stream)
{
    ts_info info = tl_info(ctx, x);
    return tl_ok(ctx) ? tl_normal(ctx, lesson.model->on, keys_of(ctx, lesson), stream,
                                  (tl_shape){info.shape, info.rank})
                      : x;
}

static tl_tensor draw_latents(tl_ctx *ctx, tl_lesson lesson, tl_tensor mean, tl_tensor log_variance)
{
    return TL_OP("addcmul", TL_T(mean), TL_T(TL_OP("exp", TL_T(tl_scale(ctx, log_variance, 0.5)))),
                 TL_T(noise_like(ctx, lesson, mean, POSTERIOR_STREAM)));
}

static tl_tensor total(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("sum", TL_T(x));
}

/* error / e^s + s */
static tl_tensor weigh_by_variance(tl_ctx *ctx, tl_tensor error, tl_tensor s)
{
    return TL_OP("addcmul", TL_T(s), TL_T(error), TL_T(TL_OP("exp", TL_T(tl_scale(ctx, s, -1)))));
}

typedef struct {
    tl_tensor frames, again;                 /* [clip, crop, crop] */
    tl_tensor error, likelihood, divergence; /* for a pixel */
} reconstruction;

/* From [clip, crop, crop] to [clip]. */
static tl_tensor frame_errors(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor off)
{
    return TL_OP("mean.dim",
                 TL_T(TL_OP(tl_equal(model->recipe->vae.loss, "l1") ? "abs" : "square", TL_T(off))),
                 TL_INTS(1, 2));
}

static reconstruction reconstruct(tl_ctx *ctx, tl_lesson lesson)
{
    const tl_nowcast_model *model = lesson.model;
    int64_t crop = model->shape.crop, pixels = crop * crop, channels = model->shape.vae.latent_channels;
    float *levels = TL_NEW(ctx, float, (size_t)(lesson.count * pixels));
    for (int i = 0; i < lesson.count; i++)
        tl_clip_read(ctx, lesson.stock->reel, &lesson.clips[i], lesson.clips[i].time, levels + i * pixels);
    for (int64_t i = 0; i < lesson.count * pixels; i++)
        levels[i] = tl_level_of(lesson.stock->coverage->radar->echo, levels[i]);
    reconstruction r = {
        .frames = tl_from_floats(ctx, levels, model->on.device, TL_SHAPE(lesson.count, crop, crop))};
    tl_tensor moments = tl_vae_encode(ctx, model->nets[TL_VAE], pass_of(ctx, lesson), r.frames),
              mean = tl_narrow(ctx, moments, 3, 0, channels),
              spread = tl_narrow(ctx, moments, 3, channels, channels);
    r.again = tl_vae_decode(ctx, model->nets[TL_VAE], pass_of(ctx, lesson),
                            draw_latents(ctx, lesson, mean, spread));
    tl_tensor errors = frame_errors(ctx, model, tl_sub(ctx, r.again, r.frames));
    r.error = total(ctx, errors);
    r.likelihood = total(ctx, weigh_by_variance(ctx, errors, model->log_variances[TL_VAE].tensor));
    r.divergence = tl_scale(
        ctx,
        total(ctx, tl_add(ctx, tl_mul(ctx, mean, mean), tl_sub(ctx, TL_OP("expm1", TL_T(spread)), spread))),
        0.5 / (double)pixels);
    return r;
}

/* The sum over clips of the mean over patches. */
static tl_tensor over_patches(tl_ctx *ctx, tl_tensor x)
{
    return total(ctx, TL_OP("mean.dim", TL_T(x), TL_INTS(1)));
}

static tl_tensor judge(tl_ctx *ctx, tl_lesson lesson, tl_tensor frames)
{
    return tl_discriminate(ctx, lesson.model->nets[TL_DISCRIMINATOR], pass_of(ctx, lesson), frames);
}

static tl_tensor hinge(tl_ctx *ctx, tl_tensor logits, double sign)
{
    return over_patches(ctx,
                        TL_OP("relu", TL_T(TL_OP("add.Scalar", TL_T(tl_scale(ctx, logits, sign)), TL_R(1)))));
}

/* PreDiff sums over pixels. The mean gives AdamW the same steps, and stays within train.clip. */
tl_losses tl_vae_losses(tl_ctx *ctx, tl_lesson lesson, double adversarial_weight)
{
    double pixels = pow(lesson.model->shape.crop, 2);
    reconstruction r = reconstruct(ctx, lesson);
    tl_losses losses = {
        tl_add(ctx, r.likelihood, tl_scale(ctx, r.divergence, lesson.model->recipe->vae.kl_weight)), r.error,
        .divergence = tl_scale(ctx, r.divergence, pixels)};
    if (!lesson.training)
        losses.trivial = total(ctx, frame_errors(ctx, lesson.model, r.frames));
    if (isnan(adversarial_weight))
        return losses;
    /* Through this copy, the generator's loss moves the VAE alone, and the discriminator's only itself. */
    tl_tensor fake = TL_OP("detach", TL_T(r.again));
    tl_require_gradient(ctx, fake, true);
    tl_tensor logits = judge(ctx, lesson, fake);
    losses.generator = tl_scale(ctx, over_patches(ctx, logits), -1);
    losses.discriminator =
        tl_scale(ctx, tl_add(ctx, hinge(ctx, judge(ctx, lesson, r.frames), -1), hinge(ctx, logits, 1)), 0.5);
    tl_tensor pull = total(ctx, tl_mul(ctx, r.again, tl_differentiate(ctx, losses.generator, fake)));
    losses.objective = tl_add(ctx, tl_add(ctx, losses.objective, losses.discriminator),
                              tl_scale(ctx, pull, adversarial_weight / pixels));
    return losses;
}

void tl_add_last_gradients(tl_ctx *ctx, tl_lesson lesson, double *sums)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor last = tl_vae_last_layer(lesson.model->nets[TL_VAE])->tensor;
    /* It may be frozen. */
    tl_require_gradient(ctx, last, true);
    reconstruction r = reconstruct(ctx, lesson);
    const tl_tensor losses[] = {tl_scale(ctx, r.likelihood, pow(lesson.model->shape.crop, 2)),
                                over_patches(ctx, judge(ctx, lesson, r.again))};
    for (size_t k = 0; k < TL_COUNT(losses); k++) {
        const float *gradient = tl_read(ctx, tl_differentiate(ctx, losses[k], last));
        for (int64_t i = 0, size = tl_info(ctx, last).count; gradient && i < size; i++)
            *sums++ += gradient[i];
    }
    tl_scope_close(ctx, scope);
}

double tl_adversarial_weight(const tl_nowcast_model *model, const double *sums, size_t size, int batch)
{
    double squares[2] = {0};
    for (size_t i = 0; i < 2 * size; i++)
        squares[i >= size] += pow(sums[i] / batch, 2);
    return model->recipe->vae.adversarial_weight * fmin(sqrt(squares[0]) / (sqrt(squares[1]) + 1e-4), 1e4);
}

typedef struct {
    tl_encoded encoded;
    tl_tensor clean, noise, noisy;
    tl_tensor signal, deviation; /* [clip, 1, 1, 1, 1] */
    int *steps;
} diffused;

static diffused diffuse(tl_ctx *ctx, tl_lesson lesson)
{
    const tl_nowcast_model *model = lesson.model;
    int count = lesson.count, context = model->shape.context, frames = model->shape.frames;
    diffused d = {tl_encode_clips(ctx, lesson.stock->cache, lesson.clips, count),
                  .steps = TL_NEW(ctx, int, (size_t)count)};
    float *factors = TL_NEW(ctx, float, 2 * (size_t)count);
    for (int i = 0; i < count; i++) {
        d.steps[i] = TL_MIN((int)(lesson.clips[i].phase * TL_DIFFUSION_STEPS), TL_DIFFUSION_STEPS - 1);
        double share = tl_signal_share(d.steps[i]);
        factors[i] = (float)sqrt(share);
        factors[count + i] = (float)sqrt(1 - share);
    }
    d.signal = tl_from_floats(ctx, factors, model->on.device, TL_SHAPE(count, 1, 1, 1, 1));
    d.deviation = tl_from_floats(ctx, factors + count, model->on.device, TL_SHAPE(count, 1, 1, 1, 1));
    d.clean =
        tl_normalise_latents(ctx, model,
                             draw_latents(ctx, lesson, tl_narrow(ctx, d.encoded.mean, 1, context, frames),
                                          tl_narrow(ctx, d.encoded.log_variance, 1, context, frames)));
    d.noise = noise_like(ctx, lesson, d.clean, DIFFUSION_STREAM);
    d.noisy = tl_add(ctx, tl_mul(ctx, d.signal, d.clean), tl_mul(ctx, d.deviation, d.noise));
    return d;
}

/* [clip] */
static tl_tensor latent_errors(tl_ctx *ctx, tl_tensor off, tl_tensor seen)
{
    return TL_OP("mean.dim", TL_T(tl_mul(ctx, tl_mul(ctx, off, off), seen)), TL_INTS(1, 2, 3, 4));
}

tl_losses tl_denoiser_losses(tl_ctx *ctx, tl_lesson lesson)
{
    const tl_nowcast_model *model = lesson.model;
    diffused d = diffuse(ctx, lesson);
    tl_tensor context = tl_normalise_latents(ctx, model,
                                             tl_narrow(ctx, d.encoded.mean, 1, 0, model->shape.context)),
              wanted = tl_equal(model->recipe->nowcast.predicts, "velocity")
                           ? tl_sub(ctx, tl_mul(ctx, d.signal, d.noise), tl_mul(ctx, d.deviation, d.clean))
                           : d.noise,
              off = tl_sub(
                  ctx,
                  tl_denoise(ctx, model->nets[TL_DENOISER], pass_of(ctx, lesson), d.noisy, context, d.steps),
                  wanted),
              seen = tl_narrow(ctx, d.encoded.seen, 1, model->shape.context, model->shape.frames),
              errors = latent_errors(ctx, off, seen);
    int64_t *steps = TL_NEW(ctx, int64_t, (size_t)lesson.count);
    for (int i = 0; i < lesson.count; i++)
        steps[i] = d.steps[i];
    tl_tensor variances = tl_gather(ctx, model->log_variances[TL_DENOISER].tensor, 0,
                                    tl_from_integers(ctx, steps, model->on.device, lesson.count));
    tl_losses losses = {total(ctx, weigh_by_variance(ctx, errors, variances)), .error = total(ctx, errors)};
    if (!lesson.training)
        losses.trivial = total(ctx, latent_errors(ctx, wanted, seen));
    return losses;
}

tl_losses tl_aligner_losses(tl_ctx *ctx, tl_lesson lesson, int constraint)
{
    const tl_nowcast_model *model = lesson.model;
    const tl_radar *radar = lesson.stock->coverage->radar;
    int context = model->shape.context, frames = model->shape.frames;
    diffused d = diffuse(ctx, lesson);
    float *values = TL_NEW(ctx, float, (size_t)lesson.count * (size_t)frames);
    for (int i = 0; i < lesson.count * frames; i++) {
        const tl_clip *clip = &lesson.clips[i / frames];
        int index = context + i % frames;
        size_t frame =
            (size_t)tl_radar_frame(radar, clip->event, clip->time + index * model->recipe->nowcast.timestep);
        values[i] =
            (float)(tl_constraints[constraint].value(
                        radar, frame, d.encoded.intensities[i / frames * (context + frames) + index]) /
                    tl_constraints[constraint].units[radar->echo]);
    }
    tl_tensor wanted = tl_from_floats(ctx, values, model->on.device, TL_SHAPE(lesson.count, frames)),
              off = tl_sub(
                  ctx,
                  tl_align(ctx, model->nets[TL_ALIGNER + constraint], pass_of(ctx, lesson), d.noisy, d.steps),
                  wanted),
              error = tl_scale(ctx, total(ctx, tl_mul(ctx, off, off)), 1.0 / frames);
    tl_losses losses = {error, .error = error};
    if (!lesson.training)
        losses.trivial = tl_scale(ctx, total(ctx, tl_mul(ctx, wanted, wanted)), 1.0 / frames);
    return losses;
}
