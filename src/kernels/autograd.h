/* autograd.h: matrices of the workspace as operands of a formula that libtorch differentiates. */
#pragma once
#include "kernels/workspace.h"

/* The matrix as a float32 tensor. If it is `differentiated`, autograd will leave a gradient with it. */
tl_tensor tl_autograd_leaf(const tl_workspace *w, tl_matrix m, bool differentiated);
/* Writes the leaf's gradient to `out`, or adds it. Does nothing if `out` is missing. */
void tl_autograd_store(tl_workspace *w, tl_tensor leaf, tl_matrix out, bool add);
/* Allows for the memory and the time of a formula whose largest operand has so many elements. A trial cannot
 * run the formula, so both are those of a typical one. */
void tl_autograd_charge(tl_workspace *w, int64_t elements, bool backward);
