/* block.h: one block of attention and MLP, forward and backward, a tile of targets at a time.
 *
 * Activations are [node, channel]. The residual stream and its gradient are always float32. */
#pragma once
#include "kernels/attention.h"
#include "kernels/linear.h"
#include "model/model.h"

/* A block whose weights are ready for the products. */
typedef struct {
    const tl_model *model;
    const tl_block *block;
    tl_set stage;
    unsigned passes;
    tl_linear sources, own, projection, expand, contract;
    tl_attention attention;
} tl_pass;

typedef struct {
    tl_matrix pairs; /* [source, 2 C]: k, v */
    tl_matrix keys;  /* k after any norm */
} tl_keys;

/* What backward needs of a tile. */
typedef struct {
    tl_matrix own;     /* [target, 2 C]: q, and the result of attention */
    tl_matrix queries; /* q after any norm */
    tl_matrix alpha;   /* the weights of the edges; of a window, the logarithms of their sums or nothing */
    tl_matrix middle, hidden;
} tl_trace;

/* Takes scratch. A backward pass must be ended. */
tl_pass tl_pass_begin(tl_workspace *w, const tl_model *model, int depth, unsigned passes);
/* Makes the norms of a processor's block conditional, unless the noise is missing. Takes scratch. */
void tl_pass_condition(tl_workspace *w, tl_pass *pass, tl_matrix noise, tl_matrix d_noise);
void tl_pass_end(tl_workspace *w, const tl_pass *pass);

tl_keys tl_block_keys(tl_workspace *w, const tl_pass *pass, tl_matrix sources, bool kept);
/* The first product of the targets, which members with the same x can share. x has the tile's rows. */
tl_matrix tl_block_own(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x, bool kept);
/* All between that and the last product. Changes `own`. */
tl_trace tl_block_middle(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x,
                         tl_matrix own, tl_keys keys, bool kept);
/* Both. */
tl_trace tl_block_trace(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x, tl_keys keys,
                        bool kept);
/* y may be x. */
void tl_block_result(tl_workspace *w, const tl_pass *pass, const tl_trace *trace, tl_matrix y);

/* Turns the gradient of the result into that of x, in place, and sums that of the pairs. */
void tl_block_backward(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x, tl_keys keys,
                       const tl_trace *trace, tl_matrix gradient, tl_matrix d_pairs);
/* The same in two parts. The first leaves out what reaches x through `own`, whose gradient it returns, as
 * scratch. */
tl_matrix tl_block_middle_backward(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_keys keys,
                                   const tl_trace *trace, tl_matrix gradient, tl_matrix d_pairs);
void tl_block_own_backward(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x,
                           tl_matrix d_own, tl_matrix gradient);
/* After the last tile. d_sources = their gradient + extra; both may be missing. */
void tl_keys_backward(tl_workspace *w, const tl_pass *pass, tl_matrix sources, tl_keys keys,
                      tl_matrix d_pairs, tl_matrix extra, tl_matrix d_sources);
