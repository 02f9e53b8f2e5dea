#include "model/deep_mlp.h"

int tl_deep_mlp_index(const tl_block_config *config, int layer)
{
    /* A plain MLP numbers its activations too. */
    return config->mlp->gate ? layer : 2 * layer;
}

static void declare_hidden(tl_namespace in, tl_deep_mlp *mlp, int layer, tl_linear_shape shape)
{
    const char *name = tl_format(in.ctx, "mlp.%d", tl_deep_mlp_index(mlp->config, layer));
    tl_hidden_layer *hidden = &mlp->hidden[layer];
    if (!mlp->config->mlp->gate) {
        tl_parameter_declare_linear(in, name, &hidden->main, shape);
        return;
    }

    tl_namespace own = tl_namespace_child(in, name);
    tl_parameter_declare_linear(own, "gate_proj", &hidden->main, shape);
    shape.joined = true;
    tl_parameter_declare_linear(own, "value_proj", &hidden->value, shape);
}

void tl_deep_mlp_declare(tl_namespace in, const char *name, tl_deep_mlp *mlp, const tl_block_config *config,
                         tl_deep_mlp_shape shape)
{
    tl_namespace own = tl_namespace_child(in, name);
    int count = tl_deep_mlp_hidden_layers(config);
    *mlp = (tl_deep_mlp){
        .config = config, .n_hidden = count, .hidden = TL_NEW(in.ctx, tl_hidden_layer, (size_t)count)};
    bool gives_outputs = shape.axis == TL_OUTPUT_ROWS;

    declare_hidden(own, mlp, 0,
                   (tl_linear_shape){shape.hidden, shape.in, .adaptable = shape.adaptable,
                                     .group = shape.reads_edges ? TL_EDGE_LAYER : TL_ORDINARY,
                                     .axis = gives_outputs ? TL_NO_VARIABLES : shape.axis});
    for (int layer = 1; layer < count; layer++)
        declare_hidden(own, mlp, layer,
                       (tl_linear_shape){shape.hidden, shape.hidden, .adaptable = shape.adaptable});
    tl_parameter_declare_linear(own, tl_format(in.ctx, "mlp.%d", tl_deep_mlp_index(config, count)),
                                &mlp->last,
                                (tl_linear_shape){shape.out, shape.hidden, .adaptable = shape.adaptable,
                                                  .axis = gives_outputs ? TL_OUTPUT_ROWS : TL_NO_VARIABLES});
    if (!gives_outputs)
        tl_norm_declare(own, "layer_norm", &mlp->norm, config);
}

static tl_layer hidden_layer(const tl_deep_mlp *mlp, int layer)
{
    const tl_hidden_layer *hidden = &mlp->hidden[layer];
    return mlp->config->mlp->gate ? tl_layer_joined(&hidden->main, &hidden->value) : hidden->main;
}

static tl_value activate(const tl_block_config *config, tl_value x)
{
    return config->mlp->gate ? config->mlp->gate(tl_op_halves(x)) : config->activation->apply(x);
}

tl_layer tl_deep_mlp_first(const tl_deep_mlp *mlp)
{
    return mlp->n_hidden > 0 ? hidden_layer(mlp, 0) : mlp->last;
}

tl_value tl_deep_mlp_middle(const tl_deep_mlp *mlp, tl_value first)
{
    tl_value x = activate(mlp->config, first);
    for (int layer = 1; layer < mlp->n_hidden; layer++) {
        tl_layer weights = hidden_layer(mlp, layer);
        x = activate(mlp->config, tl_op_linear(&weights, x));
    }
    return x;
}

tl_value tl_deep_mlp_rest(const tl_deep_mlp *mlp, tl_value first)
{
    if (mlp->n_hidden == 0)
        return first;
    tl_value last = tl_op_linear(&mlp->last, tl_deep_mlp_middle(mlp, first));
    return tl_op_once(tl_norm_apply(&mlp->norm, last, NULL));
}
