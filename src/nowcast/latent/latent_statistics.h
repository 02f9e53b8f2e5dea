/* latent_statistics.h: what a nowcaster measures on its training data, before a part learns from the latents.
 * All ranks make these calls, and all get the numbers of rank 0, since others may round otherwise. `samples`
 * has an entry for each domain. */
#pragma once
#include "nowcast/training/samples.h"

/* Each channel has its own mean, and all have one deviation. */
tl_latent_statistics tl_latent_statistics_measure(tl_ctx *ctx, const tl_nowcast_model *model,
                                                  const tl_nowcast_samples *samples);
tl_intensity_change tl_latent_statistics_intensity(tl_ctx *ctx, const tl_nowcast_model *model,
                                                   const tl_nowcast_samples *samples);
