#include "nowcast/prediff/shape.h"

enum { MOST_FRAMES = 128, MOST_CROP = 4096, MOST_CHANNELS = 4096, MOST_REPEATS = 32 };

static bool within(tl_ctx *ctx, const char *section, const char *key, int value, int least, int most)
{
    return tl_require(ctx, value >= least && value <= most, "%s.%s is %d, but must be from %d to %d", section,
                      key, value, least, most);
}

static void check_latents(tl_ctx *ctx, const tl_prediff_shape *shape)
{
    int levels = shape->vae.levels;
    if (!tl_require(ctx, levels >= 1 && levels <= TL_MOST_VAE_LEVELS, "vae.widths must list 1 to %d widths",
                    TL_MOST_VAE_LEVELS))
        return;
    tl_check(ctx, shape->crop % (1 << (levels - 1)) == 0,
             "nowcast.crop is %d, but must be a multiple of %d, since vae.widths has %d levels", shape->crop,
             1 << (levels - 1), levels);

    int side = tl_latent_side(shape);
    tl_check(
        ctx, side * side <= TL_MOST_CELLS,
        "latents would have %d cells, and the limit is %d; lower nowcast.crop or add a level to vae.widths",
        side * side, TL_MOST_CELLS);
    within(ctx, "vae", "latent_channels", shape->vae.latent_channels, 1, MOST_CHANNELS);
}

static void check_vae(tl_ctx *ctx, const tl_vae_shape *vae)
{
    within(ctx, "vae", "blocks", vae->blocks, 1, MOST_REPEATS);
    within(ctx, "vae", "groups", vae->groups, 1, MOST_CHANNELS);
    for (int i = 0; tl_ok(ctx) && i < vae->levels; i++)
        if (within(ctx, "vae", "widths", vae->widths[i], 1, MOST_CHANNELS))
            tl_check(ctx, vae->widths[i] % vae->groups == 0,
                     "vae.groups is %d, which does not divide %d of vae.widths", vae->groups, vae->widths[i]);
}

static void check_unet(tl_ctx *ctx, const char *section, const tl_unet_shape *unet)
{
    within(ctx, section, "channels", unet->channels, 2, MOST_CHANNELS);
    within(ctx, section, "depth", unet->depth, 1, MOST_REPEATS);
    if (within(ctx, section, "heads", unet->heads, 1, MOST_CHANNELS))
        tl_check(ctx, unet->channels % unet->heads == 0,
                 "%s.heads is %d, which does not divide %s.channels, %d", section, unet->heads, section,
                 unet->channels);
    tl_check(ctx, unet->dropout >= 0 && unet->dropout < 1, "%s.dropout is %g, but must be from 0 to below 1",
             section, unet->dropout);
}

void tl_prediff_shape_check(tl_ctx *ctx, tl_net_kind kind, const tl_prediff_shape *shape)
{
    within(ctx, "nowcast", "crop", shape->crop, kind == TL_DISCRIMINATOR ? 6 : 1, MOST_CROP);
    if (kind == TL_DISCRIMINATOR) {
        within(ctx, "vae", "discriminator_channels", shape->vae.discriminator_channels, 1, MOST_CHANNELS / 8);
        return;
    }

    check_latents(ctx, shape);
    if (kind == TL_VAE) {
        check_vae(ctx, &shape->vae);
        return;
    }

    within(ctx, "nowcast", "frames", shape->frames, 1, MOST_FRAMES);
    if (kind == TL_DENOISER) {
        within(ctx, "nowcast", "context", shape->context, 1, MOST_FRAMES);
        check_unet(ctx, "denoiser", &shape->denoiser);
    } else {
        check_unet(ctx, "alignment", &shape->alignment);
    }
}
