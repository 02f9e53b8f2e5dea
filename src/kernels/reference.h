/* reference.h: the kernels' equations in libtorch's ordinary operators, which autograd differentiates. They
 * are what the kernels are checked against. All tensors are float32, and none is changed in place unless that
 * is said. */
#pragma once
#include "kernels/adamw.h"
#include "kernels/bound.h"
#include "kernels/tiles.h"

/* As tl_activate. The weight and the bias may be undefined. */
tl_tensor tl_reference_activate(tl_ctx *ctx, tl_tensor x, tl_tensor weight, tl_tensor bias);
/* q, k and v: [node, C]. e: [edge, C]. Returns what attention.h adds. */
tl_tensor tl_reference_attention(tl_ctx *ctx, tl_links links, int heads, tl_tensor q, tl_tensor k,
                                 tl_tensor v, tl_tensor e);
/* What window.h writes, for all nodes at once. */
tl_tensor tl_reference_window(tl_ctx *ctx, int heads, int64_t reach, tl_tensor q, tl_tensor k, tl_tensor v);
/* The columns are on the host. */
tl_tensor tl_reference_bound(tl_ctx *ctx, const tl_bound *bound, tl_tensor y);
/* Zero where the target is NaN, with no gradient there either. */
tl_tensor tl_reference_squared_error(tl_ctx *ctx, tl_tensor forecast, tl_tensor target);
/* Of members [member, row, column]: the mean of |x - target|, and that of |x - x'| over all ordered pairs
 * with the equal ones. Both are zero where the target is NaN. */
void tl_reference_crps_terms(tl_ctx *ctx, tl_tensor members, tl_tensor target, tl_tensor terms[2]);
/* In place. */
void tl_reference_adamw(tl_ctx *ctx, const tl_adamw *adamw, tl_tensor value, tl_tensor gradient,
                        tl_tensor mean, tl_tensor square);
/* An index for libtorch's operators. */
tl_tensor tl_index_tensor(tl_ctx *ctx, const int32_t *values, int64_t count, ts_device device);
