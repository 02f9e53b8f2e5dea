/* losses.h: what the three parts of a nowcaster learn from. Each is summed over the clips. */
#pragma once
#include "nowcast/training/samples.h"

/* Clips of one domain that pass through a network together. */
typedef struct {
    const tl_nowcast_model *model;
    const tl_nowcast_samples *samples;
    const tl_clip *clips;
    int count;
    bool training; /* with dropout */
} tl_clip_batch;

typedef struct {
    tl_tensor objective; /* to be differentiated */
    tl_tensor error;     /* the mean error within it, which people read */
    /* Only the VAE has these, and it has the last two only with its discriminator. */
    tl_tensor divergence, generator, discriminator;
    tl_tensor trivial; /* the error of answering zero; undefined in training */
} tl_losses;

/* A weight of NaN leaves the discriminator out. */
tl_losses tl_losses_of_vae(tl_ctx *ctx, tl_clip_batch batch, double adversarial_weight);
/* Adds the gradients, at the decoder's last layer, of the reconstruction's loss and of the generator's.
 * sums: [2, that layer's size]. */
void tl_losses_add_last_gradients(tl_ctx *ctx, tl_clip_batch batch, double *sums);
/* The weight of the generator's loss, from those sums over a whole batch. */
double tl_losses_adversarial_weight(const tl_nowcast_model *model, const double *sums, size_t size,
                                    int batch);

tl_losses tl_losses_of_denoiser(tl_ctx *ctx, tl_clip_batch batch);
tl_losses tl_losses_of_aligner(tl_ctx *ctx, tl_clip_batch batch, int constraint);
