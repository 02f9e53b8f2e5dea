#include "kernels/window.h"

#include "base/ops.h"

#include <math.h>

enum { QUERY, KEY, VALUE, BLOCK = 128 };

/* Some queries, and the keys that they reach. Tensors are float32 [sample, head, node, width]. */
typedef struct {
    int64_t first, count, first_key, keys;
    tl_tensor q, k, v;
    tl_tensor weights; /* [sample, head, query, key] */
    double scale;
} block;

/* A view of some nodes of one of `parts` runs of columns. */
static tl_tensor heads_of(tl_ctx *ctx, const tl_window *window, tl_tensor x, int parts, int part,
                          int64_t first, int64_t count)
{
    int64_t width = tl_size(ctx, x, 1) / (parts * window->heads);
    x = TL_OP("view", TL_T(x), TL_INTS(-1, window->nodes, parts, window->heads, width));
    x = TL_OP("select.int", TL_T(tl_narrow(ctx, x, 1, first, count)), TL_I(2), TL_I(part));
    return TL_OP("transpose.int", TL_T(x), TL_I(1), TL_I(2));
}

static tl_tensor product(tl_ctx *ctx, tl_tensor a, tl_tensor b)
{
    return TL_OP("matmul", TL_T(a), TL_T(b));
}

static tl_tensor turned(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("transpose.int", TL_T(x), TL_I(2), TL_I(3));
}

static block attend(tl_ctx *ctx, const tl_window *window, tl_tensor qkv, int64_t first)
{
    block b = {first, TL_MIN(BLOCK, window->nodes - first), .first_key = TL_MAX(first - window->reach, 0)};
    b.keys = TL_MIN(first + b.count + window->reach, window->nodes) - b.first_key;
    b.q = tl_cast(ctx, heads_of(ctx, window, qkv, 3, QUERY, first, b.count), TS_FLOAT32);
    b.k = tl_cast(ctx, heads_of(ctx, window, qkv, 3, KEY, b.first_key, b.keys), TS_FLOAT32);
    b.v = tl_cast(ctx, heads_of(ctx, window, qkv, 3, VALUE, b.first_key, b.keys), TS_FLOAT32);
    b.scale = 1 / sqrt((double)tl_size(ctx, b.q, 3));
    /* The logarithm of a band of ones: zero within reach, and minus infinity beyond. */
    tl_tensor band = tl_empty(ctx, TS_FLOAT32, tl_info(ctx, qkv).device, TL_SHAPE(b.count, b.keys));
    TL_OP("fill_.Scalar", TL_T(band), TL_R(1));
    TL_OP("tril_", TL_T(band), TL_I(first - b.first_key + window->reach));
    TL_OP("triu_", TL_T(band), TL_I(first - b.first_key - window->reach));
    tl_tensor logits = product(ctx, tl_scale(ctx, b.q, b.scale), turned(ctx, b.k));
    TL_OP("add_.Tensor", TL_T(logits), TL_T(TL_OP("log_", TL_T(band))));
    b.weights = TL_OP("softmax.int", TL_T(logits), TL_I(3));
    return b;
}

static tl_tensor forward(tl_ctx *ctx, const void *options, const tl_tensor *in, tl_tensor *saved)
{
    const tl_window *window = options;
    tl_tensor qkv = saved[0] = in[0];
    ts_info info = tl_info(ctx, qkv);
    tl_tensor out = tl_empty(ctx, TS_FLOAT32, info.device, TL_SHAPE(info.shape[0], info.shape[1] / 3));
    for (int64_t first = 0; tl_ok(ctx) && first < window->nodes; first += BLOCK) {
        tl_scope scope = tl_scope_open(ctx);
        block b = attend(ctx, window, qkv, first);
        tl_copy(ctx, heads_of(ctx, window, out, 1, 0, first, b.count), product(ctx, b.weights, b.v));
        tl_scope_close(ctx, scope);
    }
    return out;
}

static void backward(tl_ctx *ctx, const void *options, const tl_tensor *saved, tl_tensor gradient,
                     const bool *wanted, tl_tensor *out)
{
    (void)wanted;
    const tl_window *window = options;
    ts_info info = tl_info(ctx, saved[0]);
    tl_tensor total = tl_zeros(ctx, info.device, TL_SHAPE(info.shape[0], info.shape[1]));
    gradient = TL_OP("contiguous", TL_T(gradient));
    for (int64_t first = 0; tl_ok(ctx) && first < window->nodes; first += BLOCK) {
        tl_scope scope = tl_scope_open(ctx);
        block b = attend(ctx, window, saved[0], first);
        tl_tensor g = heads_of(ctx, window, gradient, 1, 0, first, b.count);
        tl_tensor d_logits = TL_OP("_softmax_backward_data", TL_T(product(ctx, g, turned(ctx, b.v))),
                                   TL_T(b.weights), TL_I(3), TL_I(TS_FLOAT32));
        const tl_tensor parts[] = {product(ctx, d_logits, b.k), product(ctx, turned(ctx, d_logits), b.q),
                                   product(ctx, turned(ctx, b.weights), g)};
        for (int p = QUERY; p <= VALUE; p++)
            TL_OP("add_.Tensor",
                  TL_T(heads_of(ctx, window, total, 3, p, p == QUERY ? first : b.first_key,
                                p == QUERY ? b.count : b.keys)),
                  TL_T(p == VALUE ? parts[p] : tl_scale(ctx, parts[p], b.scale)));
        tl_scope_close(ctx, scope);
    }
    out[0] = tl_cast(ctx, total, (ts_dtype)info.dtype);
}

tl_tensor tl_window_attention(tl_ctx *ctx, tl_tensor qkv, tl_window window)
{
    static const tl_fused_op op = {"window attention", forward, backward};
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor inputs[TS_MAX_TENSORS] = {TL_OP("contiguous", TL_T(qkv))};
    return tl_scope_return(ctx, scope, tl_apply(ctx, &op, &window, sizeof window, inputs));
}
