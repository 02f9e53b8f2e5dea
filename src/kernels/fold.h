/* fold.h: an embedding, a layer norm and a linear layer as one narrow product.
 *
 * The input x has few columns, among them a 1 that meets the embedding's bias. With F, the embedding's weight
 * less the mean of each column, and n channels:
 *
 *     W norm(E x) + b  =  A (s x) + W norm's bias + b,    A = W diag(norm's weight) F,
 *     s = 1 / sqrt(x . G x / n + eps),                    G = F^T F.
 *
 * So a row needs no product as deep as the channels. A and G are formed in float32, and G is applied in it.
 */
#pragma once
#include "kernels/linear.h"

typedef struct {
    tl_matrix weight; /* [out, input]: A, whose last column has the constant terms */
    tl_matrix gram;   /* [input, input]: G */
} tl_folded;

typedef struct {
    tl_weights embedding; /* [channel, input]; its last column is zero, and so is that of x */
    tl_layer norm, linear;
    int64_t two_terms; /* as in tl_rescale_job */

    tl_linear product, variance; /* prepared, with A and with G */
} tl_fold;

/* Whether folding saves more on so many rows than it costs to form the weights. */
bool tl_fold_pays(int64_t rows, int64_t inputs, int64_t channels, int64_t outputs);

/* Forms the weights, in memory that is kept or in scratch. */
tl_folded tl_fold_form(tl_workspace *w, const tl_fold *fold, bool kept);
/* Takes scratch. If the passes include TL_BACKWARD, tl_fold_finish must follow the last tile. */
void tl_fold_prepare(tl_workspace *w, tl_fold *fold, tl_folded folded, unsigned passes);
/* `both` is float32 [row, 2 x input], and starts with x. This writes G x to its other half. */
void tl_fold_begin_rows(tl_workspace *w, const tl_fold *fold, tl_matrix both);
void tl_fold_forward(tl_workspace *w, const tl_fold *fold, tl_matrix both, tl_matrix y);
/* Spoils `both`. Returns the gradient of x, as scratch, if `to_input`. */
tl_matrix tl_fold_backward(tl_workspace *w, const tl_fold *fold, tl_matrix both, tl_matrix gradient,
                           bool to_input);
/* Takes the gradients of A and G to the three layers. */
void tl_fold_finish(tl_workspace *w, const tl_fold *fold);
