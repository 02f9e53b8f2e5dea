/* fused.h: a linear layer in one pass, with the CPU's own products. */
#pragma once
#include "kernels/fused_jobs.h"
#include "kernels/linear_layer.h"

/* NULL if libtorch takes the products, in which case the other functions must not be called. */
const tl_linear_kernels *tl_fused_kernels(tl_placement on);

/* The weight as forward reads it, which is transposed, or as backward does. The result is scratch. */
tl_matrix tl_fused_pack(tl_workspace *w, tl_matrix weight, bool transposed);
/* As tl_linear_forward and tl_linear_backward, for all rows at once. The caller gives back the scratch. */
void tl_fused_forward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual, tl_matrix y);
void tl_fused_backward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                       tl_matrix extra, tl_matrix dx);
