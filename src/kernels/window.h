/* window.h: attention of each node to those near it in a sequence.
 *
 * A CPU has a fused kernel (cpu/window.c). On a GPU it is libtorch's flash attention where that takes the
 * operands (flash.h), and otherwise blocks of queries in libtorch's ordinary operators, in float32. */
#pragma once
#include "kernels/attention.h"

/* Writes out. Returns what backward needs besides, which may be no matrix. */
tl_matrix tl_window_forward(tl_workspace *w, tl_window window, tl_operands x, bool kept);
/* Computes the weights again. Reads x.out and d.out, writes d.q, and adds to d.k and d.v. */
void tl_window_backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix saved, tl_operands d);
