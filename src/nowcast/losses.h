/* losses.h: what the three parts of a nowcaster learn from. Each is summed over the clips. */
#pragma once
#include "nowcast/latents.h"

/* One network's data. */
typedef struct {
    const tl_nowcast_domain *coverage;
    tl_frame_ledger *ledger;
    tl_reel *reel;
    tl_latent_cache *cache; /* NULL while the VAE is trained */
    tl_windows trained_on, held_out;
} tl_stock;

typedef struct {
    const tl_nowcast_model *model;
    const tl_stock *stock;
    const tl_clip *clips;
    int count;
    bool training; /* with dropout */
} tl_lesson;

typedef struct {
    tl_tensor objective; /* to be differentiated */
    tl_tensor error;     /* the mean error within it, which people read */
    /* Of the VAE, and the last two only with its discriminator. */
    tl_tensor divergence, generator, discriminator;
    tl_tensor trivial; /* the error of answering zero; undefined in training */
} tl_losses;

/* A weight of NaN leaves the discriminator out. */
tl_losses tl_vae_losses(tl_ctx *ctx, tl_lesson lesson, double adversarial_weight);
/* Adds the gradients, at the decoder's last layer, of the reconstruction's loss and of the generator's.
 * sums: [2, that layer's size]. */
void tl_add_last_gradients(tl_ctx *ctx, tl_lesson lesson, double *sums);
/* From those sums over a whole batch. */
double tl_adversarial_weight(const tl_nowcast_model *model, const double *sums, size_t size, int batch);

tl_losses tl_denoiser_losses(tl_ctx *ctx, tl_lesson lesson);
tl_losses tl_aligner_losses(tl_ctx *ctx, tl_lesson lesson, int constraint);
