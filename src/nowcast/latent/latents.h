/* latents.h: clips as the frozen VAE encodes them, kept on the host so that each is encoded once.
 *
 * A result never depends on what is kept. */
#pragma once
#include "nowcast/model.h"
#include "nowcast/training/clips.h"

/* Frames are always encoded in the same groups of so many, since libtorch rounds by the size of a batch. */
enum { TL_LATENT_GROUP = 4 };

typedef struct tl_latent_cache tl_latent_cache;

/* The bytes that would keep all that is encoded, if at most so many frames of clips are asked for. */
int64_t tl_latent_cache_most_bytes(const tl_nowcast_model *model, const tl_nowcast_domain *domain,
                                   double frames);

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
/* Has the frames read ahead that encoding the clip would read. */
void tl_latents_expect(const tl_latent_cache *cache, const tl_clip *clip);
