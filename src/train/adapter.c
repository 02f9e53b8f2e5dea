#include "train/adapter.h"

#include "base/ops.h"
#include "base/random.h"

#include <math.h>

const char *const tl_adapter_names[TL_ADAPTER_TENSORS] = {"start", "down",    "down_mean", "down_square",
                                                          "up",    "up_mean", "up_square"};

tl_adapter *tl_adapter_new(tl_ctx *ctx, tl_tensor weight, int rank, double scale, uint64_t seed,
                           uint64_t stream)
{
    ts_info info = tl_info(ctx, weight);
    int64_t out = info.shape[0], in = info.shape[1];
    tl_adapter *adapter = TL_NEW(ctx, tl_adapter, 1);
    adapter->scale = scale;
    for (int t = 0; t < TL_ADAPTER_TENSORS; t++)
        adapter->tensors[t] = tl_zeros(
            ctx, info.device, TL_SHAPE(t >= TL_DOWN && t < TL_UP ? rank : out, t >= TL_UP ? rank : in));
    tl_scope scope = tl_scope_open(ctx);
    tl_random random = tl_random_stream(seed, stream);
    float *values = TL_NEW(ctx, float, (size_t)(rank * in));
    for (int64_t i = 0; i < rank * in; i++)
        values[i] = (float)(tl_random_uniform(&random, -1, 1) / sqrt((double)in));
    tl_copy(ctx, adapter->tensors[TL_DOWN], tl_from_floats(ctx, values, TS_CPU, TL_SHAPE(rank, in)));
    tl_scope_close(ctx, scope);
    return adapter;
}

static tl_tensor scaled_product(tl_ctx *ctx, const tl_adapter *adapter, tl_tensor a, tl_tensor b)
{
    return tl_scale(ctx, TL_OP("mm", TL_T(a), TL_T(b)), adapter->scale);
}

void tl_adapter_update(tl_ctx *ctx, const tl_adapter *adapter, const tl_adamw *adamw, tl_tensor weight,
                       tl_tensor gradient)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    const tl_tensor *t = adapter->tensors;
    tl_tensor d_down = scaled_product(ctx, adapter, tl_transpose(ctx, t[TL_UP]), gradient);
    tl_tensor d_up = scaled_product(ctx, adapter, gradient, tl_transpose(ctx, t[TL_DOWN]));
    tl_adamw_update(ctx, adamw, t[TL_DOWN], d_down, t[TL_DOWN_MEAN], t[TL_DOWN_SQUARE]);
    tl_adamw_update(ctx, adamw, t[TL_UP], d_up, t[TL_UP_MEAN], t[TL_UP_SQUARE]);
    tl_copy(ctx, weight, tl_add(ctx, t[TL_START], scaled_product(ctx, adapter, t[TL_UP], t[TL_DOWN])));
    tl_scope_close(ctx, scope);
}
