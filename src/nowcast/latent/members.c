/* All tiles share one field of latents, and their estimates are blended at every step. The VAE's norms see a
 * whole tile, so it encodes the same pixels differently in each. What tiles share is therefore the change
 * from their own last frame. */
#include "nowcast/latent/members.h"

#include "base/memory.h"
#include "base/ops.h"
#include "nowcast/crop.h"
#include "nowcast/latent/diffusion.h"
#include "nowcast/settings.h"

#include <string.h>

typedef struct {
    const tl_nowcaster *nowcaster;
    const tl_sampling *sampling;
    const float *last;              /* the last frame of the context */
    tl_nowcast_tiles cells, pixels; /* the same tiles, in latent cells and in pixels */
    tl_diffusion diffusion;
    double to_aligner; /* the factor from the target's units to those of the alignment network */
} sampler;

static const float *last_frame(const tl_nowcaster *nowcaster, const float *context)
{
    return context + (size_t)(nowcaster->context - 1) * tl_nowcaster_pixels(nowcaster);
}

tl_anticipation tl_latent_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context)
{
    tl_nowcaster_require_part(ctx, nowcaster, TL_ALIGNER + TL_INTENSITY);
    tl_intensity_change change = nowcaster->model->parts.anticipation;
    tl_check(ctx, change.measured,
             "%s has not learned how the intensity changes; give the intensity itself, or tl-warmstart it "
             "with nowcast.part=alignment",
             nowcaster->path);

    double now = tl_sampling_mean_intensity(last_frame(nowcaster, context), tl_nowcaster_pixels(nowcaster));
    return (tl_anticipation){.mean = now * change.ratio, .deviation = now * change.spread};
}

/* Covers the latent cells that have a pixel which is not masked. */
static void lay_tiles(tl_ctx *ctx, sampler *s)
{
    const tl_nowcast_model *model = s->nowcaster->model;
    const tl_nowcast_domain *domain = &s->nowcaster->domain;
    int side = tl_latent_side(&model->shape), factor = model->shape.crop / side;
    int rows = TL_MAX((int)tl_divide_up(domain->rows, factor), side);
    int columns = TL_MAX((int)tl_divide_up(domain->columns, factor), side);

    bool *wanted = TL_NEW(ctx, bool, (size_t)rows * (size_t)columns);
    float *seen = TL_NEW(ctx, float, (size_t)rows * (size_t)columns);
    for (size_t i = 0; i < tl_nowcaster_pixels(s->nowcaster); i++) {
        int row = (int)(i / (size_t)domain->columns), column = (int)(i % (size_t)domain->columns);
        int cell = row / factor * columns + column / factor;
        wanted[cell] |= !isnan(s->last[i]);
        seen[cell] = wanted[cell];
    }

    s->cells = tl_nowcast_tiles_new(ctx, rows, columns, side, wanted, model->on.device);
    tl_check(ctx, s->cells.count > 0,
             "the last frame of the context is masked everywhere; choose another date");
    s->pixels = tl_nowcast_tiles_finer(ctx, &s->cells, factor);
    s->diffusion.seen = tl_from_floats(ctx, seen, model->on.device, TL_SHAPE(rows, columns, 1));
}

/* out: [crop, crop], NaN where it is masked. */
static void cut_tile(const sampler *s, const float *frame, int tile, float *out)
{
    tl_corner corner = s->pixels.corners[tile];
    tl_crop crop = {.row = corner.row, .column = corner.column, .side = s->pixels.side};
    tl_crop_cut(&s->nowcaster->domain, frame, crop, out);
}

/* The normalised mean of the latents of the tile's context, as [frame, side, side, channel]. */
static tl_tensor encode_tile(tl_ctx *ctx, const sampler *s, const float *context, int tile)
{
    const tl_nowcast_model *model = s->nowcaster->model;
    tl_scope scope = tl_scope_open(ctx);
    int64_t crop = model->shape.crop;
    size_t frames = (size_t)model->shape.context, size = (size_t)(crop * crop);

    float *values = TL_NEW(ctx, float, frames * size);
    for (size_t f = 0; f < frames; f++)
        cut_tile(s, context + f * tl_nowcaster_pixels(s->nowcaster), tile, values + f * size);
    tl_crop_to_levels(&s->nowcaster->domain, values, frames * size);

    tl_tensor levels = tl_from_floats(ctx, values, model->on.device, TL_SHAPE((int64_t)frames, crop, crop));
    tl_tensor moments = tl_vae_encode(ctx, model->nets[TL_VAE], s->diffusion.pass, levels);
    tl_tensor mean = tl_narrow(ctx, moments, 3, 0, model->shape.vae.latent_channels);
    return tl_scope_return(ctx, scope, tl_nowcast_model_normalise(ctx, model, mean));
}

/* The tiles' latents of the last frame are blended into one field, and each tile keeps its offset from that.
 */
static void encode_context(tl_ctx *ctx, sampler *s, const float *context)
{
    const tl_nowcast_model *model = s->nowcaster->model;
    size_t count = (size_t)s->cells.count;
    tl_tensor *tiles = TL_NEW(ctx, tl_tensor, count), *lasts = TL_NEW(ctx, tl_tensor, count);
    tl_tensor shared =
        tl_zeros(ctx, model->on.device,
                 TL_SHAPE(1, s->cells.rows, s->cells.columns, model->shape.vae.latent_channels));
    for (int tile = 0; tile < s->cells.count; tile++) {
        tiles[tile] = encode_tile(ctx, s, context, tile);
        lasts[tile] = tl_narrow(ctx, tiles[tile], 0, model->shape.context - 1, 1);
        tl_nowcast_tiles_blend(ctx, &s->cells, shared, tile, lasts[tile]);
    }

    for (int tile = 0; tile < s->cells.count; tile++)
        lasts[tile] = tl_sub(ctx, lasts[tile], tl_nowcast_tiles_cut(ctx, &s->cells, shared, tile));
    s->diffusion.context = tl_stacked(ctx, tiles, count);
    s->diffusion.offsets = tl_cat(ctx, 0, lasts, count);
    s->diffusion.unseen = tl_sub(ctx, shared, tl_mul(ctx, shared, s->diffusion.seen));
}

/* The mean of the tiles' means over that of the unmasked pixels. Tiles overlap unevenly, so it depends on
 * where the echoes are: they are taken to stay where they last were, above a faint background. */
static double share_of_tiles(tl_ctx *ctx, const sampler *s, double background)
{
    size_t size = (size_t)s->pixels.side * (size_t)s->pixels.side;
    float *values = TL_NEW(ctx, float, size);
    double sum = 0;
    for (int tile = 0; tile < s->pixels.count; tile++) {
        cut_tile(s, s->last, tile, values);
        for (size_t i = 0; i < size; i++)
            sum += isnan(values[i]) ? 0 : values[i] + background;
    }
    return sum / (double)size / s->pixels.count /
           (tl_sampling_mean_intensity(s->last, tl_nowcaster_pixels(s->nowcaster)) + background);
}

/* Sets up the guidance towards the target. */
static void aim(tl_ctx *ctx, sampler *s)
{
    const tl_nowcaster *n = s->nowcaster;
    int index = tl_constraint_named(s->sampling->constraint);
    if (!tl_require(ctx, index >= 0, "there is no constraint on the %s", s->sampling->constraint))
        return;
    const tl_constraint *constraint = &tl_constraints[index];
    tl_nowcaster_require_part(ctx, n, TL_ALIGNER + index);
    tl_check(ctx, constraint->of_area || s->cells.count == 1,
             "the %s is that of a whole frame, and these are larger than nowcast.crop", constraint->name);

    double unit = constraint->units[n->domain.radar->echo];
    s->diffusion.aligner = n->model->nets[TL_ALIGNER + index];
    s->diffusion.each_frame = constraint->each_frame;
    s->to_aligner = (constraint->of_area ? share_of_tiles(ctx, s, 1e-3 * unit) : 1) / unit;
    s->diffusion.target = s->sampling->target * s->to_aligner;
    s->diffusion.strength = s->sampling->strength;
    if (constraint->of_area)
        s->diffusion.corrections = TL_NEW(ctx, double, (size_t)s->diffusion.at_once);
}

/* From one member's latents to its frames, [frame, row, column] in the data's units. */
static const float *decode(tl_ctx *ctx, const sampler *s, tl_tensor latents)
{
    const tl_nowcast_model *model = s->nowcaster->model;
    const tl_nowcast_domain *domain = &s->nowcaster->domain;
    tl_tensor field =
        tl_zeros(ctx, model->on.device, TL_SHAPE(model->shape.frames, s->pixels.rows, s->pixels.columns, 1));
    for (int tile = 0; tile < s->cells.count; tile++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor own = tl_nowcast_model_denormalise(
            ctx, model, tl_diffusion_latents_of_tile(ctx, &s->diffusion, latents, tile, 1));
        tl_tensor decoded = tl_vae_decode(ctx, model->nets[TL_VAE], s->diffusion.pass, own);
        tl_nowcast_tiles_blend(ctx, &s->pixels, field, tile, TL_OP("unsqueeze", TL_T(decoded), TL_I(3)));
        tl_scope_close(ctx, scope);
    }

    const float *levels =
        tl_read(ctx, tl_narrow(ctx, tl_narrow(ctx, field, 1, 0, domain->rows), 2, 0, domain->columns));
    size_t pixels = tl_nowcaster_pixels(s->nowcaster);
    float *values = TL_NEW(ctx, float, (size_t)model->shape.frames * pixels);
    bool finite = true;
    for (size_t i = 0; levels && i < (size_t)model->shape.frames * pixels; i++) {
        finite &= isfinite(levels[i]) != 0;
        values[i] = isnan(s->last[i % pixels]) ? NAN : tl_value_of(domain->radar->echo, levels[i]);
    }
    tl_check(ctx, finite, "a member is not finite; %s",
             s->diffusion.aligner ? "lower the strength of the alignment" : "train the denoiser for longer");
    return values;
}

/* The aligner errs on weather unlike its training's, and does not know what the decoder loses. So the members
 * are decoded as they stand, and what they lack is added to their targets. */
static void correct_targets(tl_ctx *ctx, const sampler *s, tl_tensor latents, int t)
{
    tl_tensor clean = tl_diffusion_estimate_clean(ctx, &s->diffusion, latents, t);
    for (int64_t member = 0; member < tl_size(ctx, clean, 0); member++) {
        tl_scope scope = tl_scope_open(ctx);
        double reached =
            tl_sampling_mean_intensity(decode(ctx, s, tl_select(ctx, clean, member)),
                                       (size_t)s->nowcaster->frames * tl_nowcaster_pixels(s->nowcaster));
        s->diffusion.corrections[member] += (s->sampling->target - reached) * s->to_aligner;
        tl_scope_close(ctx, scope);
    }
}

/* Targets are corrected at steps 200 and 80, where the members have their shape and can still be moved. */
static bool passes_a_correction(int from, int to)
{
    return to >= 0 && ((from >= 200 && to < 200) || (from >= 80 && to < 80));
}

enum { STRIDE = TL_DIFFUSION_STEPS / TL_DEFAULT_STRIDES };
/* The random streams of noise. A stride's stream is the number of its first step, and these follow those. */
enum { START_STREAM = TL_DIFFUSION_STEPS, ANCESTRAL_STREAMS };

/* The ancestral steps within one default stride. Their noise is a Brownian bridge: independent and standard
 * normal, and yet it adds up to that stride's. So a seed gives much the same members with either sampler. */
static void take_ancestral_steps(tl_ctx *ctx, const sampler *s, tl_tensor latents, const uint64_t *keys,
                                 tl_shape shape, int from)
{
    tl_placement on = s->diffusion.pass.on;
    int to = from - STRIDE;

    /* This is what the free noise of the steps lacks of the stride's. */
    tl_tensor lack = tl_keyed_normal(ctx, on, keys, (uint64_t)from, shape);
    for (int t = from; to >= 0 && t > to; t--) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor free_noise = tl_keyed_normal(ctx, on, keys, ANCESTRAL_STREAMS + (uint64_t)t, shape);
        TL_OP("sub_.Tensor", TL_T(lack), TL_T(free_noise), TL_R(tl_diffusion_part_of_noise(from, to, t)));
        tl_scope_close(ctx, scope);
    }

    for (int t = from; t > to; t--) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor free_noise = tl_keyed_normal(ctx, on, keys, ANCESTRAL_STREAMS + (uint64_t)t, shape);
        double part = to >= 0 ? tl_diffusion_part_of_noise(from, to, t) : 0;
        tl_tensor noise = TL_OP("add.Tensor", TL_T(free_noise), TL_T(lack), TL_R(part));
        tl_copy(ctx, latents, tl_diffusion_step(ctx, &s->diffusion, latents, t, t - 1, noise, NULL));
        tl_scope_close(ctx, scope);
    }
}

static const uint64_t *noise_keys(tl_ctx *ctx, uint64_t seed, int first, int count)
{
    uint64_t *keys = TL_NEW(ctx, uint64_t, (size_t)count);
    for (int i = 0; i < count; i++)
        keys[i] = tl_sampling_key(seed, first + i);
    return keys;
}

/* The latents of `count` members from `first` on. */
static tl_tensor sample(tl_ctx *ctx, const sampler *s, int first, int count)
{
    const tl_nowcast_model *model = s->nowcaster->model;
    tl_shape shape = TL_SHAPE(count, model->shape.frames, s->cells.rows, s->cells.columns,
                              model->shape.vae.latent_channels);
    const uint64_t *keys = noise_keys(ctx, s->sampling->seed, first, count);
    if (s->diffusion.corrections)
        memset(s->diffusion.corrections, 0, (size_t)count * sizeof *s->diffusion.corrections);

    bool ancestral = s->sampling->steps == TL_DIFFUSION_STEPS;
    int strides = ancestral ? TL_DEFAULT_STRIDES : s->sampling->steps;
    tl_tensor latents = tl_keyed_normal(ctx, model->on, keys, START_STREAM, shape);
    tl_stride_memory memory = {.clean = tl_zeros(ctx, model->on.device, shape)};
    for (int left = strides; tl_ok(ctx) && left > 0; left--) {
        tl_scope scope = tl_scope_open(ctx);
        int from = left * TL_DIFFUSION_STEPS / strides - 1;
        int to = (left - 1) * TL_DIFFUSION_STEPS / strides - 1;
        if (ancestral) {
            take_ancestral_steps(ctx, s, latents, keys, shape, from);
        } else {
            tl_tensor noise = tl_keyed_normal(ctx, model->on, keys, (uint64_t)from, shape);
            tl_copy(ctx, latents, tl_diffusion_step(ctx, &s->diffusion, latents, from, to, noise, &memory));
        }
        if (s->diffusion.corrections && passes_a_correction(from, to))
            correct_targets(ctx, s, latents, to);
        tl_scope_close(ctx, scope);
    }
    return latents;
}

/* Enough to keep the device busy, while a CPU's activations stay in its caches. */
static int tiles_at_once(const tl_nowcast_model *model)
{
    if (model->recipe->train.tile > 0)
        return model->recipe->train.tile;

    int64_t side = tl_latent_side(&model->shape);
    int64_t tile_floats =
        side * side * (model->shape.context + model->shape.frames) * model->shape.denoiser.channels;
    int64_t wanted_floats = model->on.device == TS_CPU ? 1 << 19 : 1 << 24;
    return (int)TL_MIN(TL_MAX(wanted_floats / tile_floats, 1), 256);
}

void tl_latent_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                       const float *context, int first, int count, tl_member_sink *sink, void *payload)
{
    if (!tl_require(ctx, sampling->steps > 0 && sampling->steps <= TL_DIFFUSION_STEPS,
                    "a sampler has 1 to %d steps", TL_DIFFUSION_STEPS))
        return;
    const tl_nowcast_model *model = nowcaster->model;
    tl_scope whole = tl_scope_open(ctx);
    tl_keep_freed_memory();

    sampler s = {.nowcaster = nowcaster, .sampling = sampling, .last = last_frame(nowcaster, context)};
    s.diffusion = (tl_diffusion){
        .denoiser = model->nets[TL_DENOISER],
        .pass = {.on = model->on, .forward_only = true},
        .velocity = strcmp(tl_nowcast_settings(model->recipe)->nowcast.predicts, "velocity") == 0,
        .at_once = tiles_at_once(model),
        .tiling = &s.cells};
    lay_tiles(ctx, &s);
    if (sampling->constraint)
        aim(ctx, &s);
    encode_context(ctx, &s, context);

    int together = TL_MAX(s.diffusion.at_once / TL_MAX(s.cells.count, 1), 1);
    for (int done = 0; tl_ok(ctx) && done < count; done += together) {
        tl_scope group = tl_scope_open(ctx);
        int members = TL_MIN(together, count - done);
        tl_tensor latents = sample(ctx, &s, first + done, members);
        for (int i = 0; tl_ok(ctx) && i < members; i++) {
            tl_scope scope = tl_scope_open(ctx);
            const float *frames = decode(ctx, &s, tl_select(ctx, latents, i));
            if (tl_ok(ctx))
                sink(ctx, first + done + i, frames, payload);
            tl_scope_close(ctx, scope);
        }
        tl_scope_close(ctx, group);
    }
    tl_scope_close(ctx, whole);
}
