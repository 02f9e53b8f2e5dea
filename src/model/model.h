/* model.h: Anemoi's encoder, processor and decoder (Lang et al., 2024) on one graph: its weights, and what it
 * reads of the graph. step.h has the equations. */
#pragma once
#include "graph/shard.h"
#include "kernels/tiles.h"
#include "model/boundary.h"
#include "model/config.h"
#include "model/deep_mlp.h"

enum { TL_NODE_FEATURES = 4 };

/* Depth 0 is the encoder, and the decoder follows the processor's layers. The output layer is one deeper. */
static inline tl_set tl_stage_at(const tl_model_config *config, int depth)
{
    if (depth == 0)
        return TL_ENCODER;
    return depth <= config->layers ? TL_PROCESSOR : TL_DECODER;
}

/* Points at which the data lacks a prognostic variable, so that a rollout keeps the input. */
typedef struct {
    int64_t first, count, prognostic;
    const int32_t *rows; /* on the device, in place of a run from `first`; in forecasts only */
} tl_held;

/* The members of a training sample that this rank computes. A deterministic model has one. */
typedef struct {
    int first, count, total;
    tl_ranks groups; /* the ranks that have this shard of each group of members */
} tl_members;

typedef struct {
    const tl_block_kind *kind;
    const void *weights;
} tl_block;

typedef struct {
    const tl_model_config *config;
    const tl_graph *graph;
    tl_parameter *parameters;
    size_t n_parameters;

    tl_weights learned[TL_SETS]; /* a row for each edge or node; may be missing */
    /* Those of graph transformers are just linear layers. A GNN's decoder embeds no targets. */
    tl_deep_mlp embed_sources, embed_mesh, embed_targets, output;
    tl_deep_mlp embed_edges[TL_STAGES]; /* only a GNN has these */
    tl_layer output_norm;               /* only a graph transformer has this */
    tl_block *blocks;                   /* [depth] */
    tl_mlp noise_mlp;
    tl_norm noise_norm;
    tl_layer noise_projection; /* of injected noise */

    /* constants.h sets all that follows, for this part of the graph. */
    tl_shard shard;
    const int32_t *index[TL_SETS]; /* the shard's, on the device */
    tl_tiling tilings[TL_STAGES];
    tl_matrix fixed[TL_SETS]; /* the features that are not learned */
    tl_order inputs, outputs;
    tl_bound *bounds;
    tl_round_trip truncation;
    int64_t truncation_entries[TL_WAYS];
    tl_sparse noise_matrix; /* to the shard's own mesh nodes */
    int64_t noise_entries;
    tl_held *held;
    size_t n_held;
    tl_boundary_rows boundary;
    const struct tl_post_plan
        *post; /* rollout/post.h; in forecasts only, and NULL if there is nothing to do */
    tl_members members;
    tl_loss loss;
} tl_model;

/* The variables that only the loss sees. A job that trains reads them after the model's own. */
static inline int tl_model_loss_targets(const tl_model *model)
{
    return model->loss.count > 0 ? model->config->loss.targets.count : 0;
}

/* The prognostic columns of a state. */
static inline tl_matrix tl_prognostics(const tl_model *model, tl_matrix state)
{
    const tl_variables *variables = &model->config->variables;
    return tl_columns(state, variables->n_forcings, variables->n_inputs - variables->n_forcings);
}

/* Names and shapes only: takes no memory for values. */
tl_model *tl_model_declare(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graph);
/* For each of `times` copies of a run of variables, its place when the run is in the order of the weights. */
int64_t *tl_weight_order(tl_ctx *ctx, const tl_variable *run, int count, int times);
