#include "nowcast/prediff/layers.h"

#include "formats/stored_tensor.h"
#include "nowcast/prediff/fused.h"
#include "nowcast/prediff/noise.h"

#include <math.h>
#include <string.h>

size_t tl_declare_parameter(tl_ctx *ctx, tl_net *net, const char *name, tl_shape shape, double start,
                            double deviation)
{
    net->parameters =
        tl_make_room(ctx, net->parameters, &net->capacity, net->n_parameters, sizeof *net->parameters);
    size_t n = net->n_parameters++;
    net->parameters[n] = (tl_net_parameter){
        .name = name, .rank = shape.rank, .start = (float)start, .deviation = (float)deviation};
    memcpy(net->parameters[n].shape, shape.sizes, (size_t)shape.rank * sizeof *shape.sizes);
    return n;
}

static const char *parameter_name(tl_ctx *ctx, const char *prefix, const char *name, const char *part)
{
    return tl_format(ctx, "%s%s%s.%s", prefix, *prefix ? "." : "", name, part);
}

tl_affine tl_declare_product(tl_ctx *ctx, tl_net *net, const char *prefix, const char *name,
                             tl_initialiser start, tl_shape shape)
{
    double inputs = 1;
    for (int d = 1; d < shape.rank; d++)
        inputs *= (double)shape.sizes[d];
    double deviation = 1 / sqrt(start == TL_INIT_PLAIN ? 3 * inputs : inputs);
    double of_weight = start == TL_INIT_ZERO ? 0 : deviation;
    double of_bias = start == TL_INIT_PLAIN ? deviation : 0;

    tl_affine layer = {.biased = start != TL_INIT_UNBIASED};
    layer.weight =
        tl_declare_parameter(ctx, net, parameter_name(ctx, prefix, name, "weight"), shape, 0, of_weight);
    if (layer.biased)
        tl_declare_parameter(ctx, net, parameter_name(ctx, prefix, name, "bias"), TL_SHAPE(shape.sizes[0]), 0,
                             of_bias);
    return layer;
}

tl_affine tl_declare_norm(tl_ctx *ctx, tl_net *net, const char *prefix, const char *name, int64_t channels)
{
    size_t weight =
        tl_declare_parameter(ctx, net, parameter_name(ctx, prefix, name, "weight"), TL_SHAPE(channels), 1, 0);
    tl_declare_parameter(ctx, net, parameter_name(ctx, prefix, name, "bias"), TL_SHAPE(channels), 0, 0);
    return (tl_affine){.weight = weight, .biased = true};
}

tl_tensor tl_silu(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("silu", TL_T(x));
}

static tl_tensor bias_of(const tl_flow *flow, tl_affine layer)
{
    return layer.biased ? tl_flow_parameter(flow, layer.weight + 1) : (tl_tensor){0};
}

/* x in the type in which products are computed. It may be undefined. */
static tl_tensor factor(tl_ctx *ctx, const tl_flow *flow, tl_tensor x)
{
    return tl_defined(x) ? tl_convert(ctx, x, flow->pass.on.products, flow->pass.on.device) : x;
}

static tl_tensor in_float32(tl_ctx *ctx, const tl_flow *flow, tl_tensor x)
{
    return tl_convert(ctx, x, TS_FLOAT32, flow->pass.on.device);
}

static tl_tensor move_axis(tl_ctx *ctx, tl_tensor x, int from, int to)
{
    return TL_OP("movedim.int", TL_T(x), TL_I(from), TL_I(to));
}

/* Views, which leave the channels last in memory. */
static tl_tensor channels_second(tl_ctx *ctx, tl_tensor x)
{
    return move_axis(ctx, x, -1, 1);
}

static tl_tensor channels_last(tl_ctx *ctx, tl_tensor x)
{
    return move_axis(ctx, x, 1, -1);
}

/* On a CPU, oneDNN's 1 x 1 convolution is faster than MKL's product if that is large enough to pay for its
 * set-up. libtorch takes it from 16 images on. */
tl_tensor tl_flow_product(tl_ctx *ctx, const tl_flow *flow, tl_tensor x, tl_tensor weight, tl_tensor bias)
{
    tl_scope scope = tl_scope_open(ctx);
    x = factor(ctx, flow, x);
    weight = factor(ctx, flow, weight);
    bias = factor(ctx, flow, bias);
    ts_info info = tl_info(ctx, x);
    int64_t in = tl_size(ctx, weight, 1), out = tl_size(ctx, weight, 0);

    bool as_convolution = info.device == TS_CPU && info.count * out >= 1 << 22 && info.count % (16 * in) == 0;
    if (as_convolution) {
        x = channels_second(ctx, tl_reshape(ctx, x, TL_SHAPE(16, 1, -1, in)));
        x = TL_OP("conv2d", TL_T(x), TL_T(tl_reshape(ctx, weight, TL_SHAPE(out, in, 1, 1))), TL_T(bias));
        info.shape[info.rank - 1] = out;
        x = tl_reshape(ctx, channels_last(ctx, x), (tl_shape){info.shape, info.rank});
    } else {
        x = TL_OP("linear", TL_T(x), TL_T(weight), TL_T(bias));
    }
    return tl_scope_return(ctx, scope, in_float32(ctx, flow, x));
}

tl_tensor tl_flow_linear(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x)
{
    if (tl_fused_applies(flow))
        return tl_fused_linear(ctx, flow, (tl_fused_layer){.layer = layer}, x);

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor weight = TL_OP("flatten.using_ints", TL_T(tl_flow_parameter(flow, layer.weight)), TL_I(1));
    return tl_scope_return(ctx, scope, tl_flow_product(ctx, flow, x, weight, bias_of(flow, layer)));
}

/* In bf16, oneDNN's kernels for AVX-512 go wrong where a volume has fewer frames than the weight: with two
 * frames the weight's gradient is garbage, finite or not, and with one frame of one channel so is the result.
 * They are right if the padding along the frames is part of their input. */
static bool must_pad_frames(tl_ctx *ctx, const tl_flow *flow, const tl_net_parameter *weight, tl_tensor x)
{
    bool over_volume = weight->rank == 5;
    return over_volume && flow->pass.on.products == TS_BFLOAT16 && tl_size(ctx, x, 1) < weight->shape[2];
}

tl_tensor tl_flow_convolve(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x, int stride,
                           int padding)
{
    tl_scope scope = tl_scope_open(ctx);
    x = factor(ctx, flow, x);
    bool padded = must_pad_frames(ctx, flow, &flow->net->parameters[layer.weight], x);
    if (padded)
        x = TL_OP("constant_pad_nd", TL_T(x), TL_INTS(0, 0, 0, 0, 0, 0, padding, padding));

    x = TL_OP("convolution", TL_T(channels_second(ctx, x)),
              TL_T(factor(ctx, flow, tl_flow_parameter(flow, layer.weight))),
              TL_T(factor(ctx, flow, bias_of(flow, layer))), TL_INTS(stride),
              padded ? TL_INTS(0, padding, padding) : TL_INTS(padding), TL_INTS(1), TL_B(false), TL_INTS(0),
              TL_I(1));
    x = TL_OP("contiguous", TL_T(channels_last(ctx, x)));
    return tl_scope_return(ctx, scope, in_float32(ctx, flow, x));
}

/* Doubling and a 3 x 3 kernel are one transposed 4 x 4 kernel, of sums of its neighbours, for 4/9 of the
 * work. */
tl_tensor tl_flow_enlarge(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x, int64_t side)
{
    tl_scope scope = tl_scope_open(ctx);
    if (side % 2) {
        x = TL_OP("upsample_nearest2d", TL_T(channels_second(ctx, x)), TL_INTS(side, side));
        return tl_scope_return(ctx, scope, tl_flow_convolve(ctx, flow, layer, channels_last(ctx, x), 1, 1));
    }

    tl_tensor kernel = TL_OP("flip", TL_T(tl_flow_parameter(flow, layer.weight)), TL_INTS(2, 3));
    kernel = tl_scale(ctx, TL_OP("avg_pool2d", TL_T(kernel), TL_INTS(2, 2), TL_INTS(1, 1), TL_INTS(1, 1)), 4);
    x = TL_OP("conv_transpose2d.input", TL_T(channels_second(ctx, factor(ctx, flow, x))),
              TL_T(factor(ctx, flow, TL_PERMUTE(kernel, 1, 0, 2, 3))),
              TL_T(factor(ctx, flow, bias_of(flow, layer))), TL_INTS(2, 2), TL_INTS(1, 1));
    return tl_scope_return(ctx, scope, in_float32(ctx, flow, channels_last(ctx, x)));
}

tl_tensor tl_flow_layer_norm(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x)
{
    return TL_OP("layer_norm", TL_T(x), TL_INTS(flow->net->parameters[layer.weight].shape[0]),
                 TL_T(tl_flow_parameter(flow, layer.weight)), TL_T(bias_of(flow, layer)), TL_R(1e-5));
}

/* [n, cell, channel] to [n, 1, channel]: `times` the mean of each channel's group. */
static tl_tensor group_mean(tl_ctx *ctx, tl_tensor x, int64_t groups, double times)
{
    tl_scope scope = tl_scope_open(ctx);
    ts_info info = tl_info(ctx, x);
    int64_t n = info.shape[0], channels = info.shape[2];
    tl_tensor sums = tl_reshape(ctx, tl_sum(ctx, x, 1), TL_SHAPE(n, groups, -1));
    sums = TL_OP("expand_as", TL_T(TL_OP("mean.dim", TL_T(sums), TL_INTS(2), TL_B(true))), TL_T(sums));
    sums = tl_scale(ctx, sums, times / (double)info.shape[1]);
    return tl_scope_return(ctx, scope, tl_reshape(ctx, sums, TL_SHAPE(n, 1, channels)));
}

/* With channels last, libtorch's own takes the variance as a difference of squares. That is wrong by percents
 * where a frame is almost even, as a dry one is. */
tl_tensor tl_flow_group_norm(tl_ctx *ctx, const tl_flow *flow, tl_group_norm norm, tl_tensor x)
{
    if (tl_fused_applies(flow))
        return tl_fused_group_norm(ctx, flow, norm, x);

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor h = TL_OP("flatten.using_ints", TL_T(x), TL_I(1), TL_I(-2));
    h = tl_add(ctx, h, group_mean(ctx, h, norm.groups, -1));
    tl_tensor variance = group_mean(ctx, tl_mul(ctx, h, h), norm.groups, 1);
    tl_tensor scale = TL_OP("rsqrt", TL_T(TL_OP("add.Scalar", TL_T(variance), TL_R(norm.epsilon))));
    scale = tl_mul(ctx, scale, tl_flow_parameter(flow, norm.layer.weight));
    h = TL_OP("addcmul", TL_T(bias_of(flow, norm.layer)), TL_T(h), TL_T(scale));
    h = tl_scope_return(ctx, scope, TL_OP("reshape_as", TL_T(h), TL_T(x)));
    return norm.silu ? tl_scope_return(ctx, scope, tl_silu(ctx, h)) : h;
}

/* The value below which that share of standard normal numbers lies. */
static double normal_quantile(double share)
{
    double x = 0;
    for (int halvings = 0; halvings < 40; halvings++)
        x += ldexp(erfc(-x / M_SQRT2) / 2 < share ? 4 : -4, -halvings);
    return x;
}

tl_tensor tl_flow_dropout(tl_ctx *ctx, tl_flow *flow, tl_tensor x)
{
    if (!flow->pass.keys || flow->dropout == 0)
        return x;
    tl_scope scope = tl_scope_open(ctx);
    ts_info info = tl_info(ctx, x);
    uint64_t stream = (((uint64_t)flow->net->kind + 1) << 32) + flow->draws++;
    tl_tensor noise =
        tl_keyed_normal(ctx, flow->pass.on, flow->pass.keys, stream, (tl_shape){info.shape, info.rank});
    tl_tensor kept = TL_OP("gt.Scalar", TL_T(noise), TL_R(normal_quantile(flow->dropout)));
    return tl_scope_return(ctx, scope, tl_scale(ctx, tl_mul(ctx, x, kept), 1 / (1 - flow->dropout)));
}

static tl_tensor multiply(tl_ctx *ctx, const tl_flow *flow, tl_tensor a, tl_tensor b)
{
    return in_float32(ctx, flow, TL_OP("matmul", TL_T(factor(ctx, flow, a)), TL_T(factor(ctx, flow, b))));
}

tl_tensor tl_flow_attend(tl_ctx *ctx, tl_flow *flow, tl_tensor q, tl_tensor k, tl_tensor v, tl_tensor bias)
{
    tl_scope scope = tl_scope_open(ctx);
    ts_info keys = tl_info(ctx, k);
    tl_tensor scores = multiply(ctx, flow, k, TL_OP("mT", TL_T(q)));
    if (tl_defined(bias))
        scores = tl_add(ctx, scores, bias);

    /* A CPU's softmax is slow along short rows. With the keys outermost it works across many rows at once. */
    int axis = keys.device == TS_CPU && keys.shape[TL_MAX(keys.rank - 2, 0)] < 64 ? 0 : -1;
    tl_tensor shares = TL_OP("softmax.int", TL_T(move_axis(ctx, scores, -2, axis)), TL_I(axis));
    shares = tl_flow_dropout(ctx, flow, move_axis(ctx, shares, axis, -1));
    return tl_scope_return(ctx, scope, multiply(ctx, flow, shares, v));
}

int64_t tl_samples_in(tl_ctx *ctx, const char *what, tl_tensor x, tl_shape rest)
{
    ts_info info = tl_info(ctx, x);
    bool fits = info.rank == rest.rank + 1 && info.shape[0] > 0 &&
                memcmp(info.shape + 1, rest.sizes, (size_t)rest.rank * sizeof *rest.sizes) == 0;
    tl_check(ctx, fits, "%s have the shape %s, where samples of %s were expected", what,
             tl_shape_text(ctx, info.shape, info.rank), tl_shape_text(ctx, rest.sizes, rest.rank));
    return tl_ok(ctx) ? info.shape[0] : 0;
}
