/* The centre and the spread learn from each pixel's CRPS, which is integrated over quantiles and needs no
 * members. The weights of the bands learn from the fair CRPS of a few members' texture. Both take the square
 * root of the echo. That leaves the best quantiles as they are, and keeps the heaviest storm from outweighing
 * all others. */
#include "nowcast/evolution/losses.h"

#include "base/ops.h"
#include "base/random.h"
#include "nowcast/evolution/bands.h"
#include "nowcast/evolution/features.h"
#include "nowcast/evolution/network.h"
#include "nowcast/evolution/roots.h"
#include "nowcast/motion/advection.h"
#include "nowcast/settings.h"

enum { QUANTILES = 12, MEMBERS = 3, MOST_POOLINGS = 4 };

/* The quantiles span these values of z. Low ones are mostly dry, and the high ones hold much of the rain. */
static const double lowest_z = -2.5, highest_z = 3.5;
static const double texture_weight = 0.05;

typedef struct {
    tl_tensor features; /* [clip, row, column, feature] */
    tl_tensor truth;    /* [clip, 1, row, column], with 0 where it is not seen */
    tl_tensor seen;     /* [clip, 1, row, column]: 1, or 0 where the truth or the latest frame is masked */
    tl_tensor noise;    /* [clip, member, band, row, column]; only in training */
} examples;

static int lead_of(const tl_nowcast_model *model, const tl_clip *clip)
{
    return TL_MIN(1 + (int)(clip->phase * model->shape.frames), model->shape.frames);
}

/* The time of a frame of the context, or of the truth if `frame` is the context's length. */
static int64_t time_of(const tl_nowcast_model *model, const tl_clip *clip, int frame)
{
    int steps = frame < model->shape.context ? frame : frame - 1 + lead_of(model, clip);
    return clip->time + steps * tl_nowcast_settings(model->recipe)->nowcast.timestep;
}

void tl_losses_expect_evolution(const tl_nowcast_model *model, const tl_nowcast_samples *samples,
                                const tl_clip *clip)
{
    for (int frame = 0; frame <= model->shape.context; frame++)
        tl_clip_expect(samples->frames, clip, time_of(model, clip, frame));
}

static tl_tensor draw_noise(tl_ctx *ctx, const tl_nowcast_model *model, const tl_clip *clip,
                            const tl_position *origins)
{
    int side = clip->crop.side;
    uint64_t keys[MEMBERS];
    for (int member = 0; member < MEMBERS; member++)
        keys[member] = tl_random_stream(clip->key, (uint64_t)member + 1).state;

    tl_band_area area = tl_bands_cover(origins, (size_t)side * (size_t)side, side, side);
    tl_band_places places = tl_bands_locate(ctx, model->on.device, area, origins, side, side);
    tl_lattices lattices = tl_bands_draw(ctx, model->on, area, keys, MEMBERS, 1);
    return tl_mul(ctx, tl_bands_read(ctx, lattices, places.grid), places.gains);
}

/* Writes the clip's features, and its truth with NaN where that is not seen. Returns its noise. */
static tl_tensor read_clip(tl_ctx *ctx, tl_clip_batch batch, const tl_clip *clip, float *features_out,
                           float *truth)
{
    const tl_prediff_shape *shape = &batch.model->shape;
    int lead = lead_of(batch.model, clip);
    size_t pixels = (size_t)shape->crop * (size_t)shape->crop;

    tl_scope scope = tl_scope_open(ctx);
    float *frames = TL_NEW(ctx, float, (size_t)shape->context * pixels);
    for (int f = 0; f < shape->context; f++)
        tl_clip_read(ctx, batch.samples->frames, clip, time_of(batch.model, clip, f),
                     frames + (size_t)f * pixels);
    tl_clip_read(ctx, batch.samples->frames, clip, time_of(batch.model, clip, shape->context), truth);
    for (size_t i = 0; i < pixels; i++)
        if (isnan(frames[(size_t)(shape->context - 1) * pixels + i]))
            truth[i] = NAN;

    tl_frames context = {
        .values = frames, .count = shape->context, .rows = shape->crop, .columns = shape->crop};
    tl_features features = tl_features_new(ctx, batch.samples->domain->radar->echo, context);
    tl_position *origins = tl_advection_begin(ctx, shape->crop, shape->crop);
    for (int step = 0; step < lead; step++)
        tl_advection_trace(ctx, &features.motion, origins, pixels);
    tl_features_write(ctx, &features, (tl_feature_run){.lead = lead, .count = pixels, .origins = origins},
                      features_out);
    return tl_scope_return(ctx, scope,
                           batch.training ? draw_noise(ctx, batch.model, clip, origins) : (tl_tensor){0});
}

static examples read_examples(tl_ctx *ctx, tl_clip_batch batch)
{
    int64_t side = batch.model->shape.crop, pixels = side * side;
    ts_device device = batch.model->on.device;
    tl_tensor features = tl_empty(ctx, TS_FLOAT32, TS_CPU, TL_SHAPE(batch.count, side, side, TL_FEATURES));
    float *values = tl_floats(ctx, features),
          *truths = TL_NEW(ctx, float, (size_t)(batch.count * pixels));
    tl_tensor *noises = TL_NEW(ctx, tl_tensor, (size_t)batch.count);
    for (int i = 0; tl_ok(ctx) && i < batch.count; i++)
        noises[i] =
            read_clip(ctx, batch, &batch.clips[i], values + i * pixels * TL_FEATURES, truths + i * pixels);

    tl_tensor truth = tl_from_floats(ctx, truths, device, TL_SHAPE(batch.count, 1, side, side));
    return (examples){.features = tl_convert(ctx, features, TS_FLOAT32, device),
                      .truth = TL_OP("nan_to_num", TL_T(truth)),
                      .seen = tl_cast(ctx, TL_OP("isfinite", TL_T(truth)), TS_FLOAT32),
                      .noise =
                          batch.training ? tl_stacked(ctx, noises, (size_t)batch.count) : (tl_tensor){0}};
}

/* It is linear in faint echoes, so that its gradient is finite where it is dry. */
static tl_tensor compress(tl_ctx *ctx, tl_echo echo, tl_tensor values)
{
    return TL_OP("sqrt", TL_T(TL_OP("add.Scalar", TL_T(values), TL_R(0.2 * tl_roots_scale(echo).unit))));
}

static tl_tensor sum_of_clip(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("sum.dim_IntList", TL_T(x), TL_INTS(1, 2, 3));
}

/* The sum over the clips of the mean over what is seen. The second axis of x is summed. */
static tl_tensor over_seen(tl_ctx *ctx, tl_tensor x, tl_tensor seen)
{
    x = TL_OP("sum.dim_IntList", TL_T(x), TL_INTS(1), TL_B(true));
    tl_tensor counts = TL_OP("clamp_min", TL_T(sum_of_clip(ctx, seen)), TL_R(1));
    return TL_OP("sum",
                 TL_T(TL_OP("div.Tensor", TL_T(sum_of_clip(ctx, tl_mul(ctx, x, seen))), TL_T(counts))));
}

/* Each is [clip, quantile, 1, 1]. */
typedef struct {
    tl_tensor z;
    tl_tensor mass; /* the probability that a quantile stands for */
    tl_tensor tilt; /* twice the probability below it, less 1 */
} quadrature;

/* Even steps of z, from a start that differs from clip to clip. */
static quadrature quadrature_of(tl_ctx *ctx, tl_clip_batch batch)
{
    size_t count = (size_t)batch.count * QUANTILES;
    float *z = TL_NEW(ctx, float, count), *mass = TL_NEW(ctx, float, count),
          *tilt = TL_NEW(ctx, float, count);
    double step = (highest_z - lowest_z) / QUANTILES;
    for (int clip = 0; clip < batch.count; clip++) {
        tl_random random = tl_random_stream(batch.clips[clip].key, 0);
        double first = lowest_z + tl_random_uniform(&random, 0, step);
        for (int q = 0, i = clip * QUANTILES; q < QUANTILES; q++, i++) {
            double at = first + q * step;
            z[i] = (float)at;
            mass[i] = (float)(step * exp(-at * at / 2) / sqrt(2 * M_PI));
            tilt[i] = (float)erf(at / M_SQRT2);
        }
    }

    ts_device device = batch.model->on.device;
    tl_shape shape = TL_SHAPE(batch.count, QUANTILES, 1, 1);
    return (quadrature){.z = tl_from_floats(ctx, z, device, shape),
                        .mass = tl_from_floats(ctx, mass, device, shape),
                        .tilt = tl_from_floats(ctx, tilt, device, shape)};
}

/* The CRPS is the integral of twice the pinball loss over the quantiles. */
static tl_tensor crps_of_quantiles(tl_ctx *ctx, quadrature q, tl_tensor quantiles, tl_tensor truth,
                                   tl_tensor seen)
{
    tl_tensor miss = tl_sub(ctx, truth, quantiles);
    tl_tensor sign = TL_OP("sign", TL_T(TL_OP("detach", TL_T(miss))));
    return over_seen(ctx, tl_mul(ctx, miss, tl_mul(ctx, tl_add(ctx, sign, q.tilt), q.mass)), seen);
}

static tl_tensor distance(tl_ctx *ctx, tl_tensor a, tl_tensor b)
{
    return TL_OP("abs", TL_T(tl_sub(ctx, a, b)));
}

/* Each member is paired with the next, which for three members are all pairs. */
static tl_tensor fair_crps(tl_ctx *ctx, tl_tensor members, tl_tensor truth, tl_tensor seen)
{
    tl_tensor apart = distance(ctx, members, TL_OP("roll", TL_T(members), TL_INTS(1), TL_INTS(1)));
    tl_tensor scores = TL_OP("sub.Tensor", TL_T(distance(ctx, members, truth)), TL_T(apart), TL_R(0.5));
    return tl_scale(ctx, over_seen(ctx, scores, seen), 1.0 / MEMBERS);
}

static tl_tensor but_first(tl_ctx *ctx, tl_tensor x, int axis)
{
    return tl_narrow(ctx, x, axis, 1, tl_size(ctx, x, axis) - 1);
}

static tl_tensor but_last(tl_ctx *ctx, tl_tensor x, int axis)
{
    return tl_narrow(ctx, x, axis, 0, tl_size(ctx, x, axis) - 1);
}

/* The fair CRPS of the distances between neighbours along an axis. */
static tl_tensor roughness_loss(tl_ctx *ctx, tl_tensor members, tl_tensor truth, tl_tensor seen, int axis)
{
    return fair_crps(ctx, distance(ctx, but_first(ctx, members, axis), but_last(ctx, members, axis)),
                     distance(ctx, but_first(ctx, truth, axis), but_last(ctx, truth, axis)),
                     tl_mul(ctx, but_first(ctx, seen, axis), but_last(ctx, seen, axis)));
}

static tl_tensor pool(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("avg_pool2d", TL_T(x), TL_INTS(2, 2));
}

/* The texture is the roughness of the pixels, and the means and the roughness of ever larger squares. */
static tl_tensor texture_loss(tl_ctx *ctx, tl_echo echo, tl_distribution d, examples e)
{
    tl_tensor weights = TL_OP("unsqueeze", TL_T(d.weights), TL_I(1));
    tl_distribution fixed = {.centre = TL_OP("detach", TL_T(d.centre)),
                             .spread = TL_OP("detach", TL_T(d.spread))};
    tl_tensor values = tl_evolution_value(ctx, echo, fixed, tl_sum(ctx, tl_mul(ctx, e.noise, weights), 2));

    tl_tensor loss = TL_OP("new_zeros", TL_T(values), TL_INTS(1));
    for (int poolings = 0; tl_ok(ctx); poolings++) {
        tl_tensor members = compress(ctx, echo, values), truth = compress(ctx, echo, e.truth);
        for (int axis = 2; axis < 4; axis++)
            loss = tl_add(ctx, loss, roughness_loss(ctx, members, truth, e.seen, axis));
        if (poolings > 0)
            loss = tl_add(ctx, loss, fair_crps(ctx, members, truth, e.seen));
        if (poolings == MOST_POOLINGS || tl_size(ctx, values, 2) < 4)
            break;

        values = pool(ctx, values);
        e.truth = pool(ctx, e.truth);
        e.seen = TL_OP("floor", TL_T(pool(ctx, e.seen)));
    }
    return TL_OP("sum", TL_T(loss));
}

tl_losses tl_losses_of_evolution(tl_ctx *ctx, tl_clip_batch batch)
{
    tl_echo echo = batch.samples->domain->radar->echo;
    examples e = read_examples(ctx, batch);
    tl_pass pass = {.on = batch.model->on, .forward_only = !batch.training};
    tl_distribution d = tl_evolution_distribution(
        ctx, tl_evolution_evaluate(ctx, batch.model->nets[TL_EVOLUTION], pass, e.features));

    quadrature q = quadrature_of(ctx, batch);
    tl_tensor quantiles = tl_evolution_value(ctx, echo, d, q.z);
    tl_losses losses = {.error =
                            crps_of_quantiles(ctx, q, TL_OP("detach", TL_T(quantiles)), e.truth, e.seen)};
    if (!batch.training) {
        losses.trivial = over_seen(ctx, e.truth, e.seen);
        return losses;
    }

    tl_tensor of_pixels =
        crps_of_quantiles(ctx, q, compress(ctx, echo, quantiles), compress(ctx, echo, e.truth), e.seen);
    tl_tensor sum = tl_add(ctx, of_pixels, tl_scale(ctx, texture_loss(ctx, echo, d, e), texture_weight));
    losses.objective = tl_scale(ctx, sum, 1 / sqrtf(tl_roots_scale(echo).unit));
    return losses;
}
