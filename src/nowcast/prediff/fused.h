/* fused.h: PreDiff's layers in the CPU's own kernels, which take far fewer passes over memory than libtorch's
 * operators. They record nothing for autograd, so only sampling uses them. */
#pragma once
#include "nowcast/prediff/flow.h"

/* Whether this evaluation may use them. */
static inline bool tl_fused_applies(const tl_flow *flow)
{
    return flow->pass.forward_only && !flow->pass.keys && !tl_like_gpu(flow->pass.on);
}

/* A linear layer, with the step before it and the sum after it. */
typedef struct {
    tl_affine layer;
    const tl_affine *norm; /* a layer norm of the input, or NULL */
    bool gelu;             /* or the input passes through GELU */
    tl_tensor residual;    /* is added to the result, if it is defined */
} tl_fused_layer;

tl_tensor tl_fused_linear(tl_ctx *ctx, const tl_flow *flow, tl_fused_layer fused, tl_tensor x);
tl_tensor tl_fused_group_norm(tl_ctx *ctx, const tl_flow *flow, tl_group_norm norm, tl_tensor x);

static inline bool tl_fused_takes_cuboids(int64_t cells, int64_t head_width)
{
    return cells <= TL_CUBOID_CELLS && head_width <= TL_CUBOID_WIDTH;
}

/* [n, volume..., 3 x channel] to [n, volume..., channel]. `places` is as in tl_cuboid_job, with its cuboids
 * on the second axis and their cells on the fourth. The bias is [head, key, query], or has one for each
 * cuboid.
 */
tl_tensor tl_fused_attend(tl_ctx *ctx, const tl_flow *flow, tl_tensor qkv, tl_tensor places, tl_tensor bias,
                          int64_t heads);
