/* latent_statistics.h: what a nowcaster measures on its training data, before a part learns from the latents.
 */
#pragma once
#include "nowcast/losses.h"

/* New references. {"mean", "deviation"} of each channel; and {"ratio", "spread"}: the mean intensity to come,
 * and its standard deviation, over that of the last frame of the context. */
json_t *tl_latent_statistics_measure(tl_ctx *ctx, const tl_nowcast_model *model, const tl_stock *stocks);
json_t *tl_latent_statistics_intensity(tl_ctx *ctx, const tl_nowcast_model *model, const tl_stock *stocks);
