#include "optim/lora.h"

#include "base/ops.h"
#include "base/random.h"

#include <math.h>

const char *const tl_lora_names[TL_LORA_TENSORS] = {[TL_LORA_START] = "start",
                                                    [TL_LORA_DOWN] = "down",
                                                    [TL_LORA_DOWN_MEAN] = "down_mean",
                                                    [TL_LORA_DOWN_SQUARE] = "down_square",
                                                    [TL_LORA_UP] = "up",
                                                    [TL_LORA_UP_MEAN] = "up_mean",
                                                    [TL_LORA_UP_SQUARE] = "up_square"};

tl_lora *tl_lora_new(tl_workspace *memory, int64_t out, int64_t in, int rank, double scale, uint64_t seed,
                     uint64_t stream)
{
    tl_ctx *ctx = memory->ctx;
    tl_lora *adapter = TL_NEW(ctx, tl_lora, 1);
    adapter->scale = scale;
    adapter->tensors[TL_LORA_START] = tl_take_tensor(memory, TL_SHAPE(out, in));
    for (int t = TL_LORA_DOWN; t <= TL_LORA_DOWN_SQUARE; t++)
        adapter->tensors[t] = tl_take_tensor(memory, TL_SHAPE(rank, in));
    for (int t = TL_LORA_UP; t <= TL_LORA_UP_SQUARE; t++)
        adapter->tensors[t] = tl_take_tensor(memory, TL_SHAPE(out, rank));
    if (!tl_live(memory))
        return adapter;

    tl_scope scope = tl_scope_open(ctx);
    tl_random random = tl_random_stream(seed, stream);
    float *values = TL_NEW(ctx, float, (size_t)(rank * in));
    for (int64_t i = 0; i < rank * in; i++)
        values[i] = (float)(tl_random_uniform(&random, -1, 1) / sqrt((double)in));
    tl_copy(ctx, adapter->tensors[TL_LORA_DOWN], tl_from_floats(ctx, values, TS_CPU, TL_SHAPE(rank, in)));
    tl_scope_close(ctx, scope);
    return adapter;
}

static tl_tensor scaled_product(tl_ctx *ctx, const tl_lora *adapter, tl_tensor a, tl_tensor b)
{
    return tl_scale(ctx, TL_OP("mm", TL_T(a), TL_T(b)), adapter->scale);
}

/* A factor is followed by its two moments. */
static void update_factor(tl_workspace *w, const tl_adamw *adamw, const tl_tensor *factor, tl_tensor gradient)
{
    tl_ctx *ctx = w->ctx;
    tl_adamw_update(w, adamw, tl_matrix_of(ctx, factor[0]), tl_matrix_of(ctx, gradient),
                    tl_matrix_of(ctx, factor[1]), tl_matrix_of(ctx, factor[2]));
}

void tl_lora_update(tl_workspace *w, const tl_lora *adapter, const tl_adamw *adamw, tl_tensor weight,
                    tl_tensor gradient)
{
    tl_ctx *ctx = w->ctx;
    tl_scope scope = tl_scope_open(ctx);
    const tl_tensor *t = adapter->tensors;
    tl_tensor d_down = scaled_product(ctx, adapter, tl_transpose(ctx, t[TL_LORA_UP]), gradient);
    tl_tensor d_up = scaled_product(ctx, adapter, gradient, tl_transpose(ctx, t[TL_LORA_DOWN]));

    update_factor(w, adamw, t + TL_LORA_DOWN, d_down);
    update_factor(w, adamw, t + TL_LORA_UP, d_up);
    TL_OP("addmm.out", TL_T(t[TL_LORA_START]), TL_T(t[TL_LORA_UP]), TL_T(t[TL_LORA_DOWN]), TL_I(1),
          TL_R(adapter->scale), TL_T(weight));
    tl_scope_close(ctx, scope);
}
