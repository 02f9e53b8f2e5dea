#include "nowcast/products/footprint.h"

#include "base/memory.h"
#include "job/memory_limit.h"
#include "nowcast/radar/files.h"

/* These bytes are fitted to measured peaks, with some to spare. The products are the sums and the pictures.
 */
enum { ALLOWANCE = 72 << 20, OF_RADAR_PIXEL = 20, PRODUCTS_OF_LEAD = 48 };
enum { EVOLUTION_OF_PIXEL = 280, EVOLUTION_OF_LEAD = 52 };
/* PreDiff has so many fields of latents, and tensors in a pass of the denoiser and of the VAE. */
enum { LATENT_FIELDS = 10, DENOISER_TENSORS = 30, VAE_TENSORS = 8, USUAL_TILE_FLOATS = 1 << 19 };

static int64_t prediff_bytes(const tl_nowcaster *nowcaster)
{
    const tl_prediff_shape *shape = &nowcaster->model->shape;
    int64_t side = tl_latent_side(shape), crop = shape->crop, length = shape->context + shape->frames;
    int64_t cells = (int64_t)tl_nowcaster_pixels(nowcaster) * side * side / (crop * crop);
    int64_t tile_floats = side * side * length * shape->denoiser.channels;
    int64_t tiles = nowcaster->recipe->train.tile > 0 ? nowcaster->recipe->train.tile
                                                      : TL_MAX(USUAL_TILE_FLOATS / tile_floats, 1);

    return 4 * (LATENT_FIELDS * cells * length * shape->vae.latent_channels +
                DENOISER_TENSORS * tiles * tile_floats +
                VAE_TENSORS * crop * crop * TL_MAX(shape->context, shape->frames) * shape->vae.widths[0]);
}

static int64_t model_bytes(const tl_nowcaster *nowcaster)
{
    if (nowcaster->model->on.device != TS_CPU)
        return 0;
    if (!tl_nowcast_model_evolves(nowcaster->model))
        return prediff_bytes(nowcaster);
    return (int64_t)tl_nowcaster_pixels(nowcaster) *
           (EVOLUTION_OF_PIXEL + EVOLUTION_OF_LEAD * nowcaster->frames);
}

void tl_footprint_require(tl_ctx *ctx, const tl_nowcaster *nowcaster, int held_members)
{
    const tl_radar *radar = nowcaster->domain.radar;
    int64_t of_pixel = 4LL * nowcaster->context + (PRODUCTS_OF_LEAD + 4LL * held_members) * nowcaster->frames;
    /* A single nowcast has read its context by now, but a verification goes on reading. */
    int64_t kept_chunks = held_members > 0 ? tl_radar_files_most_kept(radar->files) : 0;
    tl_return_freed_memory();
    int64_t bytes = tl_resident_bytes() + ALLOWANCE + (int64_t)OF_RADAR_PIXEL * radar->rows * radar->columns +
                    kept_chunks + of_pixel * (int64_t)tl_nowcaster_pixels(nowcaster) + model_bytes(nowcaster);

    /* Beside a GPU, train.memory_limit is that of the card. */
    tl_memory_limit limit = {.bytes = tl_available_bytes(ctx, ""), .origin = "what the host has free"};
    if (nowcaster->model->on.device == TS_CPU)
        limit = tl_memory_limit_of(ctx, nowcaster->recipe, nowcaster->model->on, false);
    tl_check(ctx, bytes <= limit.bytes,
             "a nowcast of %d by %d pixels needs about %s of memory, but %s is %s; give %sa smaller "
             "composite, or more memory",
             nowcaster->domain.rows, nowcaster->domain.columns, tl_bytes_label(bytes).text, limit.origin,
             tl_bytes_label(limit.bytes).text, held_members > 1 ? "fewer --members, " : "");
}
