/* latents.h: clips as the frozen VAE encodes them, kept on the host so that each is encoded once.
 *
 * A result never depends on what is kept. */
#pragma once
#include "nowcast/clips.h"
#include "nowcast/model.h"

typedef struct tl_latent_cache tl_latent_cache;

/* Once `bytes` are full, other clips are encoded each time. */
tl_latent_cache *tl_latent_cache_new(tl_ctx *ctx, const tl_nowcast_model *model,
                                     const tl_nowcast_domain *domain, tl_frame_cache *frames, int64_t bytes);

/* The frames of a clip are those of its context and those that follow it. */
typedef struct {
    tl_tensor mean, log_variance; /* [clip, frame, side, side, channel] */
    tl_tensor seen;               /* [clip, frame, side, side, 1]: the share of pixels that are not masked */
    const float *intensities;     /* [clip, frame]: the crop's mean, with 0 for what is masked */
} tl_encoded;

tl_encoded tl_latents_encode_clips(tl_ctx *ctx, tl_latent_cache *cache, const tl_clip *clips, int count);
