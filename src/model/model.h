/* model.h: Anemoi's graph-transformer encoder, processor and decoder (Lang et al., 2024). */
#pragma once
#include "kernels/attention.h"
#include "model/spec.h"

/* An axis of a parameter that has an entry for each variable. */
typedef enum { TL_NO_VARIABLES, TL_INPUT_COLUMNS, TL_OUTPUT_ROWS } tl_variable_axis;

/* What must learn faster on a new graph: learned rows, the layers that read edges, and queries and keys. */
typedef enum { TL_ORDINARY, TL_LEARNED, TL_EDGE_LAYER, TL_ATTENTION, TL_GROUPS } tl_group;

typedef struct {
    const char *name;
    int rank;
    int64_t shape[2]; /* the second is 1 for a vector */
    int64_t fan_in;   /* of a linear layer's weight or bias, else 0 */
    float start;      /* the initial value where there is no fan-in */
    tl_set set;       /* the edges or nodes that its rows belong to, else TL_SETS */
    tl_tensor *value; /* float32; undefined until the model is placed */
    tl_variable_axis axis;
    tl_group group;
    bool adaptable; /* a large matrix of a block */
    size_t domain;  /* of learned rows, in a network */
} tl_parameter;

static inline size_t tl_parameter_size(const tl_parameter *parameter)
{
    return (size_t)(parameter->shape[0] * parameter->shape[1]);
}

typedef struct {
    tl_layer source_norm; /* undefined in the processor, where sources are targets */
    tl_layer target_norm, query, self, key, value, edge, projection, mlp_norm, expand, contract;
    tl_layer query_norm, key_norm; /* without bias, and undefined unless the spec has them */
} tl_block;

typedef struct {
    const tl_spec *spec;
    const tl_graph *graph;
    tl_parameter *parameters;
    size_t n_parameters;

    tl_layer embed_sources, embed_mesh, embed_targets, output_norm, output;
    tl_block encoder, *processor, decoder;
    tl_tensor learned[TL_SETS];

    tl_placement placement;
    const tl_adjacency *edges[TL_STAGES];
    tl_tensor fixed[TL_SETS]; /* the features that are not learned */
    /* Weights keep Anemoi's order of variables. These give the column or row of each of ours. */
    tl_tensor input_columns, output_rows;
    tl_tensor point_weights, output_weights; /* of the loss */
    tl_tensor *bounded;                      /* [bound], its outputs */
    tl_tensor held; /* [point, prognostic], true where the data lacks it and a rollout keeps the input; or
                       undefined */
} tl_model;

/* Names and shapes only: takes no memory for values. */
tl_model *tl_model_declare(tl_ctx *ctx, const tl_spec *spec, const tl_graph *graph);
/* Moves the graph and the other constants to the device. network.h allocates the parameters. */
void tl_model_place(tl_ctx *ctx, tl_model *model, tl_placement placement);
/* For each of `times` copies of a run of variables, its place when the run is in the order of the weights. */
int64_t *tl_weight_order(tl_ctx *ctx, const tl_variable *run, int count, int times);

/* history: [sample * point, time * input], oldest first. The result: [sample * point, output]. Both are
 * normalised, with variables in the order of spec->variables. */
tl_tensor tl_model_step(tl_ctx *ctx, const tl_model *model, tl_tensor history);
