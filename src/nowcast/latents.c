#include "nowcast/latents.h"

#include "base/memory.h"
#include "base/ops.h"
#include "base/random.h"

#include <string.h>

/* Frames are always encoded in the same groups, since libtorch rounds by the size of a batch. */
enum { GROUP = 4 };

typedef struct {
    int64_t event, time, row, column, symmetry;
} label;

/* An entry has, for each frame of a group, its cells and then its intensity. */
struct tl_latent_cache {
    const tl_nowcast_model *model;
    const tl_nowcast_domain *coverage;
    tl_reel *reel;
    size_t frame_floats, used, capacity;
    uint32_t *table; /* [2 capacity]: an entry plus one */
    label *labels;
    float *entries; /* [capacity + 1]; the last is for what is not kept */
};

tl_latent_cache *tl_latent_cache_new(tl_ctx *ctx, const tl_nowcast_model *model,
                                     const tl_nowcast_domain *coverage, tl_reel *reel, int64_t bytes)
{
    size_t side = (size_t)tl_latent_side(&model->shape),
           floats = side * side * (2 * (size_t)model->shape.vae.latent_channels + 1) + 1,
           entry = GROUP * floats * sizeof(float),
           most = TL_MIN(coverage->radar->n_frames * (size_t)tl_clip_variants(reel), (size_t)1 << 26),
           capacity = TL_MIN(TL_MAX((size_t)bytes / (entry + sizeof(label)), 1), most);
    tl_latent_cache *cache = TL_NEW(ctx, tl_latent_cache, 1);
    *cache = (tl_latent_cache){model,
                               coverage,
                               reel,
                               floats,
                               0,
                               capacity,
                               TL_NEW(ctx, uint32_t, 2 * capacity),
                               TL_NEW(ctx, label, capacity),
                               tl_map(ctx, (int64_t)((capacity + 1) * entry))};
    return cache;
}

static void encode_group(tl_ctx *ctx, const tl_latent_cache *cache, const tl_clip *clip, int64_t time,
                         float *entry)
{
    const tl_nowcast_model *model = cache->model;
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    size_t crop = (size_t)model->shape.crop, side = (size_t)tl_latent_side(&model->shape),
           factor = crop / side, moments = 2 * (size_t)model->shape.vae.latent_channels;
    float *frames = TL_NEW(ctx, float, GROUP * crop * crop);
    memset(entry, 0, GROUP * cache->frame_floats * sizeof(float));
    for (size_t f = 0; f < GROUP; f++) {
        float *frame = frames + f * crop * crop, *own = entry + f * cache->frame_floats;
        tl_clip_read(ctx, cache->reel, clip, time + (int64_t)f * model->recipe->nowcast.timestep, frame);
        double sum = 0;
        for (size_t row = 0; row < crop; row++) {
            for (size_t column = 0; column < crop; column++, frame++) {
                if (!isnan(*frame)) {
                    sum += *frame;
                    own[(row / factor * side + column / factor) * (moments + 1) + moments] +=
                        1.0F / (float)(factor * factor);
                }
                *frame = tl_level_of(cache->coverage->radar->echo, *frame);
            }
        }
        own[cache->frame_floats - 1] = (float)(sum / (double)(crop * crop));
    }
    const float *encoded =
        tl_read(ctx, tl_vae_encode(ctx, model->nets[TL_VAE], (tl_pass){model->on, NULL},
                                   tl_from_floats(ctx, frames, model->on.device,
                                                  TL_SHAPE(GROUP, (int64_t)crop, (int64_t)crop))));
    for (size_t cell = 0; encoded && cell < GROUP * side * side; cell++)
        memcpy(entry + cell / (side * side) * cache->frame_floats + cell % (side * side) * (moments + 1),
               encoded + cell * moments, moments * sizeof(float));
    tl_scope_close(ctx, scope);
}

static const float *group_at(tl_ctx *ctx, tl_latent_cache *cache, const tl_clip *clip, int64_t time)
{
    label wanted = {(int64_t)clip->event->first, time, clip->row, clip->column, clip->symmetry};
    tl_random hash =
        tl_random_stream((uint64_t)time ^ (uint64_t)wanted.event << 32,
                         (uint64_t)clip->row << 32 | (uint64_t)clip->column << 3 | (uint64_t)clip->symmetry);
    size_t at = tl_random_index(&hash, 2 * cache->capacity), floats = GROUP * cache->frame_floats;
    for (; cache->table[at]; at = (at + 1) % (2 * cache->capacity))
        if (memcmp(&cache->labels[cache->table[at] - 1], &wanted, sizeof wanted) == 0)
            return cache->entries + (cache->table[at] - 1) * floats;
    float *entry = cache->entries + cache->used * floats;
    encode_group(ctx, cache, clip, time, entry);
    if (cache->used < cache->capacity && tl_ok(ctx)) {
        cache->labels[cache->used++] = wanted;
        cache->table[at] = (uint32_t)cache->used;
    }
    return entry;
}

tl_encoded tl_encode_clips(tl_ctx *ctx, tl_latent_cache *cache, const tl_clip *clips, int count)
{
    const tl_prediff_shape *shape = &cache->model->shape;
    int64_t step = cache->model->recipe->nowcast.timestep, side = tl_latent_side(shape),
            channels = shape->vae.latent_channels;
    size_t length = (size_t)shape->context + (size_t)shape->frames, cells = cache->frame_floats - 1;
    float *values = TL_NEW(ctx, float, (size_t)count * length * cells),
          *intensities = TL_NEW(ctx, float, (size_t)count * length);
    const float *group = NULL;
    for (size_t i = 0; tl_ok(ctx) && i < (size_t)count * length; i++) {
        const tl_clip *clip = &clips[i / length];
        int64_t within = (int64_t)(((uint64_t)(clip->time / step) + i % length) % GROUP);
        if (!group || within == 0 || i % length == 0)
            group = group_at(ctx, cache, clip, clip->time + ((int64_t)(i % length) - within) * step);
        const float *frame = group + (size_t)within * cache->frame_floats;
        memcpy(values + i * cells, frame, cells * sizeof(float));
        intensities[i] = frame[cells];
    }
    tl_tensor all = tl_from_floats(ctx, values, cache->model->on.device,
                                   TL_SHAPE(count, (int64_t)length, side, side, 2 * channels + 1));
    return (tl_encoded){tl_narrow(ctx, all, 4, 0, channels), tl_narrow(ctx, all, 4, channels, channels),
                        tl_narrow(ctx, all, 4, 2 * channels, 1), intensities};
}
