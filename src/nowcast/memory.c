#include "nowcast/memory.h"

#include "base/memory.h"
#include "kernels/device.h"
#include "parallel/comm.h"

/* Autograd owns the activations, so these counts of tensors are estimates, meant to be too high. */
enum { TENSORS_OF_RESIDUAL_BLOCK = 10, TENSORS_OF_STACK = 110, TENSORS_OF_DROPOUT = 40 };
enum { HOST_ALLOWANCE = 128 << 20, GPU_ALLOWANCE = 1 << 30 };

static int64_t vae_sample_bytes(const tl_prediff_shape *shape)
{
    int64_t crop = shape->crop;
    int64_t floats = crop * crop * shape->vae.discriminator_channels;
    /* A level has so many blocks in the encoder and the decoder together. */
    int blocks = 2 * shape->vae.blocks + 2;
    for (int level = 0; level < shape->vae.levels; level++)
        floats += (crop >> level) * (crop >> level) * shape->vae.widths[level] * blocks;
    return 4 * floats * TENSORS_OF_RESIDUAL_BLOCK;
}

/* For one pass through both levels. The second is half as large, so a value of the first counts 6 bytes. */
static int64_t unet_pass_bytes(const tl_unet_shape *unet, int64_t side, int frames)
{
    int tensors = TENSORS_OF_STACK + (unet->dropout > 0 ? TENSORS_OF_DROPOUT : 0);
    return 6 * side * side * frames * unet->channels * unet->depth * tensors;
}

/* The activations of one sample. The denoiser passes through each level twice. */
static int64_t sample_bytes(const tl_prediff_shape *shape, int part)
{
    if (part == TL_VAE)
        return vae_sample_bytes(shape);
    if (part == TL_DENOISER)
        return 2 * unet_pass_bytes(&shape->denoiser, tl_latent_side(shape), shape->context + shape->frames);
    return unet_pass_bytes(&shape->alignment, tl_latent_side(shape), shape->frames);
}

/* What does not grow with the samples, on the rank that needs most. */
static int64_t fixed_bytes(tl_ctx *ctx, const tl_nowcast_model *model, int part,
                           const tl_optimiser *optimiser)
{
    int64_t bytes = model->on.device == TS_CPU ? tl_resident_bytes() + HOST_ALLOWANCE : GPU_ALLOWANCE;
    bytes +=
        model->network.values.peak.kept + model->network.gradients.peak.kept + optimiser->memory.peak.kept;
    /* The other parts encode a group of frames for the cache. */
    if (part != TL_VAE)
        bytes += 16LL * model->shape.crop * model->shape.crop * model->shape.vae.widths[0] *
                 TENSORS_OF_RESIDUAL_BLOCK;
    return (int64_t)tl_comm_max(ctx, (double)bytes);
}

/* The device's memory that the run may use, on the rank that has least. */
static int64_t limit_bytes(tl_ctx *ctx, const tl_nowcast_model *model, int64_t host)
{
    int64_t limit = model->on.device == TS_CPU ? host : tl_device_capacity(ctx, model->on);
    if (model->recipe->train.memory_limit > 0)
        limit = TL_MIN(model->recipe->train.memory_limit, limit);
    return (int64_t)-tl_comm_max(ctx, -(double)limit);
}

tl_nowcast_memory tl_nowcast_memory_of(tl_ctx *ctx, const tl_nowcast_model *model, int part,
                                       const tl_optimiser *optimiser)
{
    const tl_recipe *recipe = model->recipe;
    bool on_host = model->on.device == TS_CPU;
    int64_t host = tl_available_bytes(ctx, "") / TL_MAX(tl_comm_own().local_size, 1);
    int64_t limit = limit_bytes(ctx, model, host);
    int64_t fixed = fixed_bytes(ctx, model, part, optimiser);
    int64_t each = recipe->train.steps > 0 ? TL_MAX(sample_bytes(&model->shape, part), 1) : 1;

    /* More would be no faster, and with this much the rounding does not depend on what is free. */
    int64_t ample = on_host ? 512LL << 20 : 16LL << 30;
    int64_t at_once =
        recipe->train.tile > 0 ? recipe->train.tile : TL_MAX(TL_MIN(ample, limit - fixed) / each, 1);
    at_once = TL_MIN(at_once, tl_divide_up(recipe->train.batch, tl_comm_own().size));
    int64_t planned = fixed + at_once * each;
    tl_check(
        ctx, planned <= limit,
        "the job needs about %s of memory, %s of it for each sample that passes at once, but %s is %s; %s",
        tl_bytes_label(planned).text, tl_bytes_label(each).text,
        limit == recipe->train.memory_limit ? "train.memory_limit" : "what is free",
        tl_bytes_label(limit).text,
        at_once > 1 ? "lower train.tile" : "train a smaller model, or on smaller crops");

    int64_t spare = TL_MAX(on_host ? limit - planned : host / 2, 0) / (int64_t)recipe->n_domains;
    return (tl_nowcast_memory){.at_once = (int)at_once,
                               .planned_bytes = planned,
                               .frame_bytes = spare / 4,
                               .latent_bytes = spare / 2};
}
