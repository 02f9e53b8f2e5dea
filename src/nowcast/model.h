/* model.h: the parts of a nowcaster as one list of parameters, which is trained and saved like any other. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "nowcast/parts.h"
#include "nowcast/prediff/nets.h"

typedef struct {
    const tl_recipe *recipe;
    tl_prediff_shape shape;
    tl_placement on;
    tl_parts parts;
    tl_net *nets[TL_NOWCAST_PARTS];                   /* NULL for a part that is not present */
    tl_net_parameter log_variances[TL_NOWCAST_PARTS]; /* of the losses of the VAE and the denoiser */

    /* The list holds each parameter as the matrix of its first axis by all others. The formulas of the nets
     * read the same memory through views, which have all the axes. */
    tl_network network;
    tl_net_parameter **views; /* [parameter] */

    tl_tensor latent_mean, latent_deviation; /* [channel]; undefined unless latents are normalised */
} tl_nowcast_model;

/* Whether it is the evolution network, and not PreDiff. */
static inline bool tl_nowcast_model_evolves(const tl_nowcast_model *model)
{
    return model->nets[TL_EVOLUTION] != NULL;
}

tl_prediff_shape tl_nowcast_model_shape(tl_ctx *ctx, const tl_recipe *recipe);

/* Declares the parts that the base has, and those that are `trained`, which has an entry for each part. All
 * others are fixed. Refuses settings that would change the shape of the base's parts. The base may be NULL.
 */
tl_nowcast_model *tl_nowcast_model_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_checkpoint *base,
                                       const json_t *settings, const bool *trained, tl_placement on);
/* After tl_network_place: hands the parameters to the nets, whose backward pass adds to their gradients. */
void tl_nowcast_model_bind(tl_ctx *ctx, tl_nowcast_model *model);
/* Copies what the base has, and starts the rest from the seed. Returns the transfer report. */
json_t *tl_nowcast_model_load(tl_ctx *ctx, const tl_nowcast_model *model, const tl_checkpoint *base,
                              const tl_tensor *moments);
/* Brings the statistics of the latents to the device, if the recipe normalises them. */
void tl_nowcast_model_place_statistics(tl_ctx *ctx, tl_nowcast_model *model);

/* From the VAE's latents to those of the diffusion, and back. */
tl_tensor tl_nowcast_model_normalise(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents);
tl_tensor tl_nowcast_model_denormalise(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents);
