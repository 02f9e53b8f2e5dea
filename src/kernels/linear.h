/* linear.h: a linear layer with the step before it and the sum after it. */
#pragma once
#include "kernels/one_pass.h"

/* What neighbouring layers hand each other on a GPU, which saves passes. Each has the rows of x, and may be
 * missing. */
typedef struct {
    tl_matrix normalised;      /* the norm of x, in the type of the products */
    const tl_layer *next_norm; /* the pass that adds the residual also writes this norm of y ... */
    tl_matrix next_normalised; /* ... here */
    tl_by_products of_gradient, of_dx;
} tl_handover;

typedef struct {
    tl_layer linear;
    tl_layer norm;                     /* if it has a weight, the input is normalised first */
    bool gelu;                         /* or it passes through GELU first */
    tl_matrix forward, backward, bias; /* the weights as the products read them */
    tl_modulation modulation; /* of the norm; its noise has the rows of x, and its backward needs dx */
    tl_handover handover;
} tl_linear;

enum { TL_FORWARD = 1, TL_BACKWARD = 2 };

/* Zeroed scratch that stands in for weights in another layout. It has a gradient if they have one and the
 * passes include TL_BACKWARD. */
tl_weights tl_stand_in(tl_workspace *w, const tl_weights *weights, int64_t rows, int64_t columns,
                       unsigned passes);
/* Packs or converts the weights for these passes, into scratch. */
tl_linear tl_linear_prepare(tl_workspace *w, tl_linear layer, unsigned passes);
/* y = layer(x) + residual. The residual may be missing, or y itself. */
void tl_linear_forward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual, tl_matrix y);
/* Adds to the gradients of the weights, and repeats the norm or the GELU. dx = the gradient of x + extra.
 * Both may be missing, and dx may be `extra`. If nothing precedes the product, dx may have only the first
 * columns. */
void tl_linear_backward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                        tl_matrix extra, tl_matrix dx);
/* Scratch for the by-products of dx, if that backward can make any. */
tl_by_products tl_linear_room_for_by_products(tl_workspace *w, const tl_linear *layer, tl_matrix x,
                                              tl_matrix extra, tl_matrix dx);
