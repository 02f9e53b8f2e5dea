/* diffusion.h: the noise schedule, and steps back along it. */
#pragma once
#include "nowcast/latent/tiles.h"
#include "nowcast/prediff/nets.h"

/* The steps of the schedule, and the strides in which a sampler passes through them by default. */
enum { TL_DIFFUSION_STEPS = 1000, TL_DEFAULT_STRIDES = 25 };

/* The share of the signal in the variance at step t, from 0 to TL_DIFFUSION_STEPS - 1. It is 1 at -1. */
double tl_diffusion_signal_share(int t);

/* The part of the standard normal noise of a stride, from one step to another, that step t within it adds.
 * The squares of the parts add up to 1. */
double tl_diffusion_part_of_noise(int from, int to, int t);

/* Latents are [member, frame, row, column, channel]. */
typedef struct {
    const tl_net *denoiser;
    tl_pass pass;
    bool velocity;     /* the denoiser predicts that, and not the noise */
    tl_tensor context; /* [tile, frame, side, side, channel] */
    int at_once;       /* tiles that pass through a network together; 0 for one */

    /* These describe a composite. They are NULL and undefined if the latents are one tile without a mask. */
    const tl_nowcast_tiles *tiling;
    tl_tensor offsets; /* [tile, side, side, channel]: a tile's own latents less those that tiles share */
    tl_tensor seen;    /* [row, column, 1]: 1, or 0 where all pixels of the cell are masked */
    tl_tensor unseen;  /* [1, row, column, channel]: the latents that such cells keep, and 0 elsewhere */

    const tl_net *aligner; /* or NULL */
    bool each_frame;       /* every frame is to meet the target, and not only their mean */
    double target, strength;
    double *corrections; /* [member], added to the target of a mean; or NULL */
} tl_diffusion;

/* What a strided step keeps, so that the next one is of second order. */
typedef struct {
    tl_tensor clean; /* of the latents' shape */
    double length;   /* in the logarithm of signal over noise; 0 before the first */
} tl_stride_memory;

/* The denoiser's estimate of the latents without the noise of step t. */
tl_tensor tl_diffusion_estimate_clean(tl_ctx *ctx, const tl_diffusion *diffusion, tl_tensor latents, int t);
/* From step `from` to a lower one, which may be -1. Without `memory`, and by one step, it is PreDiff's
 * ancestral step. `noise` is standard normal. Each member is guided on its own. */
tl_tensor tl_diffusion_step(tl_ctx *ctx, const tl_diffusion *diffusion, tl_tensor latents, int from, int to,
                            tl_tensor noise, tl_stride_memory *memory);
/* One member's latents on a tile, with the tile's offset, at a step with this share of signal. */
tl_tensor tl_diffusion_latents_of_tile(tl_ctx *ctx, const tl_diffusion *diffusion, tl_tensor latents,
                                       int tile, double share);
