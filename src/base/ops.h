/* ops.h: the operators that are used often enough to deserve a name. Others go through TL_OP. */
#pragma once
#include "base/tensor.h"

/* The result is float32. */
tl_tensor tl_zeros(tl_ctx *ctx, ts_device device, tl_shape shape);
tl_tensor tl_cast(tl_ctx *ctx, tl_tensor x, ts_dtype dtype);
int64_t tl_size(tl_ctx *ctx, tl_tensor x, int dim);

tl_tensor tl_add(tl_ctx *ctx, tl_tensor a, tl_tensor b);
tl_tensor tl_sub(tl_ctx *ctx, tl_tensor a, tl_tensor b);
tl_tensor tl_mul(tl_ctx *ctx, tl_tensor a, tl_tensor b);
tl_tensor tl_scale(tl_ctx *ctx, tl_tensor x, double factor);
/* Sums in float32, and drops the axis. */
tl_tensor tl_sum(tl_ctx *ctx, tl_tensor x, int dim);

tl_tensor tl_transpose(tl_ctx *ctx, tl_tensor matrix);
tl_tensor tl_reshape(tl_ctx *ctx, tl_tensor x, tl_shape shape);
/* A view of `count` entries from `first` on. */
tl_tensor tl_narrow(tl_ctx *ctx, tl_tensor x, int dim, int64_t first, int64_t count);
/* A view of one entry of the first axis, without that axis. */
tl_tensor tl_select(tl_ctx *ctx, tl_tensor x, int64_t index);
/* Joins tensors of one shape along a new first axis. */
tl_tensor tl_stacked(tl_ctx *ctx, const tl_tensor *parts, size_t count);
/* Copies the entries at `indices` along an axis, as index_select does. */
tl_tensor tl_gather(tl_ctx *ctx, tl_tensor x, int dim, tl_tensor indices);
/* Joins tensors along an axis. Undefined ones are left out; if all are, the result is undefined. */
tl_tensor tl_cat(tl_ctx *ctx, int dim, const tl_tensor *parts, size_t count);
#define TL_CAT(dim, ...) tl_cat(ctx, dim, (tl_tensor[]){__VA_ARGS__}, TL_COUNT(((tl_tensor[]){__VA_ARGS__})))
/* Overwrites `to`, converting the type and the device. */
void tl_copy(tl_ctx *ctx, tl_tensor to, tl_tensor from);
