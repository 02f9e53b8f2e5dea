/* The graph transformer's block (Shi et al., 2021; Lang et al., 2024). For sources s, targets x, and edges
 * j -> i with features f:
 *
 *     k, v = W_k norm(s), W_v norm(s)
 *     q, r = W_q norm(x), W_r norm(x)
 *     a_i  = sum_j softmax_j(q_i . (k_j + e_ji) / sqrt(width)) (v_j + e_ji),  with e = W_e f, in each head
 *     h    = x + W_o (a + r)
 *     y    = h + MLP(norm(h))
 *
 * Queries and keys may be normalised within each head, and f may first become activation(W_f f). In the
 * processor, the sources are the targets. */
#include "model/block_parts.h"

typedef struct {
    int heads;
    bool is_mapper;
    tl_norm source_norm; /* only a mapper has one of its own */
    tl_norm target_norm, query_norm, key_norm, mlp_norm;
    tl_layer query, self, key, value, edge, projection;
    tl_mlp mlp;
    tl_layer features;
    const tl_activation_kind *of_features; /* NULL if the features are taken as they are */
} block;

/* Of the sources, and of the targets. */
static tl_pair norms_of(const block *b, tl_block_inputs in)
{
    if (!b->is_mapper)
        return tl_norm_apply_to_both(&b->target_norm, in);
    tl_pair norms = {.first = tl_norm_apply(&b->source_norm, in.sources, in.noise)};
    norms.second = tl_norm_apply(&b->target_norm, in.targets, in.noise);
    return norms;
}

static tl_stage_results apply(const void *weights, tl_block_inputs in)
{
    const block *b = weights;
    tl_pair norms = norms_of(b, in);
    tl_attention over_edges = {b->heads, b->edge, in.edge_features, .learned = in.learned_edges};

    tl_pair kv = tl_op_linear_pair(&b->key, &b->value, norms.first);
    tl_value k = tl_norm_apply(&b->key_norm, kv.first, NULL), v = kv.second;

    tl_pair qr = tl_op_linear_pair(&b->query, &b->self, norms.second);
    tl_value q = tl_norm_apply(&b->query_norm, qr.first, NULL), r = qr.second;

    tl_value f = b->of_features ? b->of_features->apply(tl_edge_layer_apply(&b->features, in)) : NULL;
    tl_value attended = tl_op_graph_attention(over_edges, q, k, v, r, f);
    tl_value h = tl_op_add(in.targets, tl_op_linear(&b->projection, attended));
    tl_value y = tl_op_add(h, tl_mlp_apply(&b->mlp, tl_norm_apply(&b->mlp_norm, h, in.noise)));
    return (tl_stage_results){.targets = y};
}

static const void *declare(tl_namespace in, const tl_block_config *config)
{
    block *b = TL_NEW(in.ctx, block, 1);
    b->heads = config->heads;
    b->is_mapper = config->is_mapper;
    int width = config->channels;
    const tl_linear_shape square = {width, width, .adaptable = true},
                          of_logits = {width, width, .adaptable = true, .group = TL_ATTENTION},
                          joined = {width, width, .adaptable = true, .joined = true},
                          of_features = {config->edge_features, config->edge_features,
                                         .group = TL_EDGE_LAYER},
                          of_edges = {width, config->edge_features,
                                      .group = config->edge_pre_mlp ? TL_ORDINARY : TL_EDGE_LAYER};

    if (b->is_mapper)
        tl_norm_declare(in, "layer_norm_attention_src", &b->source_norm, config);
    tl_norm_declare(in, b->is_mapper ? "layer_norm_attention_dest" : "layer_norm_attention", &b->target_norm,
                    config);
    tl_parameter_declare_linear(in, "lin_query", &b->query, of_logits);
    tl_parameter_declare_linear(in, "lin_self", &b->self, joined);
    tl_parameter_declare_linear(in, "lin_key", &b->key, of_logits);
    tl_parameter_declare_linear(in, "lin_value", &b->value, joined);
    tl_parameter_declare_linear(in, "lin_edge", &b->edge, of_edges);
    tl_norm_declare_for_heads(in, &b->query_norm, &b->key_norm, config);
    tl_parameter_declare_linear(in, "projection", &b->projection, square);

    tl_norm_declare(in, "layer_norm_mlp_dst", &b->mlp_norm, config);
    b->mlp = tl_mlp_declare(in, "node_dst_mlp", config);
    if (config->edge_pre_mlp) {
        tl_parameter_declare_linear(in, "edge_pre_mlp.0", &b->features, of_features);
        b->of_features = config->activation;
    }
    return b;
}

const tl_block_kind tl_graph_transformer = {
    .kind = {"graph", .anemoi_class = "anemoi.models.layers.processor.GraphTransformerProcessor"},
    .anemoi_encoder = "anemoi.models.layers.mapper.GraphTransformerForwardMapper",
    .anemoi_decoder = "anemoi.models.layers.mapper.GraphTransformerBackwardMapper",
    .has_edges = true,
    .declare = declare,
    .apply = apply};
