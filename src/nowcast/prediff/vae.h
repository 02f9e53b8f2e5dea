/* vae.h: the autoencoder of single frames. */
#pragma once
#include "nowcast/prediff/net.h"

/* Sets the parameters and the layers of a net whose shape has been checked. */
void tl_vae_declare(tl_ctx *ctx, tl_net *net);

/* [n, crop, crop] to [n, side, side, 2 latent_channels]: the mean, then the clamped log-variance. */
tl_tensor tl_vae_encode(tl_ctx *ctx, const tl_net *vae, tl_pass pass, tl_tensor frames);
/* [n, side, side, latent_channels] to [n, crop, crop]. */
tl_tensor tl_vae_decode(tl_ctx *ctx, const tl_net *vae, tl_pass pass, tl_tensor latents);
/* The weight of the decoder's last convolution. */
const tl_net_parameter *tl_vae_last_layer(const tl_net *vae);
