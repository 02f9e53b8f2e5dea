#include "kernels/reference.h"

#include "base/ops.h"

#include <math.h>

tl_tensor tl_index_tensor(tl_ctx *ctx, const int32_t *values, int64_t count, ts_device device)
{
    int64_t *wide = TL_NEW(ctx, int64_t, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        wide[i] = values[i];
    return tl_from_integers(ctx, wide, device, count);
}

tl_tensor tl_reference_activate(tl_ctx *ctx, tl_tensor x, tl_tensor weight, tl_tensor bias)
{
    if (!tl_defined(weight))
        return TL_OP("gelu", TL_T(x));
    int64_t width = tl_size(ctx, weight, 0);
    tl_tensor y = TL_OP("layer_norm", TL_T(tl_reshape(ctx, x, TL_SHAPE(-1, width))), TL_INTS(width),
                        TL_T(weight), TL_T(bias));
    return TL_OP("reshape_as", TL_T(y), TL_T(x));
}

/* logits and the result: [edge, head]. */
static tl_tensor softmax_by_target(tl_ctx *ctx, tl_tensor target, int64_t n_targets, tl_tensor logits)
{
    ts_info info = tl_info(ctx, logits);
    tl_tensor zeros = tl_zeros(ctx, info.device, TL_SHAPE(n_targets, info.shape[1]));
    tl_tensor spread = TL_OP("expand_as", TL_T(tl_reshape(ctx, target, TL_SHAPE(-1, 1))), TL_T(logits));
    tl_tensor top = TL_OP("scatter_reduce.two", TL_T(zeros), TL_I(0), TL_T(spread),
                          TL_T(TL_OP("detach", TL_T(logits))), TL_S("amax"), TL_B(false));
    tl_tensor weights = TL_OP("exp", TL_T(tl_sub(ctx, logits, tl_gather(ctx, top, 0, target))));
    tl_tensor total = TL_OP("index_add", TL_T(zeros), TL_I(0), TL_T(target), TL_T(weights));
    return TL_OP("div.Tensor", TL_T(weights), TL_T(tl_gather(ctx, total, 0, target)));
}

tl_tensor tl_reference_attention(tl_ctx *ctx, tl_links links, int heads, tl_tensor q, tl_tensor k,
                                 tl_tensor v, tl_tensor e)
{
    ts_info info = tl_info(ctx, q);
    int64_t width = info.shape[1] / heads;
    tl_shape by_head = TL_SHAPE(-1, heads, width);
    tl_tensor source = tl_index_tensor(ctx, links.source, links.n_edges, info.device),
              target = tl_index_tensor(ctx, links.target, links.n_edges, info.device);
    tl_tensor key = tl_add(ctx, tl_gather(ctx, k, 0, source), e),
              value = tl_add(ctx, tl_gather(ctx, v, 0, source), e);
    tl_tensor logits =
        tl_sum(ctx, tl_reshape(ctx, tl_mul(ctx, tl_gather(ctx, q, 0, target), key), by_head), 2);
    tl_tensor alpha =
        softmax_by_target(ctx, target, links.n_targets, tl_scale(ctx, logits, 1 / sqrt((double)width)));
    tl_tensor messages =
        tl_mul(ctx, TL_OP("unsqueeze", TL_T(alpha), TL_I(2)), tl_reshape(ctx, value, by_head));
    return TL_OP("index_add", TL_T(TL_OP("zeros_like", TL_T(q))), TL_I(0), TL_T(target),
                 TL_T(TL_OP("reshape_as", TL_T(messages), TL_T(e))));
}

/* [head, node, width] */
static tl_tensor heads_first(tl_ctx *ctx, int heads, tl_tensor x)
{
    return TL_OP("transpose.int", TL_T(tl_reshape(ctx, x, TL_SHAPE(tl_size(ctx, x, 0), heads, -1))), TL_I(0),
                 TL_I(1));
}

tl_tensor tl_reference_window(tl_ctx *ctx, int heads, int64_t reach, tl_tensor q, tl_tensor k, tl_tensor v)
{
    ts_info info = tl_info(ctx, q);
    int64_t nodes = info.shape[0], width = info.shape[1] / heads;
    float *mask = TL_NEW(ctx, float, (size_t)(nodes * nodes));
    for (int64_t i = 0; i < nodes; i++)
        for (int64_t j = 0; j < nodes; j++)
            mask[i * nodes + j] = j < i - reach || j > i + reach ? -INFINITY : 0;
    tl_tensor keys = TL_OP("transpose.int", TL_T(heads_first(ctx, heads, k)), TL_I(1), TL_I(2)),
              logits = tl_scale(ctx, TL_OP("bmm", TL_T(heads_first(ctx, heads, q)), TL_T(keys)),
                                1 / sqrt((double)width)),
              masked = tl_add(ctx, logits, tl_from_floats(ctx, mask, info.device, TL_SHAPE(nodes, nodes))),
              out = TL_OP("bmm", TL_T(TL_OP("softmax.int", TL_T(masked), TL_I(2))),
                          TL_T(heads_first(ctx, heads, v)));
    return TL_OP("reshape_as", TL_T(TL_OP("transpose.int", TL_T(out), TL_I(0), TL_I(1))), TL_T(q));
}

tl_tensor tl_reference_bound(tl_ctx *ctx, const tl_bound *bound, tl_tensor y)
{
    tl_tensor columns = tl_index_tensor(ctx, bound->columns, bound->count, tl_info(ctx, y).device);
    tl_tensor unbounded = tl_gather(ctx, y, 1, columns);
    tl_tensor x = TL_OP("hardtanh", TL_T(unbounded), TL_R(bound->low), TL_R(bound->high));
    if (bound->leaky)
        x = TL_OP("lerp.Scalar", TL_T(x), TL_T(unbounded), TL_R(0.01));
    if (bound->total >= 0)
        x = tl_mul(ctx, x, tl_narrow(ctx, y, 1, bound->total, 1));
    return TL_OP("index_copy", TL_T(y), TL_I(1), TL_T(columns), TL_T(x));
}

tl_tensor tl_reference_squared_error(tl_ctx *ctx, tl_tensor forecast, tl_tensor target)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor error = TL_OP("masked_fill_.Scalar", TL_T(tl_sub(ctx, forecast, target)),
                            TL_T(TL_OP("isnan", TL_T(target))), TL_R(0));
    return tl_scope_return(ctx, scope, TL_OP("square", TL_T(error)));
}

void tl_reference_crps_terms(tl_ctx *ctx, tl_tensor members, tl_tensor target, tl_tensor terms[2])
{
    int64_t count = tl_size(ctx, members, 0);
    tl_tensor present = TL_OP("isfinite", TL_T(target)), gaps = TL_OP("zeros_like", TL_T(target));
    for (int64_t m = 0; m < count; m++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor apart = TL_OP("abs", TL_T(tl_sub(ctx, members, tl_narrow(ctx, members, 0, m, 1))));
        gaps = tl_scope_return(ctx, scope, tl_add(ctx, gaps, tl_sum(ctx, apart, 0)));
    }
    tl_tensor errors = TL_OP("abs", TL_T(tl_sub(ctx, members, TL_OP("nan_to_num", TL_T(target)))));
    terms[0] = tl_mul(ctx, tl_scale(ctx, tl_sum(ctx, errors, 0), 1 / (double)count), present);
    terms[1] = tl_mul(ctx, tl_scale(ctx, gaps, 1 / (double)(count * count)), present);
}

void tl_reference_adamw(tl_ctx *ctx, const tl_adamw *adamw, tl_tensor value, tl_tensor gradient,
                        tl_tensor mean, tl_tensor square)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    tl_tensor g = TL_OP("clamp", TL_T(gradient), TL_R(-adamw->clip), TL_R(adamw->clip));
    TL_OP("lerp_.Scalar", TL_T(mean), TL_T(g), TL_R(1 - adamw->beta1));
    TL_OP("mul_.Scalar", TL_T(square), TL_R(adamw->beta2));
    TL_OP("addcmul_", TL_T(square), TL_T(g), TL_T(g), TL_R(1 - adamw->beta2));
    tl_tensor root =
        TL_OP("sqrt", TL_T(tl_scale(ctx, square, 1 / (1 - pow(adamw->beta2, (double)adamw->step)))));
    TL_OP("add_.Scalar", TL_T(root), TL_R(adamw->epsilon));
    TL_OP("mul_.Scalar", TL_T(value), TL_R(1 - adamw->rate * adamw->weight_decay));
    TL_OP("addcdiv_", TL_T(value), TL_T(mean), TL_T(root),
          TL_R(-adamw->rate / (1 - pow(adamw->beta1, (double)adamw->step))));
    tl_scope_close(ctx, scope);
}
