/* Graph attention written as its equation. It is the reference for the fused kernels, and what a GPU runs. */
#include "kernels/attention.h"

#include "base/ops.h"

#include <math.h>

/* Part `part` of [sample * node, parts * C], as float32 [sample, node, head, width]. */
static tl_tensor split(tl_ctx *ctx, tl_tensor packed, int part, int64_t nodes, int64_t heads, int64_t width)
{
    tl_tensor columns = tl_narrow(ctx, packed, 1, part * heads * width, heads * width);
    return tl_reshape(ctx, tl_cast(ctx, columns, TS_FLOAT32), TL_SHAPE(-1, nodes, heads, width));
}

/* logits and the result: [sample, edge, head]. */
static tl_tensor softmax_by_target(tl_ctx *ctx, const tl_adjacency *edges, tl_tensor logits)
{
    ts_info info = tl_info(ctx, logits);
    tl_tensor zeros = tl_zeros(ctx, info.device, TL_SHAPE(info.shape[0], edges->n_targets, info.shape[2]));
    tl_tensor targets =
        TL_OP("expand_as", TL_T(tl_reshape(ctx, edges->target_index, TL_SHAPE(1, -1, 1))), TL_T(logits));
    tl_tensor top = TL_OP("scatter_reduce.two", TL_T(zeros), TL_I(1), TL_T(targets),
                          TL_T(TL_OP("detach", TL_T(logits))), TL_S("amax"), TL_B(false));
    tl_tensor weights = TL_OP("exp", TL_T(tl_sub(ctx, logits, tl_gather(ctx, top, 1, edges->target_index))));
    tl_tensor total = TL_OP("index_add", TL_T(zeros), TL_I(1), TL_T(edges->target_index), TL_T(weights));
    return TL_OP("div.Tensor", TL_T(weights), TL_T(tl_gather(ctx, total, 1, edges->target_index)));
}

tl_tensor tl_attention_plain(tl_ctx *ctx, tl_attention_args args)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_adjacency *edges = args.edges;
    int64_t heads = args.heads, width = tl_size(ctx, args.edge_layer.bias, 0) / heads;
    bool apart = tl_defined(args.sources);
    tl_tensor sources = apart ? args.sources : args.targets;
    tl_tensor q = split(ctx, args.targets, 0, edges->n_targets, heads, width);
    tl_tensor self = split(ctx, args.targets, 1, edges->n_targets, heads, width);
    tl_tensor k = split(ctx, sources, apart ? 0 : 2, edges->n_sources, heads, width);
    tl_tensor v = split(ctx, sources, apart ? 1 : 3, edges->n_sources, heads, width);
    tl_tensor e =
        TL_OP("linear", TL_T(args.features), TL_T(args.edge_layer.weight), TL_T(args.edge_layer.bias));
    e = tl_reshape(ctx, e, TL_SHAPE(1, edges->n_edges, heads, width));

    tl_tensor key = tl_add(ctx, tl_gather(ctx, k, 1, edges->source_index), e);
    tl_tensor logits = tl_sum(ctx, tl_mul(ctx, tl_gather(ctx, q, 1, edges->target_index), key), 3);
    tl_tensor alpha = softmax_by_target(ctx, edges, tl_scale(ctx, logits, 1 / sqrt((double)width)));
    tl_tensor value = tl_add(ctx, tl_gather(ctx, v, 1, edges->source_index), e);
    tl_tensor messages = tl_mul(ctx, TL_OP("unsqueeze", TL_T(alpha), TL_I(3)), value);
    tl_tensor out = TL_OP("index_add", TL_T(self), TL_I(1), TL_T(edges->target_index), TL_T(messages));
    return tl_scope_return(ctx, scope, tl_reshape(ctx, out, TL_SHAPE(-1, heads * width)));
}
