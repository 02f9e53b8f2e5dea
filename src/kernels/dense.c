#include "kernels/dense.h"

#include "base/ops.h"
#include "kernels/cpu.h"

enum { X, WEIGHT, BIAS, NORM_WEIGHT, NORM_BIAS, RESIDUAL };
enum { ACTIVATED, MEAN, INVERSE_STDEV };

typedef struct {
    bool gelu;
    ts_dtype products;
} dense_options;

/* The input of the product and, for a norm, its statistics. */
static void activate(tl_ctx *ctx, const dense_options *options, const tl_tensor *in, tl_tensor out[3])
{
    if (tl_defined(in[NORM_WEIGHT])) {
        int64_t width = tl_size(ctx, in[X], 1);
        tl_call(ctx, "native_layer_norm",
                TL_ARGS(TL_T(in[X]), TL_INTS(width), TL_T(in[NORM_WEIGHT]), TL_T(in[NORM_BIAS]),
                        TL_R(TL_NORM_EPSILON)),
                out, 3);
    } else {
        out[ACTIVATED] = options->gelu ? TL_OP("gelu", TL_T(in[X])) : in[X];
    }
    out[ACTIVATED] = tl_cast(ctx, out[ACTIVATED], options->products);
}

static tl_tensor forward(tl_ctx *ctx, const void *payload, const tl_tensor *in, tl_tensor *saved)
{
    const dense_options *options = payload;
    for (int i = X; i < RESIDUAL; i++)
        saved[i] = in[i];
    tl_tensor a[3] = {0};
    activate(ctx, options, in, a);
    tl_tensor weight = tl_cast(ctx, in[WEIGHT], options->products);
    tl_tensor bias = tl_defined(in[BIAS]) ? tl_cast(ctx, in[BIAS], options->products) : in[BIAS];
    tl_tensor y = TL_OP("linear", TL_T(a[ACTIVATED]), TL_T(weight), TL_T(bias));
    if (!tl_defined(in[RESIDUAL]))
        return y;
    return TL_OP("add_.Tensor", TL_T(tl_cast(ctx, y, TS_FLOAT32)), TL_T(in[RESIDUAL]));
}

static void backward(tl_ctx *ctx, const void *payload, const tl_tensor *in, tl_tensor gradient,
                     const bool *wanted, tl_tensor *out)
{
    const dense_options *options = payload;
    if (wanted[RESIDUAL])
        out[RESIDUAL] = gradient;
    if (wanted[BIAS])
        out[BIAS] = tl_sum(ctx, gradient, 0);
    tl_tensor g = tl_cast(ctx, gradient, options->products), a[3] = {0};
    activate(ctx, options, in, a);
    if (wanted[WEIGHT])
        out[WEIGHT] = tl_cast(ctx, TL_OP("mm", TL_T(tl_transpose(ctx, g)), TL_T(a[ACTIVATED])), TS_FLOAT32);
    if (!wanted[X] && !wanted[NORM_WEIGHT] && !wanted[NORM_BIAS])
        return;

    tl_tensor da = TL_OP("mm", TL_T(g), TL_T(tl_cast(ctx, in[WEIGHT], options->products)));
    da = tl_cast(ctx, da, (ts_dtype)tl_info(ctx, in[X]).dtype);
    if (tl_defined(in[NORM_WEIGHT])) {
        tl_tensor results[3];
        int64_t width = tl_size(ctx, in[X], 1);
        out[X] = tl_call(ctx, "native_layer_norm_backward",
                         TL_ARGS(TL_T(da), TL_T(in[X]), TL_INTS(width), TL_T(a[MEAN]), TL_T(a[INVERSE_STDEV]),
                                 TL_T(in[NORM_WEIGHT]), TL_T(in[NORM_BIAS]), TL_BOOLS(true, true, true)),
                         results, 3);
        out[NORM_WEIGHT] = results[1];
        out[NORM_BIAS] = results[2];
    } else {
        out[X] = options->gelu ? TL_OP("gelu_backward", TL_T(da), TL_T(in[X])) : da;
    }
}

tl_tensor tl_dense_plain(tl_ctx *ctx, tl_tensor x, tl_dense_args args)
{
    static const tl_fused_op op = {"dense", forward, backward};
    dense_options options = {args.gelu, args.products};
    tl_tensor inputs[TS_MAX_TENSORS] = {
        x, args.linear.weight, args.linear.bias, args.norm.weight, args.norm.bias, args.residual};
    return tl_apply(ctx, &op, &options, sizeof options, inputs);
}

tl_tensor tl_dense(tl_ctx *ctx, tl_tensor x, tl_dense_args args)
{
    ts_info weight = tl_info(ctx, args.linear.weight);
    /* Without wide vectors, libtorch's products win. */
    const tl_cpu_kernels *const *sets = tl_cpu_sets();
    if (weight.device == TS_CPU && args.products == TS_FLOAT32 && weight.count <= 1 << 18 && sets[1])
        return tl_dense_tiled(ctx, sets[0], x, args);
    return tl_dense_plain(ctx, x, args);
}
