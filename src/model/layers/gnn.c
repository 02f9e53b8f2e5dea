/* The block of a GNN, an interaction network (Battaglia et al., 2016; Lam et al., 2023). For sources s,
 * targets x, and edges j -> i with states e:
 *
 *     e'_ji = e_ji + MLP_e([x_i, s_j, e_ji])
 *     x'_i  = x_i + MLP_x([x_i, sum_j e'_ji])
 *     s'_j  = s_j + MLP_x([s_j, s_j])                 in the encoder only
 *
 * In the processor, the sources are the targets, and e' goes on to the next layer. */
#include "model/deep_mlp.h"

typedef struct {
    int64_t width;
    tl_deep_mlp edge_mlp, node_mlp;
} block;

/* The part of an MLP's first layer that reads one of the values that stand side by side. */
static tl_layer part(const block *b, const tl_deep_mlp *mlp, int which)
{
    tl_layer first = tl_deep_mlp_first(mlp);
    return tl_layer_inputs(&first, which * b->width, b->width);
}

/* Two thirds of the first layer are products over nodes, which are far fewer than the edges. */
static tl_value edge_mlp(const block *b, tl_value x, tl_value s, tl_value e)
{
    tl_layer of_x = part(b, &b->edge_mlp, 0), of_s = part(b, &b->edge_mlp, 1),
             of_e = part(b, &b->edge_mlp, 2);
    tl_value at_sources = tl_op_linear_with_halo(&of_s, s), at_targets = tl_op_linear(&of_x, x);
    return tl_deep_mlp_rest(&b->edge_mlp, tl_op_add_ends(tl_op_linear(&of_e, e), at_targets, at_sources));
}

static tl_value node_mlp(const block *b, tl_value x, tl_value sums)
{
    tl_layer of_x = part(b, &b->node_mlp, 0), of_sums = part(b, &b->node_mlp, 1);
    tl_value own = tl_op_linear(&of_x, x);
    return tl_deep_mlp_rest(&b->node_mlp, tl_op_add(own, tl_op_linear(&of_sums, sums)));
}

static tl_stage_results apply(const void *weights, tl_block_inputs in)
{
    const block *b = weights;
    tl_value e = tl_op_add(in.edges, edge_mlp(b, in.targets, in.sources, in.edges));
    tl_value x = tl_op_add(in.targets, node_mlp(b, in.targets, tl_op_sum_edges(e)));
    return (tl_stage_results){.targets = x, .edges = e};
}

static tl_value update_sources(const void *weights, tl_value s)
{
    const block *b = weights;
    tl_layer first = tl_deep_mlp_first(&b->node_mlp);
    return tl_op_add(s, tl_deep_mlp_rest(&b->node_mlp, tl_op_linear_twice(&first, s)));
}

static const void *declare(tl_namespace in, const tl_block_config *config)
{
    block *b = TL_NEW(in.ctx, block, 1);
    int64_t width = b->width = config->channels;
    const tl_deep_mlp_shape of_nodes = {.in = 2 * width,
                                        .hidden = config->gnn_hidden,
                                        .out = width,
                                        .adaptable = true},
                            of_edges = {.in = 3 * width, .hidden = width, .out = width, .adaptable = true};
    tl_deep_mlp_declare(in, "node_mlp", &b->node_mlp, config, of_nodes);
    tl_deep_mlp_declare(in, "conv.edge_mlp", &b->edge_mlp, config, of_edges);
    return b;
}

const tl_block_kind tl_gnn = {.kind = {"gnn", .anemoi_class = "anemoi.models.layers.processor.GNNProcessor"},
                              .anemoi_encoder = "anemoi.models.layers.mapper.GNNForwardMapper",
                              .anemoi_decoder = "anemoi.models.layers.mapper.GNNBackwardMapper",
                              .has_edges = true,
                              .is_gnn = true,
                              .declare = declare,
                              .apply = apply,
                              .update_sources = update_sources};
