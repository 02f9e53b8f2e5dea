/* fusion.h: what linear layers and norms need to know of the operations that they take in. */
#pragma once
#include "tape/embedding.h"

/* The settings of a layer norm or, if it has no weight, of a GELU. */
typedef struct {
    tl_layer norm;
    const tl_weights *scale, *shift; /* [width, channel of noise]; NULL unless the norm is conditional */
    bool once;                       /* no linear layer may take it in */
} tl_activation;

/* The settings, if a linear layer can take this node in; otherwise NULL. The node's inputs are x and any
 * noise. */
const tl_activation *tl_fusion_activation(tl_value node);
/* A node for linear + residual, if `linear` is a linear layer that can take the sum in; otherwise NULL. */
tl_value tl_fusion_add(tl_value linear, tl_value residual);
/* The same for a layer norm. */
tl_value tl_fusion_add_to_norm(tl_value norm, tl_value residual);

/* NULL unless the node is an embedding. */
const tl_embedding_layout *tl_fusion_embedding(tl_value node);
/* A node for linear(norm(x)) that reads what x embeds, if x is an embedding and that pays; otherwise NULL. */
tl_value tl_fusion_fold(const tl_layer *linear, const tl_layer *norm, tl_value x);
