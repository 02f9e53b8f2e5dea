/* bound.h: bounds on a model's outputs, in float32. */
#pragma once
#include "kernels/workspace.h"

/* Clamps some columns. */
typedef struct {
    const int32_t *columns;
    int count;
    double low, high; /* may be infinite */
    bool leaky;       /* a slope of 0.01 remains outside */
    int total;        /* if not -1, the result is a fraction of this column */
} tl_bound;

/* In place. The columns must be on the device. Returns the unbounded values, which backward needs. */
tl_matrix tl_bound_forward(tl_workspace *w, const tl_bound *bound, tl_matrix y, bool kept);
/* Turns the gradient of the result into that of the unbounded values, in place. */
void tl_bound_backward(tl_workspace *w, const tl_bound *bound, tl_matrix before, tl_matrix gradient);
