/* block_parts.h: the norms and the MLP of a block, of whichever kinds its config names. */
#pragma once
#include "model/kinds.h"

typedef struct {
    const tl_norm_kind *kind; /* NULL stands for no norm */
    tl_layer affine;
    double eps;
    bool conditional;
    tl_weights scale, shift; /* of a conditional norm: [channel, channel of noise] */
} tl_norm;

typedef struct {
    const tl_mlp_kind *kind;
    const void *weights;
} tl_mlp;

/* A norm of whole rows. It is a conditional layer norm if the block has noise. */
void tl_norm_declare(tl_namespace in, const char *name, tl_norm *norm, const tl_block_config *config);
/* The norms of queries and of keys within each head, if the block has them. They have no bias. */
void tl_norm_declare_for_heads(tl_namespace in, tl_norm *of_queries, tl_norm *of_keys,
                               const tl_block_config *config);
/* Only a conditional norm reads the noise. */
tl_value tl_norm_apply(const tl_norm *norm, tl_value x, tl_value noise);

/* That norm of the sources and of the targets, in a block where both are the same nodes. */
tl_pair tl_norm_apply_to_both(const tl_norm *norm, tl_block_inputs in);

/* W f + b for the features f of the tile's edges, as a hidden layer. */
tl_value tl_edge_layer_apply(const tl_layer *layer, tl_block_inputs in);

tl_mlp tl_mlp_declare(tl_namespace in, const char *name, const tl_block_config *config);
tl_value tl_mlp_apply(const tl_mlp *mlp, tl_value x);
