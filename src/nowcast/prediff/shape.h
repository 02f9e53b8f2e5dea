/* shape.h: the kinds of network in PreDiff, and their sizes. */
#pragma once
#include "base/ctx.h"

typedef enum { TL_VAE, TL_DISCRIMINATOR, TL_DENOISER, TL_ALIGNER } tl_net_kind;

/* The most cells that may attend to each other. Memory grows with the square of their number. */
enum { TL_MOST_CELLS = 128 * 128 };
enum { TL_MOST_VAE_LEVELS = 6 };

typedef struct {
    int widths[TL_MOST_VAE_LEVELS], levels; /* each level but the last halves the frame */
    int blocks, latent_channels, groups;
    int discriminator_channels;
} tl_vae_shape;

/* A norm whose groups are single channels cancels the embedding of the diffusion step. With PreDiff's 32
 * groups, the network sees the step only if `channels` is a multiple of 16, from 32 on. */
typedef struct {
    int channels, depth, heads; /* of the first of two levels; the second has twice the channels */
    const char *pattern;        /* of cuboids, such as "axial" */
    double dropout;
    int groups; /* of a norm, if they divide its channels; else each channel is a group */
} tl_unet_shape;

typedef struct {
    int context, frames, crop; /* frames that go in and come out, and the pixels of their side */
    tl_vae_shape vae;
    tl_unet_shape denoiser, alignment;
} tl_prediff_shape;

static inline int tl_latent_side(const tl_prediff_shape *shape)
{
    return shape->crop >> (shape->vae.levels - 1);
}

/* Refuses sizes that do not fit together in a network of this kind, and names their settings. */
void tl_prediff_shape_check(tl_ctx *ctx, tl_net_kind kind, const tl_prediff_shape *shape);
