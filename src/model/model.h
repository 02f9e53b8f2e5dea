/* model.h: Anemoi's graph-transformer encoder, processor and decoder (Lang et al., 2024). */
#pragma once
#include "graph/shard.h"
#include "kernels/rows.h"
#include "kernels/tiles.h"
#include "model/config.h"

/* An axis of a parameter that has an entry for each variable. */
typedef enum { TL_NO_VARIABLES, TL_INPUT_COLUMNS, TL_OUTPUT_ROWS } tl_variable_axis;

/* What must learn faster on a new graph: learned rows, the layers that read edges, and queries and keys. And
 * in a new ensemble: what lets the noise in. */
typedef enum { TL_ORDINARY, TL_LEARNED, TL_EDGE_LAYER, TL_ATTENTION, TL_NOISE_GAIN, TL_GROUPS } tl_group;

typedef struct {
    const char *name;
    int rank;
    int64_t shape[2];    /* the second is 1 for a vector */
    int64_t fan_in;      /* of a linear layer's weight or bias, else 0 */
    float start;         /* the initial value where there is no fan-in */
    tl_set set;          /* the edges or nodes that its rows belong to, else TL_SETS */
    tl_weights *weights; /* float32 */
    tl_variable_axis axis;
    tl_group group;
    bool adaptable; /* a large matrix of a block */
    size_t domain;  /* of learned rows, in a network */
    int depth;      /* of the first block that reads it */
    bool joined; /* lies right behind the like tensor of the layer before it, so that one product serves both
                  */
    bool fixed;  /* belongs to a part of a nowcaster that this run does not train */
    bool trained;
    int64_t gradient_start, gradient_end; /* in bytes of the network's; both cover a joined pair */
} tl_parameter;

static inline size_t tl_parameter_size(const tl_parameter *parameter)
{
    return (size_t)(parameter->shape[0] * parameter->shape[1]);
}

typedef struct {
    tl_layer source_norm; /* undefined in the processor, where sources are targets */
    tl_layer target_norm, query, self, key, value, edge, projection, mlp_norm, expand, contract;
    tl_layer query_norm, key_norm; /* without bias, and undefined unless the spec has them */
    /* In an ensemble's processor, these [C, noise] turn the noise into the weights and the biases of the
     * target's and the MLP's norm, whose own weights are then less one. */
    tl_weights conditions[2][2];
} tl_block;

enum { TL_NODE_FEATURES = 4 };

/* Depth 0 is the encoder, and the decoder follows the processor's layers. The output layer is one deeper. */
static inline tl_set tl_stage_at(const tl_model_config *config, int depth)
{
    return depth == 0 ? TL_ENCODER : depth <= config->layers ? TL_PROCESSOR : TL_DECODER;
}

/* Weights keep Anemoi's order of variables. */
typedef struct {
    const int32_t *place;    /* the column or row of each of our variables */
    const int32_t *variable; /* the reverse */
} tl_order;

/* Points at which the data lacks a prognostic variable, so that a rollout keeps the input. */
typedef struct {
    int64_t first, count, prognostic;
    const int32_t *rows; /* on the device, in place of a run from `first`; in forecasts only */
} tl_held;

/* The members of a training sample that this rank computes. A deterministic model has one. */
typedef struct {
    int first, count, total;
    int first_rank, rank_stride; /* of those that have this shard of each group of members */
    float alpha;                 /* of the CRPS, which is the loss of several members */
} tl_members;

/* The truncation for the shard's own points, and the transposes for backward. */
typedef struct {
    tl_sparse ways[TL_WAYS], back[TL_WAYS];
    int64_t entries[TL_WAYS];
} tl_truncation_matrices;

typedef struct {
    const tl_model_config *config;
    const tl_graph *graph;
    tl_parameter *parameters;
    size_t n_parameters;

    tl_layer embed_sources, embed_mesh, embed_targets, output_norm, output;
    tl_layer noise_expand, noise_contract, noise_norm;
    tl_block *blocks; /* [depth] */
    tl_weights learned[TL_SETS];
    int lowest_trained; /* depth */

    tl_shard shard;                /* all that follows is of this part of the graph */
    const int32_t *index[TL_SETS]; /* the shard's, on the device */
    tl_tiling tilings[TL_STAGES];
    tl_matrix fixed[TL_SETS]; /* the features that are not learned */
    tl_order inputs, outputs;
    tl_matrix point_weights, output_weights; /* of the loss */
    tl_bound *bounds;
    tl_held *held;
    size_t n_held;
    tl_members members;
    tl_truncation_matrices reference;
} tl_model;

/* Of a matrix of inputs. */
static inline tl_matrix tl_prognostics(const tl_model *model, tl_matrix inputs)
{
    const tl_variables *variables = &model->config->variables;
    return tl_columns(inputs, variables->n_forcings, variables->n_inputs - variables->n_forcings);
}

/* Names and shapes only: takes no memory for values. */
tl_model *tl_model_declare(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graph);
/* For each of `times` copies of a run of variables, its place when the run is in the order of the weights. */
int64_t *tl_weight_order(tl_ctx *ctx, const tl_variable *run, int count, int times);

/* Makes the tiles and the other constants, on the host. network.h places the parameters. */
void tl_model_prepare(tl_ctx *ctx, tl_model *model, tl_shard shard, tl_members members, ts_dtype products,
                      int64_t tile_rows);
int64_t tl_constant_bytes(const tl_model *model);
void tl_model_upload(tl_ctx *ctx, tl_model *model, tl_placement on);
