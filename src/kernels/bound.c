#include "kernels/bound.h"

#include <math.h>

static void launch_bound(tl_workspace *w, tl_kernel *kernel, const tl_bound *bound, tl_matrix before,
                         tl_matrix y)
{
    tl_bound_job job = {.group = 1,
                        .y = y,
                        .before = before.data,
                        .columns = bound->columns,
                        .count = bound->count,
                        .total = bound->total,
                        .low = (float)bound->low,
                        .high = (float)bound->high,
                        .leak = bound->leaky ? 0.01F : 0};

    /* A GPU reads and writes a whole sector of 32 bytes for each bounded number. */
    tl_charge(w, (tl_cost){TL_COST_OTHER,
                           .bytes = tl_bytes_of(before) + 2 * fmin(tl_bytes_of(y), 8 * tl_bytes_of(before))});
    tl_launch(w, kernel, &job, y.rows, (int64_t)TL_LANES * bound->count);
}

tl_matrix tl_bound_forward(tl_workspace *w, const tl_bound *bound, tl_matrix y, bool kept)
{
    tl_matrix before = tl_take(w, y.rows, bound->count + 1, TS_FLOAT32, kept);
    launch_bound(w, w->on.kernels->bound, bound, before, y);
    return before;
}

void tl_bound_backward(tl_workspace *w, const tl_bound *bound, tl_matrix before, tl_matrix gradient)
{
    launch_bound(w, w->on.kernels->bound_backward, bound, before, gradient);
}
