/* window.h: attention of each node to those near it in a sequence, from libtorch's operators in float32. */
#pragma once
#include "kernels/attention.h"

typedef struct {
    int64_t heads;
    int64_t reach; /* node i attends to the nodes j with |i - j| <= reach */
} tl_window;

/* q and out have the rows of the nodes from `first` on; k and v those of all nodes. Writes out. */
void tl_window_forward(tl_work *w, tl_window window, int64_t first, tl_operands x);
/* Computes the weights again. Reads d.out, writes d.q, and adds to d.k and d.v. */
void tl_window_backward(tl_work *w, tl_window window, int64_t first, tl_operands x, tl_operands d);
