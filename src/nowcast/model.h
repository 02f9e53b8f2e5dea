/* model.h: the parts of a nowcaster as one list of parameters, which is trained and saved like any other. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "nowcast/constraint.h"
#include "nowcast/nowcaster.h"
#include "nowcast/prediff/nets.h"

/* A part is a tl_net_kind, and from TL_ALIGNER on there is one for each constraint. */
enum { TL_NOWCAST_PARTS = TL_ALIGNER + TL_CONSTRAINTS };

struct tl_nowcast_model {
    const tl_recipe *recipe;
    tl_prediff_shape shape;
    tl_placement on;
    tl_net *nets[TL_NOWCAST_PARTS];          /* NULL if it has no such part */
    tl_slot log_variances[TL_NOWCAST_PARTS]; /* of the losses of the VAE and the denoiser */
    tl_network network;
    tl_slot **slots; /* [parameter] */
    json_t *state;   /* the checkpoint's field "nowcaster" (docs/formats.md) */
    tl_tensor latent_mean, latent_deviation;
};

/* What its tensors' names start with: "vae", "alignment.intensity". */
const char *tl_part_name(tl_ctx *ctx, int part);
/* Its entry in a state, or NULL. */
json_t *tl_part_state(tl_ctx *ctx, const json_t *state, int part);
bool tl_part_is_usable(tl_ctx *ctx, const json_t *state, int part);
/* A new reference: the entry of a part that has learned this. */
json_t *tl_learned_state(const tl_recipe *recipe, tl_echo echo, json_int_t steps);
/* Fails, with the remedy, unless the part is usable on the nowcaster's data. */
void tl_require_part(tl_ctx *ctx, const tl_nowcaster *nowcaster, int part);
size_t tl_part_size(const tl_net *net);
tl_prediff_shape tl_shape_of_recipe(tl_ctx *ctx, const tl_recipe *recipe);

/* Declares the parts that the base has, which may be NULL, and those that are `trained`; the others are
 * fixed. Refuses settings that would change the shape of the base's. */
tl_nowcast_model *tl_nowcast_model_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_checkpoint *base,
                                       const json_t *settings, const bool *trained, tl_placement on);
/* After tl_network_place: hands the parameters to the networks, whose backward adds to their gradients. */
void tl_nowcast_model_bind(tl_ctx *ctx, tl_nowcast_model *model);
/* Copies what the base has, and starts the rest from the seed. Returns the account. */
json_t *tl_nowcast_model_load(tl_ctx *ctx, tl_nowcast_model *model, const tl_checkpoint *base,
                              const tl_tensor *moments);
/* Brings the state's statistics of latents to the device. */
void tl_nowcast_model_scale(tl_ctx *ctx, tl_nowcast_model *model);
/* Between the VAE's latents and those of the diffusion. */
tl_tensor tl_normalise_latents(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents);
tl_tensor tl_restore_latents(tl_ctx *ctx, const tl_nowcast_model *model, tl_tensor latents);
