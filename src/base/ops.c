#include "base/ops.h"

tl_tensor tl_zeros(tl_ctx *ctx, ts_device device, tl_shape shape)
{
    tl_scope scope = tl_scope_open(ctx);
    return tl_scope_return(ctx, scope, TL_OP("zero_", TL_T(tl_empty(ctx, TS_FLOAT32, device, shape))));
}

tl_tensor tl_cast(tl_ctx *ctx, tl_tensor x, ts_dtype dtype)
{
    return tl_convert(ctx, x, dtype, tl_info(ctx, x).device);
}

int64_t tl_size(tl_ctx *ctx, tl_tensor x, int dim)
{
    return tl_info(ctx, x).shape[dim];
}

tl_tensor tl_add(tl_ctx *ctx, tl_tensor a, tl_tensor b)
{
    return TL_OP("add.Tensor", TL_T(a), TL_T(b));
}

tl_tensor tl_sub(tl_ctx *ctx, tl_tensor a, tl_tensor b)
{
    return TL_OP("sub.Tensor", TL_T(a), TL_T(b));
}

tl_tensor tl_mul(tl_ctx *ctx, tl_tensor a, tl_tensor b)
{
    return TL_OP("mul.Tensor", TL_T(a), TL_T(b));
}

tl_tensor tl_scale(tl_ctx *ctx, tl_tensor x, double factor)
{
    return TL_OP("mul.Scalar", TL_T(x), TL_R(factor));
}

tl_tensor tl_sum(tl_ctx *ctx, tl_tensor x, int dim)
{
    return TL_OP("sum.dim_IntList", TL_T(x), TL_INTS(dim), TL_B(false), TL_I(TS_FLOAT32));
}

tl_tensor tl_transpose(tl_ctx *ctx, tl_tensor matrix)
{
    return TL_OP("t", TL_T(matrix));
}

tl_tensor tl_reshape(tl_ctx *ctx, tl_tensor x, tl_shape shape)
{
    ts_arg sizes = {TS_INTS, (size_t)shape.rank, {.integers = shape.sizes}};
    return TL_OP("reshape", TL_T(x), sizes);
}

tl_tensor tl_narrow(tl_ctx *ctx, tl_tensor x, int dim, int64_t first, int64_t count)
{
    return TL_OP("narrow", TL_T(x), TL_I(dim), TL_I(first), TL_I(count));
}

tl_tensor tl_select(tl_ctx *ctx, tl_tensor x, int64_t index)
{
    return TL_OP("select.int", TL_T(x), TL_I(0), TL_I(index));
}

tl_tensor tl_stacked(tl_ctx *ctx, const tl_tensor *parts, size_t count)
{
    return TL_OP("stack", tl_arg_tensors(ctx, parts, count));
}

tl_tensor tl_gather(tl_ctx *ctx, tl_tensor x, int dim, tl_tensor indices)
{
    return TL_OP("index_select", TL_T(x), TL_I(dim), TL_T(indices));
}

tl_tensor tl_cat(tl_ctx *ctx, int dim, const tl_tensor *parts, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor *defined = TL_NEW(ctx, tl_tensor, count);
    size_t n = 0;
    for (size_t i = 0; i < count; i++)
        if (tl_defined(parts[i]))
            defined[n++] = parts[i];

    tl_tensor joined = defined[0];
    if (n > 1)
        joined = TL_OP("cat", tl_arg_tensors(ctx, defined, n), TL_I(dim));
    return tl_scope_return(ctx, scope, joined);
}

void tl_copy(tl_ctx *ctx, tl_tensor to, tl_tensor from)
{
    TL_OP("copy_", TL_T(to), TL_T(from));
}
