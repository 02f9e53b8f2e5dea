/* The transformer's block, with a sliding window (Lang et al., 2024). For nodes x in the order of the mesh:
 *
 *     q, k, v = W_q norm(x), W_k norm(x), W_v norm(x)
 *     a_i     = sum_j softmax_j(q_i . k_j / sqrt(width)) v_j,  over |i - j| <= window, in each head
 *     h       = x + W_o a
 *     y       = h + MLP(norm(h))
 *
 * Queries and keys may be normalised within each head. */
#include "model/block_parts.h"

typedef struct {
    int heads, window;
    tl_norm norm, query_norm, key_norm, mlp_norm;
    tl_layer query, key, value, projection;
    tl_mlp mlp;
} block;

static tl_stage_results apply(const void *weights, tl_block_inputs in)
{
    const block *b = weights;
    tl_pair norms = tl_norm_apply_to_both(&b->norm, in);
    tl_pair kv = tl_op_linear_pair(&b->key, &b->value, norms.first);
    tl_value k = tl_norm_apply(&b->key_norm, kv.first, NULL), v = kv.second;

    tl_value q = tl_op_linear(&b->query, norms.second);
    q = tl_norm_apply(&b->query_norm, q, NULL);

    tl_value attended = tl_op_window_attention(b->heads, b->window, q, k, v);
    tl_value h = tl_op_add(in.targets, tl_op_linear(&b->projection, attended));
    tl_value y = tl_op_add(h, tl_mlp_apply(&b->mlp, tl_norm_apply(&b->mlp_norm, h, in.noise)));
    return (tl_stage_results){.targets = y};
}

/* The names are those of the graph transformer's block. Import and export translate them. */
static const void *declare(tl_namespace in, const tl_block_config *config)
{
    block *b = TL_NEW(in.ctx, block, 1);
    b->heads = config->heads;
    b->window = config->window;
    int width = config->channels;
    const tl_linear_shape square = {width, width, .adaptable = true},
                          of_logits = {width, width, .without_bias = true, .adaptable = true,
                                       .group = TL_ATTENTION},
                          joined = {width, width, .without_bias = true, .adaptable = true, .joined = true};

    tl_norm_declare(in, "layer_norm_attention", &b->norm, config);
    tl_parameter_declare_linear(in, "lin_query", &b->query, of_logits);
    tl_parameter_declare_linear(in, "lin_key", &b->key, of_logits);
    tl_parameter_declare_linear(in, "lin_value", &b->value, joined);
    tl_norm_declare_for_heads(in, &b->query_norm, &b->key_norm, config);
    tl_parameter_declare_linear(in, "projection", &b->projection, square);

    tl_norm_declare(in, "layer_norm_mlp_dst", &b->mlp_norm, config);
    b->mlp = tl_mlp_declare(in, "node_dst_mlp", config);
    return b;
}

const tl_block_kind tl_transformer = {
    .kind = {"transformer", .anemoi_class = "anemoi.models.layers.processor.TransformerProcessor"},
    .declare = declare,
    .apply = apply};
