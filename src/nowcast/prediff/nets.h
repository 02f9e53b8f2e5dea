/* nets.h: the networks of PreDiff (Gao et al., 2023), as formulas that autograd differentiates.
 *
 * Tensors that go in and out are float32, with channels last. No sample's result depends on another sample.
 */
#pragma once
#include "kernels/workspace.h"

enum { TL_MOST_VAE_LEVELS = 6 };

typedef struct {
    int widths[TL_MOST_VAE_LEVELS], levels; /* each level but the last halves the frame */
    int blocks, latent_channels, groups;
    int discriminator_channels;
} tl_vae_shape;

/* Norms have 32 groups, or one for each channel if 32 does not divide the width. A group of one channel
 * cancels the diffusion step, so the network sees that only if `channels` is a multiple of 16, from 32 on. */
typedef struct {
    int channels, depth, heads; /* of the first of two levels; the second has twice the channels */
    const char *pattern;        /* of cuboids, such as "axial" */
    double dropout;
    int groups; /* of a norm, if they divide its channels; else it has one for each. PreDiff has 32 */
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

/* A parameter, with the name and the shape that it has in the released state dictionaries. */
typedef struct {
    const char *name;
    int rank;
    int64_t shape[5];
    float start, deviation; /* the mean and the standard deviation of its initial values */
    tl_tensor tensor;       /* contiguous float32; the owner of the network sets it */
} tl_slot;

typedef enum { TL_VAE, TL_DISCRIMINATOR, TL_DENOISER, TL_ALIGNER } tl_net_kind;

typedef struct {
    tl_net_kind kind;
    const tl_prediff_shape *shape;
    tl_slot *slots;
    size_t n_slots;
    void *layers;
} tl_net;

/* Names and shapes only. Refuses sizes that do not fit together, naming the settings. */
tl_net *tl_net_declare(tl_ctx *ctx, tl_net_kind kind, const tl_prediff_shape *shape);

typedef struct {
    tl_placement on;      /* products and convolutions are in on.products */
    const uint64_t *keys; /* [sample], on the host, on which alone its dropout depends; NULL for no dropout */
} tl_pass;

/* [n, crop, crop] to [n, side, side, 2 latent_channels]: the mean, then the clamped log-variance. */
tl_tensor tl_vae_encode(tl_ctx *ctx, const tl_net *vae, tl_pass pass, tl_tensor frames);
/* [n, side, side, latent_channels] to [n, crop, crop]. */
tl_tensor tl_vae_decode(tl_ctx *ctx, const tl_net *vae, tl_pass pass, tl_tensor latents);
/* The weight of the decoder's last convolution. */
const tl_slot *tl_vae_last_layer(const tl_net *vae);
/* [n, crop, crop] to the logits of patches, [n, patch]. */
tl_tensor tl_discriminate(tl_ctx *ctx, const tl_net *discriminator, tl_pass pass, tl_tensor frames);
/* noisy and the result: [n, frames, side, side, latent_channels]; context likewise. steps: [n] on the host.
 */
tl_tensor tl_denoise(tl_ctx *ctx, const tl_net *denoiser, tl_pass pass, tl_tensor noisy, tl_tensor context,
                     const int *steps);
/* The constraint's value in each frame, [n, frames]. */
tl_tensor tl_align(tl_ctx *ctx, const tl_net *aligner, tl_pass pass, tl_tensor noisy, const int *steps);

/* Standard normal values on the device. Those of index i of the first axis depend on keys[i] and the stream
 * alone. Dropout uses the streams from 2^32 on. */
tl_tensor tl_normal(tl_ctx *ctx, tl_placement on, const uint64_t *keys, uint64_t stream, tl_shape shape);
