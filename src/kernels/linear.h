/* linear.h: a linear layer with the step before it and the sum after it. */
#pragma once
#include "kernels/linear_layer.h"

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
