/* ops.h: the operators that are used often enough to deserve a name. Others go through TL_OP. */
#pragma once
#include "base/tensor.h"

tl_tensor tl_zeros(tl_ctx *ctx, ts_device device, tl_shape shape);
tl_tensor tl_cast(tl_ctx *ctx, tl_tensor x, ts_dtype dtype);
int64_t tl_size(tl_ctx *ctx, tl_tensor x, int dim);

tl_tensor tl_add(tl_ctx *ctx, tl_tensor a, tl_tensor b);
tl_tensor tl_sub(tl_ctx *ctx, tl_tensor a, tl_tensor b);
tl_tensor tl_mul(tl_ctx *ctx, tl_tensor a, tl_tensor b);
tl_tensor tl_scale(tl_ctx *ctx, tl_tensor x, double factor);
tl_tensor tl_sum(tl_ctx *ctx, tl_tensor x, int dim);

tl_tensor tl_transpose(tl_ctx *ctx, tl_tensor matrix);
tl_tensor tl_reshape(tl_ctx *ctx, tl_tensor x, tl_shape shape);
/* A view of `count` entries from `first` on. */
tl_tensor tl_narrow(tl_ctx *ctx, tl_tensor x, int dim, int64_t first, int64_t count);
/* A view of one entry of the first axis, without that axis; and the reverse. */
tl_tensor tl_select(tl_ctx *ctx, tl_tensor x, int64_t index);
tl_tensor tl_stacked(tl_ctx *ctx, const tl_tensor *parts, size_t count);
tl_tensor tl_gather(tl_ctx *ctx, tl_tensor x, int dim, tl_tensor indices);
/* Undefined entries are left out; if all are, the result is undefined. */
tl_tensor tl_cat(tl_ctx *ctx, int dim, const tl_tensor *parts, size_t count);
#define TL_CAT(dim, ...) tl_cat(ctx, dim, (tl_tensor[]){__VA_ARGS__}, TL_COUNT(((tl_tensor[]){__VA_ARGS__})))
/* In place. Converts type and device. */
void tl_copy(tl_ctx *ctx, tl_tensor to, tl_tensor from);
