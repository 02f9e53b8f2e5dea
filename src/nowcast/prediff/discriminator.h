/* discriminator.h: a PatchGAN (Isola et al., 2017). Each norm takes one whole sample, where the original
 * takes the batch. */
#pragma once
#include "nowcast/prediff/net.h"

/* Sets the parameters and the layers of a net whose shape has been checked. */
void tl_discriminator_declare(tl_ctx *ctx, tl_net *net);

/* [n, crop, crop] to the logits of patches, [n, patch]. */
tl_tensor tl_discriminate(tl_ctx *ctx, const tl_net *discriminator, tl_pass pass, tl_tensor frames);
