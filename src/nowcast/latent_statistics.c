#include "nowcast/latent_statistics.h"

enum { LATENT_CLIPS = 64, INTENSITY_CLIPS = 256 };

static const tl_stock *stock_of(const tl_nowcast_model *model, const tl_stock *stocks, int number)
{
    return &stocks[(size_t)number % model->recipe->n_domains];
}

static tl_clip draw(tl_ctx *ctx, const tl_nowcast_model *model, const tl_stock *stock, int number)
{
    return tl_clip_draw(ctx, stock->reel, &stock->trained_on,
                        (tl_pick_rule){~0ULL, number, 1, model->shape.context - 1, true, false});
}

/* Of a frame of the clip, with 0 for what is masked. */
static double intensity_of(tl_ctx *ctx, const tl_nowcast_model *model, const tl_stock *stock,
                           const tl_clip *clip, int frame)
{
    size_t pixels = (size_t)model->shape.crop * (size_t)model->shape.crop;
    float *values = TL_NEW(ctx, float, pixels);
    tl_clip_read(ctx, stock->reel, clip, clip->time + frame * model->recipe->nowcast.timestep, values);
    double sum = 0;
    for (size_t i = 0; i < pixels; i++)
        sum += isnan(values[i]) ? 0 : values[i];
    return sum / (double)pixels;
}

json_t *tl_latent_statistics_measure(tl_ctx *ctx, const tl_nowcast_model *model, const tl_stock *stocks)
{
    int64_t channels = model->shape.vae.latent_channels, cells = 0;
    double *sums = TL_NEW(ctx, double, (size_t)channels),
           *squares = TL_NEW(ctx, double, (size_t)channels), variance = 0;
    for (int number = 0; tl_ok(ctx) && number < LATENT_CLIPS; number++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_stock *stock = stock_of(model, stocks, number);
        tl_clip clip = draw(ctx, model, stock, number);
        tl_encoded encoded = tl_encode_clips(ctx, stock->cache, &clip, 1);
        const float *mean = tl_read(ctx, encoded.mean), *spread = tl_read(ctx, encoded.log_variance);
        int64_t count = tl_info(ctx, encoded.mean).count;
        for (int64_t i = 0; mean && spread && i < count; i++) {
            sums[i % channels] += mean[i];
            squares[i % channels] += (double)mean[i] * mean[i] + expf(spread[i]);
        }
        cells += count / channels;
        tl_scope_close(ctx, scope);
    }
    for (int64_t c = 0; c < channels; c++)
        variance += (squares[c] / (double)cells - pow(sums[c] / (double)cells, 2)) / (double)channels;
    json_t *survey = json_pack("{s[] s[]}", "mean", "deviation");
    for (int64_t c = 0; c < channels; c++) {
        json_array_append_new(tl_json_at(survey, "mean"), tl_json_real(sums[c] / (double)cells));
        json_array_append_new(tl_json_at(survey, "deviation"), tl_json_real(sqrt(variance)));
    }
    return survey;
}

json_t *tl_latent_statistics_intensity(tl_ctx *ctx, const tl_nowcast_model *model, const tl_stock *stocks)
{
    double now[INTENSITY_CLIPS] = {0}, later[INTENSITY_CLIPS] = {0}, sums[2] = {0}, squares[2] = {0};
    for (int number = 0; tl_ok(ctx) && number < INTENSITY_CLIPS; number++) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_stock *stock = stock_of(model, stocks, number);
        tl_clip clip = draw(ctx, model, stock, number);
        now[number] = intensity_of(ctx, model, stock, &clip, model->shape.context - 1);
        for (int frame = 0; frame < model->shape.frames; frame++)
            later[number] +=
                intensity_of(ctx, model, stock, &clip, model->shape.context + frame) / model->shape.frames;
        sums[0] += now[number];
        sums[1] += later[number];
        tl_scope_close(ctx, scope);
    }
    if (!tl_require(ctx, sums[0] > 0, "the training data has no echo, so there is no intensity to learn"))
        return NULL;
    for (int number = 0; number < INTENSITY_CLIPS; number++) {
        squares[0] += pow(now[number], 2);
        squares[1] += pow(later[number] - sums[1] / sums[0] * now[number], 2);
    }
    return json_pack("{sf sf}", "ratio", sums[1] / sums[0], "spread", sqrt(squares[1] / squares[0]));
}
