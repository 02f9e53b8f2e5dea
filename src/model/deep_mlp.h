/* deep_mlp.h: the MLPs of a GNN, which have several hidden layers and end in a norm:
 *
 *     y = norm(W_n activation(.. activation(W_1 x)))
 *
 * With a gated kind of MLP, each hidden layer gives gate(W_g x) * W_v x. The caller applies the first layer,
 * since its input is often several values side by side, which are never put together. */
#pragma once
#include "model/block_parts.h"

typedef struct {
    tl_layer main;  /* in a gated MLP, that of the gate */
    tl_layer value; /* only a gated MLP has it */
} tl_hidden_layer;

/* Without hidden layers and a norm, it is just a linear layer. */
typedef struct {
    const tl_block_config *config;
    int n_hidden;
    tl_hidden_layer *hidden;
    tl_layer last;
    tl_norm norm;
} tl_deep_mlp;

typedef struct {
    int64_t in, hidden, out;
    bool adaptable;        /* by LoRA */
    bool reads_edges;      /* its inputs are the features of edges */
    tl_variable_axis axis; /* an MLP that gives the outputs has no norm */
} tl_deep_mlp_shape;

/* The block's config gives the number of layers, and the kinds of MLP, activation and norm. */
void tl_deep_mlp_declare(tl_namespace in, const char *name, tl_deep_mlp *mlp, const tl_block_config *config,
                         tl_deep_mlp_shape shape);
/* The number under which Anemoi's MLP has a layer. The last layer follows the hidden ones. */
int tl_deep_mlp_index(const tl_block_config *config, int layer);

static inline int tl_deep_mlp_hidden_layers(const tl_block_config *config)
{
    return 2 + config->extra_layers;
}

/* The first layer. In a gated MLP, it gives the gate and the value side by side. */
tl_layer tl_deep_mlp_first(const tl_deep_mlp *mlp);
/* From the result of the first layer to the input of the last. */
tl_value tl_deep_mlp_middle(const tl_deep_mlp *mlp, tl_value first);
/* From the result of the first layer to that of the MLP. */
tl_value tl_deep_mlp_rest(const tl_deep_mlp *mlp, tl_value first);
