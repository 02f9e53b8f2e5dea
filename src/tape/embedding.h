/* embedding.h: the input of an embedding, gathered for one tile, and a copy of the weight in the same layout.
 * Each part is padded to a multiple of TL_LANES columns. No matrix ever has a row of channels for every
 * point.
 */
#pragma once
#include "tape/node.h"
#include "tape/op.h"

typedef struct {
    tl_layer layer;
    tl_embedding_part *parts; /* one for each input of the node */
    int64_t *starts;          /* [part + 1]: where each begins in the gathered input */
    int n_parts;
    bool flag; /* as in tl_embedding, like the next */
    int64_t nodes;
} tl_embedding_layout;

/* The columns of all parts. */
static inline int64_t tl_embedding_columns(const tl_embedding_layout *layout)
{
    return layout->starts[layout->n_parts];
}

/* Writes the weights of the parts to a zeroed copy, which may have further columns. */
void tl_embedding_copy_weight(tl_workspace *w, const tl_embedding_layout *layout, tl_matrix copy);
/* Adds the gradient of that copy to the layer's. */
void tl_embedding_add_gradient(tl_workspace *w, const tl_embedding_layout *layout, tl_matrix of_copy);

/* The rows that the node has in the tile at hand. */
int64_t tl_embedding_rows(const tl_replay *at, tl_value node);
void tl_embedding_gather(const tl_replay *at, tl_value node, const tl_embedding_layout *layout,
                         tl_matrix input);
/* The columns up to the end of the last part that needs a gradient. */
int64_t tl_embedding_gradient_columns(const tl_embedding_layout *layout);
/* Adds the gradient of the input, which has at least those columns, to the gradients of the parts. */
void tl_embedding_scatter(const tl_replay *at, tl_value node, const tl_embedding_layout *layout,
                          tl_matrix d_input);
