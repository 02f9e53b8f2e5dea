#include "nowcast/prediff/fused.h"

#include "base/threads.h"
#include "kernels/linear.h"

#include <math.h>

/* The items of so many numbers each that make it worth waking another thread. */
static int64_t grain_for(int64_t numbers)
{
    return tl_divide_up(1 << 14, TL_MAX(numbers, 1));
}

/* The last axis becomes the columns. The matrix lasts as long as the current scope and the tensor. */
static tl_matrix rows_of(tl_ctx *ctx, tl_tensor x)
{
    if (!tl_defined(x))
        return TL_NO_MATRIX;
    ts_info info = tl_info(ctx, x);
    if (!tl_require(ctx, info.rank > 0 && info.count > 0, "expected a tensor with entries"))
        return TL_NO_MATRIX;

    int64_t columns = info.shape[info.rank - 1];
    float *values = tl_floats(ctx, info.contiguous ? x : TL_OP("contiguous", TL_T(x)));
    return tl_float_matrix(values, info.count / columns, columns);
}

/* In the shape of x, but for its last axis. */
static tl_tensor empty_like(tl_ctx *ctx, tl_tensor x, int64_t channels)
{
    ts_info info = tl_info(ctx, x);
    info.shape[TL_MAX(info.rank - 1, 0)] = channels;
    return tl_empty(ctx, TS_FLOAT32, TS_CPU, (tl_shape){info.shape, info.rank});
}

/* A vector is one row, and a convolution's weight over a single cell is a matrix. */
static tl_matrix parameter_of(tl_ctx *ctx, const tl_flow *flow, size_t index)
{
    const tl_net_parameter *parameter = &flow->net->parameters[index];
    int64_t rows = parameter->rank > 1 ? parameter->shape[0] : 1;
    return tl_float_matrix(tl_floats(ctx, parameter->tensor), rows, tl_net_parameter_size(parameter) / rows);
}

static tl_layer layer_of(tl_ctx *ctx, const tl_flow *flow, tl_affine affine)
{
    return (tl_layer){.weight.value = parameter_of(ctx, flow, affine.weight),
                      .bias.value =
                          affine.biased ? parameter_of(ctx, flow, affine.weight + 1) : TL_NO_MATRIX};
}

static void run_linear(tl_workspace *w, tl_linear layer, tl_matrix x, tl_matrix residual, tl_matrix y)
{
    w->used = (tl_mark){0};
    layer = tl_linear_prepare(w, layer, TL_FORWARD);
    tl_linear_forward(w, &layer, x, residual, y);
}

tl_tensor tl_fused_linear(tl_ctx *ctx, const tl_flow *flow, tl_fused_layer fused, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_linear layer = {.linear = layer_of(ctx, flow, fused.layer), .gelu = fused.gelu};
    if (fused.norm)
        layer.norm = layer_of(ctx, flow, *fused.norm);
    tl_tensor y = empty_like(ctx, x, layer.linear.weight.value.rows);
    tl_matrix in = rows_of(ctx, x), residual = rows_of(ctx, fused.residual), out = rows_of(ctx, y);
    if (!tl_ok(ctx))
        return tl_scope_return(ctx, scope, y);

    /* The trial finds the size of the scratch. That comes from the heap, since a new mapping for each layer
     * would cost more than the layer. */
    tl_workspace w = {.ctx = ctx, .on = flow->pass.on, .tile_rows = in.rows};
    run_linear(&w, layer, in, residual, out);
    w.size = w.peak.kept + w.peak.scratch + TL_ALIGNMENT;
    w.size -= w.size % TL_ALIGNMENT;
    w.block = tl_info(ctx, tl_empty(ctx, TS_BYTE, TS_CPU, TL_SHAPE(w.size))).data;
    run_linear(&w, layer, in, residual, out);
    return tl_scope_return(ctx, scope, y);
}

/* Of a group, from those of its channels. */
static tl_channel_moments pool_moments(const tl_channel_moments *channels, int64_t count)
{
    tl_channel_moments group = {0};
    for (int64_t c = 0; c < count; c++)
        group.mean += channels[c].mean / (double)count;
    for (int64_t c = 0; c < count; c++) {
        double offset = channels[c].mean - group.mean;
        group.variance += (channels[c].variance + offset * offset) / (double)count;
    }
    return group;
}

tl_tensor tl_fused_group_norm(tl_ctx *ctx, const tl_flow *flow, tl_group_norm norm, tl_tensor x)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_layer layer = layer_of(ctx, flow, norm.layer);
    int64_t samples = tl_size(ctx, x, 0), channels = layer.weight.value.columns;
    tl_tensor y = empty_like(ctx, x, channels);
    tl_group_norm_job job = {
        .x = rows_of(ctx, x), .out = rows_of(ctx, y), .bias = layer.bias.value.data, .silu = norm.silu};
    if (!tl_ok(ctx))
        return tl_scope_return(ctx, scope, y);

    size_t entries = (size_t)(samples * channels);
    job.cells = job.x.rows / samples;
    job.moments = TL_NEW(ctx, tl_channel_moments, entries);
    tl_parallel_for(ctx, samples * tl_divide_up(channels, TL_WIDEST_VECTOR),
                    grain_for(job.cells * TL_WIDEST_VECTOR), flow->pass.on.kernels->channel_statistics, &job);

    float *centres = TL_NEW(ctx, float, entries), *scales = TL_NEW(ctx, float, entries);
    const float *weight = layer.weight.value.data;
    int64_t width = channels / norm.groups;
    for (int64_t first = 0; first < samples * channels; first += width) {
        tl_channel_moments group = pool_moments(job.moments + first, width);
        for (int64_t i = first; i < first + width; i++) {
            centres[i] = (float)group.mean;
            scales[i] = (float)(weight[i % channels] / sqrt(group.variance + norm.epsilon));
        }
    }

    job.centres = centres;
    job.scales = scales;
    tl_parallel_for(ctx, job.x.rows, grain_for(channels), flow->pass.on.kernels->group_norm, &job);
    return tl_scope_return(ctx, scope, y);
}

tl_tensor tl_fused_attend(tl_ctx *ctx, const tl_flow *flow, tl_tensor qkv, tl_tensor places, tl_tensor bias,
                          int64_t heads)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t samples = tl_size(ctx, qkv, 0), cuboids = tl_size(ctx, places, 1),
            cells = tl_size(ctx, places, 3);
    tl_cuboid_job job = {.heads = heads,
                         .qkv = rows_of(ctx, qkv),
                         .places = rows_of(ctx, tl_reshape(ctx, places, TL_SHAPE(cuboids, cells))),
                         .bias_stride = tl_info(ctx, bias).rank > 3 ? heads * cells * cells : 0};
    int64_t channels = job.qkv.columns / 3;
    tl_tensor y = empty_like(ctx, qkv, channels);
    job.out = rows_of(ctx, y);
    bias = TL_OP("constant_pad_nd", TL_T(tl_reshape(ctx, bias, TL_SHAPE(-1))), TL_INTS(0, TL_WIDEST_VECTOR));
    job.bias = tl_floats(ctx, bias);
    if (!tl_ok(ctx))
        return tl_scope_return(ctx, scope, y);

    job.volume = job.qkv.rows / samples;
    job.scale = (float)sqrt((double)heads / (double)channels);
    tl_parallel_for(ctx, samples * cuboids, grain_for(cells * channels),
                    flow->pass.on.kernels->cuboid_attention, &job);
    return tl_scope_return(ctx, scope, y);
}
