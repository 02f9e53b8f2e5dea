/* The operator around the tiled kernels. Declared in dense.h. */
#include "base/ops.h"
#include "kernels/cpu.h"

enum { X, WEIGHT, BIAS, NORM_WEIGHT, NORM_BIAS, RESIDUAL };

typedef struct {
    const tl_cpu_kernels *kernels;
    bool gelu;
} tiled_options;

static float *values(tl_ctx *ctx, tl_tensor x)
{
    return tl_defined(x) ? tl_floats(ctx, TL_OP("contiguous", TL_T(x))) : NULL;
}

/* [depth, column] as [panel, depth, column in the panel]. */
static const float *in_panels(tl_ctx *ctx, tl_tensor matrix, int64_t panel)
{
    int64_t depth = tl_size(ctx, matrix, 0), columns = tl_size(ctx, matrix, 1);
    matrix = TL_OP("constant_pad_nd", TL_T(matrix), TL_INTS(0, tl_round_up(columns, panel) - columns));
    return values(ctx, TL_OP("transpose.int", TL_T(tl_reshape(ctx, matrix, TL_SHAPE(depth, -1, panel))),
                             TL_I(0), TL_I(1)));
}

static tl_dense_job describe(tl_ctx *ctx, const tiled_options *options, const tl_tensor *in)
{
    tl_dense_job job = {.rows = tl_size(ctx, in[X], 0),
                        .in = tl_size(ctx, in[WEIGHT], 1),
                        .out = tl_size(ctx, in[WEIGHT], 0),
                        .gelu = options->gelu,
                        .x = values(ctx, in[X]),
                        .norm_weight = values(ctx, in[NORM_WEIGHT]),
                        .norm_bias = values(ctx, in[NORM_BIAS]),
                        .bias = values(ctx, in[BIAS]),
                        .residual = values(ctx, in[RESIDUAL])};

    const int64_t counts[] = {job.rows * job.in, job.in * job.out, job.out, job.in, job.in,
                              job.rows * job.out};
    for (size_t i = 0; i < TL_COUNT(counts); i++)
        tl_check(ctx, !tl_defined(in[i]) || tl_info(ctx, in[i]).count == counts[i],
                 "the shapes of the inputs do not fit together");
    return job;
}

static tl_tensor forward(tl_ctx *ctx, const void *payload, const tl_tensor *in, tl_tensor *saved)
{
    const tiled_options *options = payload;
    for (int i = X; i < RESIDUAL; i++)
        saved[i] = in[i];
    tl_dense_job job = describe(ctx, options, in);
    tl_tensor y = tl_empty(ctx, TS_FLOAT32, TS_CPU, TL_SHAPE(job.rows, job.out));
    job.y = tl_floats(ctx, y);
    job.blocks = job.rows / TL_DENSE_TILE + 1;
    job.panels = in_panels(ctx, tl_transpose(ctx, in[WEIGHT]), options->kernels->panel);
    tl_parallel_for(ctx, job.blocks, 1, options->kernels->dense_forward, &job);
    return y;
}

static void backward(tl_ctx *ctx, const void *payload, const tl_tensor *in, tl_tensor gradient,
                     const bool *wanted, tl_tensor *out)
{
    const tiled_options *options = payload;
    tl_dense_job job = describe(ctx, options, in);
    int64_t panel = options->kernels->panel;
    /* Each block has sums of its own, which would cost more than finer shares of the work save. */
    job.blocks = TL_MIN(job.rows / TL_DENSE_TILE + 1, ts_threads());
    job.gradient = values(ctx, gradient);
    tl_tensor vectors = tl_zeros(ctx, TS_CPU, TL_SHAPE(job.blocks, job.out + 2 * job.in)), weight = {0};
    job.d_vectors = tl_floats(ctx, vectors);
    if (wanted[WEIGHT])
        weight =
            tl_zeros(ctx, TS_CPU,
                     TL_SHAPE(job.blocks, tl_round_up(job.out, TL_DENSE_STRIP), tl_round_up(job.in, panel)));
    job.d_weight = values(ctx, weight);
    if (wanted[X] || wanted[NORM_WEIGHT] || wanted[NORM_BIAS]) {
        out[X] = tl_empty(ctx, TS_FLOAT32, TS_CPU, TL_SHAPE(job.rows, job.in));
        job.d_x = tl_floats(ctx, out[X]);
        job.panels = in_panels(ctx, in[WEIGHT], panel);
    }
    tl_parallel_for(ctx, job.blocks, 1, options->kernels->dense_backward, &job);
    if (wanted[WEIGHT])
        out[WEIGHT] = tl_sum(ctx, tl_narrow(ctx, tl_narrow(ctx, weight, 1, 0, job.out), 2, 0, job.in), 0);
    const int64_t starts[] = {0, job.out, job.out + job.in, job.out + 2 * job.in};
    for (int i = 0; i < 3; i++)
        if (wanted[BIAS + i])
            out[BIAS + i] = tl_sum(ctx, tl_narrow(ctx, vectors, 1, starts[i], starts[i + 1] - starts[i]), 0);
    if (wanted[RESIDUAL])
        out[RESIDUAL] = gradient;
}

tl_tensor tl_dense_tiled(tl_ctx *ctx, const tl_cpu_kernels *kernels, tl_tensor x, tl_dense_args args)
{
    static const tl_fused_op op = {"dense", forward, backward};
    tiled_options options = {kernels, args.gelu};
    tl_tensor inputs[TS_MAX_TENSORS] = {
        x, args.linear.weight, args.linear.bias, args.norm.weight, args.norm.bias, args.residual};
    return tl_apply(ctx, &op, &options, sizeof options, inputs);
}
