/* members.h: the members of PreDiff, by diffusion in its latents. The functions are those of
 * nowcast/sampler.h. */
#pragma once
#include "nowcast/nowcaster.h"
#include "nowcast/sampling.h"

tl_anticipation tl_latent_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context);
void tl_latent_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                       const float *context, int first, int count, tl_member_sink *sink, void *payload);
