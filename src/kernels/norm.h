/* norm.h: a layer norm or a GELU on its own, with the sum after it. Matrices may differ in type. */
#pragma once
#include "kernels/rows.h"

/* y = what tl_activate gives + residual. Only a norm can have a residual, which may be y itself. */
void tl_norm_forward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix residual, tl_matrix y);
/* As tl_activate_backward, and finds the statistics again. */
void tl_norm_backward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix gradient, tl_matrix extra,
                      tl_matrix dx);
