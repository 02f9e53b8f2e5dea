#include "nowcast/memory.h"

#include "base/memory.h"
#include "kernels/device.h"
#include "parallel/comm.h"

/* Autograd owns the activations, so these counts of tensors are estimates, meant to be too high. */
enum { TENSORS_OF_RESIDUAL_BLOCK = 10, TENSORS_OF_STACK = 110, TENSORS_OF_DROPOUT = 40 };
enum { HOST_ALLOWANCE = 128 << 20, GPU_ALLOWANCE = 1 << 30 };

static int64_t sample_bytes(const tl_prediff_shape *shape, int part)
{
    int64_t floats = 0;
    for (int level = 0; part == TL_VAE && level < shape->vae.levels; level++)
        floats += (int64_t)(shape->crop >> level) * (shape->crop >> level) * shape->vae.widths[level] *
                  (2 * shape->vae.blocks + 2) * TENSORS_OF_RESIDUAL_BLOCK;
    if (part == TL_VAE)
        return 4 * (floats + (int64_t)shape->crop * shape->crop * shape->vae.discriminator_channels *
                                 TENSORS_OF_RESIDUAL_BLOCK);
    const tl_unet_shape *unet = part == TL_DENOISER ? &shape->denoiser : &shape->alignment;
    int64_t side = tl_latent_side(shape),
            cells = side * side * (shape->frames + (part == TL_DENOISER ? shape->context : 0));
    /* The second level is half as large, and the denoiser passes through each twice. */
    return 6 * cells * unet->channels * unet->depth * (part == TL_DENOISER ? 2 : 1) *
           (TENSORS_OF_STACK + (unet->dropout > 0 ? TENSORS_OF_DROPOUT : 0));
}

tl_nowcast_memory tl_nowcast_memory_of(tl_ctx *ctx, const tl_nowcast_model *model, int part,
                                       const tl_optimiser *optimiser)
{
    const tl_recipe *recipe = model->recipe;
    bool on_host = model->on.device == TS_CPU;
    int64_t sharers = TL_MAX(tl_comm_own().local_size, 1), host = tl_available_bytes(ctx, "") / sharers,
            limit = on_host ? host : tl_device_capacity(ctx, model->on), given = recipe->train.memory_limit;
    limit = (int64_t)-tl_comm_max(ctx, -(double)(given > 0 ? TL_MIN(given, limit) : limit));
    int64_t fixed = (on_host ? tl_resident_bytes() + HOST_ALLOWANCE : GPU_ALLOWANCE) +
                    model->network.values.peak.kept + model->network.gradients.peak.kept +
                    optimiser->memory.peak.kept,
            each = TL_MAX(recipe->train.steps > 0 ? sample_bytes(&model->shape, part) : 0, 1),
            /* More would be no faster, and with this much the rounding does not depend on what is free. */
        ample = on_host ? 512LL << 20 : 16LL << 30;
    /* Encoding a group of frames for the cache. */
    if (part != TL_VAE)
        fixed += 16LL * recipe->nowcast.crop * recipe->nowcast.crop * model->shape.vae.widths[0] *
                 TENSORS_OF_RESIDUAL_BLOCK;
    fixed = (int64_t)tl_comm_max(ctx, (double)fixed);
    int64_t at_once =
        recipe->train.tile > 0 ? recipe->train.tile : TL_MAX(TL_MIN(ample, limit - fixed) / each, 1);
    at_once = TL_MIN(at_once, tl_units(recipe->train.batch, tl_comm_own().size));
    int64_t planned = fixed + at_once * each;
    tl_check(
        ctx, planned <= limit,
        "the job needs about %s of memory, %s of it for each sample that passes at once, but %s is %s; %s",
        tl_bytes_label(planned).text, tl_bytes_label(each).text,
        limit == given ? "train.memory_limit" : "what is free", tl_bytes_label(limit).text,
        at_once > 1 ? "lower train.tile" : "train a smaller model, or on smaller crops");
    int64_t spare = TL_MAX(on_host ? limit - planned : host / 2, 0) / (int64_t)recipe->n_domains;
    return (tl_nowcast_memory){(int)at_once, planned, spare / 4, spare / 2};
}
