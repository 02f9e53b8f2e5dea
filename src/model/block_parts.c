#include "model/block_parts.h"

/* Anemoi's ConditionalLayerNorm has two linear layers of the noise, named scale and bias. Their biases play
 * the parts of an ordinary norm's weight, less one, and of its bias. All four start as zeros. */
static void declare_conditional(tl_namespace own, tl_norm *norm, const tl_block_config *config)
{
    tl_parameter gain = {.shape = {config->channels, config->noise_channels}, .group = TL_NOISE_GAIN},
                 offset = {.shape = {config->channels}};
    norm->conditional = true;
    tl_parameter_declare(own, "scale.weight", gain)->weights = &norm->scale;
    tl_parameter_declare(own, "scale.bias", offset)->weights = &norm->affine.weight;
    tl_parameter_declare(own, "bias.weight", gain)->weights = &norm->shift;
    tl_parameter_declare(own, "bias.bias", offset)->weights = &norm->affine.bias;
}

static void set_kind(tl_norm *norm, const tl_norm_kind *kind, double eps)
{
    norm->kind = kind;
    norm->eps = tl_norm_kind_eps(kind, eps);
}

void tl_norm_declare(tl_namespace in, const char *name, tl_norm *norm, const tl_block_config *config)
{
    set_kind(norm, config->norm, config->norm_eps);
    if (config->noise_channels > 0)
        declare_conditional(tl_namespace_child(in, name), norm, config);
    else
        tl_parameter_declare_norm(in, name, &norm->affine, config->channels, config->norm->has_bias);
}

void tl_norm_declare_for_heads(tl_namespace in, tl_norm *of_queries, tl_norm *of_keys,
                               const tl_block_config *config)
{
    if (!config->qk_norm)
        return;

    int width = config->channels / config->heads;
    set_kind(of_queries, config->qk_norm, config->qk_norm_eps);
    set_kind(of_keys, config->qk_norm, config->qk_norm_eps);
    tl_parameter_declare_norm(in, "q_norm", &of_queries->affine, width, false);
    tl_parameter_declare_norm(in, "k_norm", &of_keys->affine, width, false);
}

tl_value tl_norm_apply(const tl_norm *norm, tl_value x, tl_value noise)
{
    if (norm->conditional)
        return tl_op_conditional_layer_norm(&norm->affine, &norm->scale, &norm->shift, x, noise);
    return norm->kind ? norm->kind->apply(&norm->affine, norm->eps, x) : x;
}

tl_pair tl_norm_apply_to_both(const tl_norm *norm, tl_block_inputs in)
{
    tl_pair both = {.first = tl_norm_apply(norm, in.sources, in.noise)};
    both.second = tl_op_norm_at_targets(both.first);
    if (!both.second)
        both.second = tl_norm_apply(norm, in.targets, in.noise);
    return both;
}

tl_value tl_edge_layer_apply(const tl_layer *layer, tl_block_inputs in)
{
    tl_value fixed = tl_tape_shared_input(in.tape, (tl_weights){.value = in.edge_features}),
             learned = tl_tape_shared_input(in.tape, in.learned_edges);
    const tl_embedding_part parts[] = {{.value = learned, .weight_column = in.edge_features.columns},
                                       {.value = fixed}};
    return tl_op_embed((tl_embedding){layer, parts, TL_COUNT(parts), .side = TL_EDGES, .is_hidden = true});
}

tl_mlp tl_mlp_declare(tl_namespace in, const char *name, const tl_block_config *config)
{
    tl_mlp_shape shape = {config->channels, config->hidden, config->activation, .adaptable = true};
    return (tl_mlp){config->mlp, config->mlp->declare(tl_namespace_child(in, name), shape)};
}

tl_value tl_mlp_apply(const tl_mlp *mlp, tl_value x)
{
    return mlp->kind->apply(mlp->weights, x);
}
