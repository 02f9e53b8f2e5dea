#include "nowcast/latent/latent_statistics.h"

#include "nowcast/settings.h"
#include "parallel/comm.h"

#include <string.h>

enum { LATENT_CLIPS = 64, INTENSITY_CLIPS = 256 };

/* The domains take turns. */
static const tl_nowcast_samples *samples_of(const tl_nowcast_model *model, const tl_nowcast_samples *samples,
                                            int number)
{
    return &samples[(size_t)number % model->recipe->n_domains];
}

static tl_clip draw(tl_ctx *ctx, const tl_nowcast_model *model, const tl_nowcast_samples *samples, int number)
{
    tl_clip_rule rule = {
        .seed = ~0ULL, .number = number, .batch = 1, .judged = model->shape.context - 1, .on_lattice = true};
    return tl_clip_draw(ctx, samples->frames, &samples->trained_on, rule);
}

static void take_from_root(tl_ctx *ctx, double *values, size_t count)
{
    if (!tl_comm_is_root())
        memset(values, 0, count * sizeof *values);
    tl_comm_sum(ctx, values, count);
}

tl_latent_statistics tl_latent_statistics_measure(tl_ctx *ctx, const tl_nowcast_model *model,
                                                  const tl_nowcast_samples *samples)
{
    size_t channels = (size_t)model->shape.vae.latent_channels, cells = 0;
    double *sums = TL_NEW(ctx, double, channels), *squares = TL_NEW(ctx, double, channels);
    for (int number = 0; tl_ok(ctx) && number < LATENT_CLIPS; number++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_nowcast_samples *own = samples_of(model, samples, number);
        tl_clip clip = draw(ctx, model, own, number);
        tl_encoded encoded = tl_latents_encode_clips(ctx, own->latents, &clip, 1);

        /* A latent is drawn around its mean, so its variance adds to its expected square. */
        const float *mean = tl_read(ctx, encoded.mean), *log_variance = tl_read(ctx, encoded.log_variance);
        size_t count = (size_t)tl_info(ctx, encoded.mean).count;
        for (size_t i = 0; mean && log_variance && i < count; i++) {
            sums[i % channels] += mean[i];
            squares[i % channels] += (double)mean[i] * mean[i] + expf(log_variance[i]);
        }
        cells += count / channels;
        tl_scope_close(ctx, scope);
    }

    tl_latent_statistics statistics = {.channels = channels,
                                       .mean = TL_NEW(ctx, double, channels),
                                       .deviation = TL_NEW(ctx, double, channels)};
    double variance = 0;
    for (size_t c = 0; c < channels; c++) {
        statistics.mean[c] = sums[c] / (double)cells;
        variance += (squares[c] / (double)cells - pow(statistics.mean[c], 2)) / (double)channels;
    }
    for (size_t c = 0; c < channels; c++)
        statistics.deviation[c] = sqrt(variance);

    take_from_root(ctx, statistics.mean, channels);
    take_from_root(ctx, statistics.deviation, channels);
    return statistics;
}

static double intensity_of(tl_ctx *ctx, const tl_nowcast_model *model, const tl_nowcast_samples *samples,
                           const tl_clip *clip, int frame)
{
    size_t pixels = (size_t)model->shape.crop * (size_t)model->shape.crop;
    float *values = TL_NEW(ctx, float, pixels);
    tl_clip_read(ctx, samples->frames, clip,
                 clip->time + frame * tl_nowcast_settings(model->recipe)->nowcast.timestep, values);
    return tl_crop_mean(values, pixels);
}

tl_intensity_change tl_latent_statistics_intensity(tl_ctx *ctx, const tl_nowcast_model *model,
                                                   const tl_nowcast_samples *samples)
{
    int context = model->shape.context, frames = model->shape.frames;
    double now[INTENSITY_CLIPS] = {0}, later[INTENSITY_CLIPS] = {0};
    double sum_now = 0, sum_later = 0;
    for (int number = 0; tl_ok(ctx) && number < INTENSITY_CLIPS; number++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_nowcast_samples *own = samples_of(model, samples, number);
        tl_clip clip = draw(ctx, model, own, number);
        now[number] = intensity_of(ctx, model, own, &clip, context - 1);
        for (int frame = 0; frame < frames; frame++)
            later[number] += intensity_of(ctx, model, own, &clip, context + frame) / frames;
        sum_now += now[number];
        sum_later += later[number];
        tl_scope_close(ctx, scope);
    }
    if (!tl_require(ctx, sum_now > 0, "the training data has no echo, so there is no intensity to learn"))
        return (tl_intensity_change){0};

    tl_intensity_change change = {.measured = true, .ratio = sum_later / sum_now};
    double squares_now = 0, squared_misses = 0;
    for (int number = 0; number < INTENSITY_CLIPS; number++) {
        squares_now += pow(now[number], 2);
        squared_misses += pow(later[number] - change.ratio * now[number], 2);
    }
    change.spread = sqrt(squared_misses / squares_now);

    take_from_root(ctx, &change.ratio, 1);
    take_from_root(ctx, &change.spread, 1);
    return change;
}
