/* unet.h: the Earthformer-UNet, and the alignment network, which is its way down followed by a pooling. */
#pragma once
#include "nowcast/prediff/net.h"

/* Sets the parameters and the layers of a net whose shape has been checked. */
void tl_unet_declare(tl_ctx *ctx, tl_net *net);

/* noisy and the result: [n, frames, side, side, latent_channels]. context: the same, with the frames of the
 * context. steps: [n], on the host. */
tl_tensor tl_denoise(tl_ctx *ctx, const tl_net *denoiser, tl_pass pass, tl_tensor noisy, tl_tensor context,
                     const int *steps);
/* The constraint's value in each frame, [n, frames]. */
tl_tensor tl_align(tl_ctx *ctx, const tl_net *aligner, tl_pass pass, tl_tensor noisy, const int *steps);
