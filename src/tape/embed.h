/* embed.h: the first layers, which turn what is known of some points or mesh nodes into channels. */
#pragma once
#include "model/step.h"

/* Rows from `first` on, or those of an index on the device. */
typedef struct {
    int64_t first, count;
    const int32_t *index;
} tl_some;

typedef struct {
    const tl_step *step;
    const tl_layer *layer;
    tl_set set;
    int times;
    tl_linear dense; /* the layer, with its columns in our order and padded */
} tl_embedding;

/* Takes scratch. A backward pass must be ended. */
tl_embedding tl_embedding_begin(tl_workspace *w, const tl_step *step, const tl_layer *layer, tl_set set,
                                unsigned passes);
void tl_embedding_end(tl_workspace *w, const tl_embedding *embedding);
/* Gathers the layer's input, as scratch. */
tl_matrix tl_embedding_input(tl_workspace *w, const tl_embedding *embedding, tl_some rows);
tl_matrix tl_embed(tl_workspace *w, const tl_embedding *embedding, tl_matrix input, bool kept);
/* Adds to the gradients of learned rows and of the step's inputs too. */
void tl_embed_backward(tl_workspace *w, const tl_embedding *embedding, tl_some rows, tl_matrix input,
                       tl_matrix gradient);

/* Zeroed scratch for weights and, in a backward pass of trained ones, their gradient. */
tl_weights tl_stand_in(tl_workspace *w, const tl_weights *weights, int64_t rows, int64_t columns,
                       unsigned passes);
