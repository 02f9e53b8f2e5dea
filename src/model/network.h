/* network.h: one set of weights on the graphs of one or several domains. */
#pragma once
#include "model/model.h"

typedef struct {
    const tl_model_config *config; /* NULL for a network that has parameters and no graphs */
    const tl_graph *graphs;
    tl_model **models; /* [graph]; each has learned rows of its own, and all share the other parameters */
    size_t n_models;
    tl_parameter *parameters; /* each once */
    size_t n_parameters;
    tl_workspace values, gradients; /* their memory, in the order of the parameters */
} tl_network;

/* What precedes the names of a graph's tensors: "domains.<name>." where there are several, else nothing. */
const char *tl_graph_prefix(tl_ctx *ctx, const tl_graph *graph);
/* Names and shapes only: takes no memory for values. */
tl_network *tl_network_declare(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graphs,
                               size_t count);
/* Gives shapes to the parameters and to the gradients of the trained ones, which is enough for trials. */
void tl_network_lay_out(tl_ctx *ctx, tl_network *network, tl_placement on);
/* Then allocates them, without values and with zero gradients, and moves the graphs to the device. */
void tl_network_place(tl_ctx *ctx, tl_network *network);
/* PyTorch's initial values in distribution; the same numbers on every device. */
void tl_network_initialise(tl_ctx *ctx, tl_network *network, uint64_t seed);
/* The same for the one with this index, on the host. */
float *tl_initial_values(tl_ctx *ctx, const tl_parameter *parameter, size_t index, uint64_t seed);
size_t tl_network_size(const tl_network *network);

/* The gradients of all parameters, as one row. */
static inline tl_matrix tl_all_gradients(const tl_network *network)
{
    return tl_float_matrix(network->gradients.block, 1, network->gradients.used.kept / 4);
}
