/* The RMS norm (Zhang and Sennrich, 2019): y = weight x / sqrt(mean(x^2) + eps). */
#include "base/ops.h"
#include "model/kinds.h"

#include <float.h>

static tl_tensor formula(tl_ctx *ctx, const tl_tensor *inputs, const tl_tensor *weights, double eps)
{
    int64_t rows = tl_size(ctx, inputs[0], 0), width = tl_size(ctx, weights[0], 1);
    tl_tensor x = tl_reshape(ctx, inputs[0], TL_SHAPE(rows, -1, width));
    tl_tensor mean_square = TL_OP("mean.dim", TL_T(TL_OP("square", TL_T(x))), TL_INTS(-1), TL_B(true));
    tl_tensor scale = TL_OP("rsqrt", TL_T(TL_OP("add.Scalar", TL_T(mean_square), TL_R(eps))));
    return tl_reshape(ctx, tl_mul(ctx, tl_mul(ctx, x, scale), weights[0]), TL_SHAPE(rows, -1));
}

static tl_value apply(const tl_layer *norm, double eps, tl_value x)
{
    return tl_op_formula(formula,
                         (tl_formula_operands){.inputs = {x}, .weights = {&norm->weight}, .parameter = eps});
}

/* PyTorch's default eps is that of the type that it computes in, which is float32 here in any precision. */
const tl_norm_kind tl_rms_norm = {
    .kind = {"rms_norm", .anemoi_class = "torch.nn.RMSNorm", .anemoi_arguments = "eps"},
    .eps = FLT_EPSILON,
    .default_eps_varies = true,
    .apply = apply};
