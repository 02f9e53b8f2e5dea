#include "nowcast/latent/latents.h"

#include "base/memory.h"
#include "base/ops.h"
#include "base/random.h"
#include "nowcast/settings.h"

#include <string.h>

enum { MOST_GROUPS = 1 << 26 };

/* What a group of frames is looked up by. It has no padding, so its bytes can be compared. */
typedef struct {
    int64_t event, time, row, column, symmetry;
} group_key;

/* An entry holds the frames of one group. A frame is its latent cells, and then its mean intensity. A cell is
 * the means of its channels, their log-variances, and the share of its pixels that are not masked. */
struct tl_latent_cache {
    const tl_nowcast_model *model;
    const tl_nowcast_domain *domain;
    tl_frame_cache *frames;
    size_t cell_floats, frame_floats;
    size_t used, capacity; /* entries */
    uint32_t *table;       /* [2 capacity]: an entry plus one, or 0; a hash table with linear probing */
    group_key *keys;       /* [capacity] */
    float *entries;        /* [capacity + 1]; the last is for a group that is not kept */
};

static tl_latent_cache empty_cache(const tl_nowcast_model *model, const tl_nowcast_domain *domain)
{
    size_t side = (size_t)tl_latent_side(&model->shape);
    size_t cell_floats = 2 * (size_t)model->shape.vae.latent_channels + 1;
    return (tl_latent_cache){.model = model,
                             .domain = domain,
                             .cell_floats = cell_floats,
                             .frame_floats = side * side * cell_floats + 1};
}

/* Of an entry, its key and its two places in the table. */
static size_t bytes_of_group(const tl_latent_cache *cache)
{
    return TL_LATENT_GROUP * cache->frame_floats * sizeof(float) + sizeof(group_key) + 2 * sizeof(uint32_t);
}

int64_t tl_latent_cache_most_bytes(const tl_nowcast_model *model, const tl_nowcast_domain *domain,
                                   double frames)
{
    /* The groups at the two ends of an event may be short. */
    const tl_radar *radar = domain->radar;
    double phases =
        (double)tl_nowcast_settings(model->recipe)->nowcast.timestep / (double)TL_MAX(radar->step, 1);
    double groups = fmin((double)radar->n_frames / TL_LATENT_GROUP + 2 * phases * (double)radar->n_events,
                         (double)radar->n_frames);
    groups = fmin(groups * (double)tl_clip_variants(model->recipe, domain), frames / TL_LATENT_GROUP);

    tl_latent_cache cache = empty_cache(model, domain);
    return (int64_t)(fmin(groups, MOST_GROUPS) * (double)bytes_of_group(&cache));
}

tl_latent_cache *tl_latent_cache_new(tl_ctx *ctx, const tl_nowcast_model *model,
                                     const tl_nowcast_domain *domain, tl_frame_cache *frames, int64_t bytes)
{
    tl_latent_cache *cache = TL_NEW(ctx, tl_latent_cache, 1);
    *cache = empty_cache(model, domain);
    cache->frames = frames;
    cache->capacity = TL_MAX((size_t)bytes / bytes_of_group(cache), 1);

    size_t entry_bytes = TL_LATENT_GROUP * cache->frame_floats * sizeof(float);
    cache->table = TL_NEW(ctx, uint32_t, 2 * cache->capacity);
    cache->keys = TL_NEW(ctx, group_key, cache->capacity);
    cache->entries = tl_memory_map(ctx, (int64_t)((cache->capacity + 1) * entry_bytes));
    return cache;
}

/* Sets what a frame of an entry has beside the latents. values: [crop, crop] in the data's units. */
static void describe_pixels(const tl_latent_cache *cache, const float *values, float *frame)
{
    size_t crop = (size_t)cache->model->shape.crop, side = (size_t)tl_latent_side(&cache->model->shape);
    size_t factor = crop / side;
    memset(frame, 0, cache->frame_floats * sizeof *frame);
    for (size_t row = 0; row < crop; row++) {
        for (size_t column = 0; column < crop; column++) {
            float *cell = frame + (row / factor * side + column / factor) * cache->cell_floats;
            if (!isnan(values[row * crop + column]))
                cell[cache->cell_floats - 1] += 1.0F / (float)(factor * factor);
        }
    }
    frame[cache->frame_floats - 1] = (float)tl_crop_mean(values, crop * crop);
}

static void encode_group(tl_ctx *ctx, const tl_latent_cache *cache, const tl_clip *clip, int64_t time,
                         float *entry)
{
    const tl_nowcast_model *model = cache->model;
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    int64_t crop = model->shape.crop;
    size_t pixels = (size_t)(crop * crop);

    float *values = TL_NEW(ctx, float, TL_LATENT_GROUP * pixels);
    for (size_t f = 0; f < TL_LATENT_GROUP; f++) {
        tl_clip_read(ctx, cache->frames, clip,
                     time + (int64_t)f * tl_nowcast_settings(model->recipe)->nowcast.timestep,
                     values + f * pixels);
        describe_pixels(cache, values + f * pixels, entry + f * cache->frame_floats);
    }
    tl_crop_to_levels(cache->domain, values, TL_LATENT_GROUP * pixels);

    tl_tensor levels = tl_from_floats(ctx, values, model->on.device, TL_SHAPE(TL_LATENT_GROUP, crop, crop));
    const float *encoded =
        tl_read(ctx, tl_vae_encode(ctx, model->nets[TL_VAE], (tl_pass){.on = model->on}, levels));
    size_t cells = cache->frame_floats / cache->cell_floats, moments = cache->cell_floats - 1;
    for (size_t f = 0; encoded && f < TL_LATENT_GROUP; f++)
        for (size_t cell = 0; cell < cells; cell++)
            memcpy(entry + f * cache->frame_floats + cell * cache->cell_floats,
                   encoded + (f * cells + cell) * moments, moments * sizeof(float));
    tl_scope_close(ctx, scope);
}

/* The entry of the clip's group that starts at this time. It is valid until the next call. */
static const float *group_at(tl_ctx *ctx, tl_latent_cache *cache, const tl_clip *clip, int64_t time)
{
    group_key key = {.event = (int64_t)clip->event->first,
                     .time = time,
                     .row = clip->crop.row,
                     .column = clip->crop.column,
                     .symmetry = clip->crop.symmetry};
    tl_random hash =
        tl_random_stream((uint64_t)time ^ (uint64_t)key.event << 32,
                         (uint64_t)key.row << 32 | (uint64_t)key.column << 3 | (uint64_t)key.symmetry);
    size_t entry_floats = TL_LATENT_GROUP * cache->frame_floats;

    size_t at = tl_random_index(&hash, 2 * cache->capacity);
    while (cache->table[at]) {
        size_t index = cache->table[at] - 1;
        if (memcmp(&cache->keys[index], &key, sizeof key) == 0)
            return cache->entries + index * entry_floats;
        at = (at + 1) % (2 * cache->capacity);
    }

    float *entry = cache->entries + cache->used * entry_floats;
    encode_group(ctx, cache, clip, time, entry);
    if (cache->used < cache->capacity && tl_ok(ctx)) {
        cache->keys[cache->used++] = key;
        cache->table[at] = (uint32_t)cache->used;
    }
    return entry;
}

/* The place of a clip's frame in its group follows from its time alone. */
static size_t place_in_group(const tl_clip *clip, int64_t timestep, size_t frame)
{
    return (size_t)(((uint64_t)(clip->time / timestep) + frame) % TL_LATENT_GROUP);
}

void tl_latents_expect(const tl_latent_cache *cache, const tl_clip *clip)
{
    int64_t timestep = tl_nowcast_settings(cache->model->recipe)->nowcast.timestep;
    int64_t before = (int64_t)place_in_group(clip, timestep, 0);
    int64_t count =
        tl_round_up(before + cache->model->shape.context + cache->model->shape.frames, TL_LATENT_GROUP);
    for (int64_t f = 0; f < count; f++)
        tl_clip_expect(cache->frames, clip, clip->time + (f - before) * timestep);
}

/* cells: [frame, cell, float of a cell]. intensities: [frame]. */
static void copy_clip(tl_ctx *ctx, tl_latent_cache *cache, const tl_clip *clip, size_t length, float *cells,
                      float *intensities)
{
    int64_t timestep = tl_nowcast_settings(cache->model->recipe)->nowcast.timestep;
    size_t floats = cache->frame_floats - 1;
    const float *group = NULL;
    for (size_t f = 0; tl_ok(ctx) && f < length; f++) {
        size_t within = place_in_group(clip, timestep, f);
        if (!group || within == 0)
            group = group_at(ctx, cache, clip, clip->time + ((int64_t)f - (int64_t)within) * timestep);

        const float *frame = group + within * cache->frame_floats;
        memcpy(cells + f * floats, frame, floats * sizeof(float));
        intensities[f] = frame[floats];
    }
}

tl_encoded tl_latents_encode_clips(tl_ctx *ctx, tl_latent_cache *cache, const tl_clip *clips, int count)
{
    const tl_prediff_shape *shape = &cache->model->shape;
    size_t length = (size_t)shape->context + (size_t)shape->frames;
    size_t clip_floats = length * (cache->frame_floats - 1);
    float *cells = TL_NEW(ctx, float, (size_t)count * clip_floats);
    float *intensities = TL_NEW(ctx, float, (size_t)count * length);
    for (size_t i = 0; i < (size_t)count; i++)
        copy_clip(ctx, cache, &clips[i], length, cells + i * clip_floats, intensities + i * length);

    int64_t side = tl_latent_side(shape), channels = shape->vae.latent_channels;
    tl_tensor all = tl_from_floats(ctx, cells, cache->model->on.device,
                                   TL_SHAPE(count, (int64_t)length, side, side, 2 * channels + 1));
    return (tl_encoded){.mean = tl_narrow(ctx, all, 4, 0, channels),
                        .log_variance = tl_narrow(ctx, all, 4, channels, channels),
                        .seen = tl_narrow(ctx, all, 4, 2 * channels, 1),
                        .intensities = intensities};
}
