/* A CPU has kernels of its own for norms of whole rows, whose backward is one pass. A GPU has those
 * of one_pass.h. All else takes the kernels of rows.h. */
#include "kernels/norm.h"

#include "kernels/one_pass.h"

/* A block of so many rows has sums of its own, which makes the result the same on any number of threads. */
enum { BLOCK = 64 };

static bool has_own_kernel(const tl_workspace *w, const tl_layer *norm, tl_matrix x)
{
    return !tl_like_gpu(w->on) && norm->weight.value.columns == x.columns && tl_has(norm->bias.value) &&
           x.columns % TL_WIDEST_VECTOR == 0;
}

static tl_norm_job describe(const tl_layer *norm, tl_matrix x, tl_matrix extra, tl_matrix out)
{
    return (tl_norm_job){.weight = norm->weight.value.data,
                         .bias = norm->bias.value.data,
                         .eps = tl_layer_eps(norm),
                         .block_rows = BLOCK,
                         .x = x,
                         .extra = extra,
                         .out = out};
}

void tl_norm_forward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix residual, tl_matrix y)
{
    if (has_own_kernel(w, norm, x)) {
        tl_norm_job job = describe(norm, x, residual, y);
        tl_launch(w, w->on.kernels->norm_forward, &job, x.rows, x.columns);
    } else if (!tl_has(residual) && tl_is_aligned(y) && tl_one_pass_takes_norm(w, norm, x)) {
        tl_one_pass_norm(w, norm, x, TL_NO_MATRIX, TL_NO_MATRIX, y);
    } else {
        tl_activate_and_add(w, norm, x, residual, y);
    }
}

void tl_norm_backward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix gradient, tl_matrix extra,
                      tl_matrix dx)
{
    tl_mark mark = w->used;
    tl_one_pass_gradients of = {x, gradient, extra, .dx = dx};
    if (has_own_kernel(w, norm, x)) {
        tl_matrix sums = tl_scratch(w, tl_divide_up(x.rows, BLOCK), 2 * x.columns);
        tl_norm_job job = describe(norm, x, extra, dx);
        job.gradient = gradient;
        job.sums = sums.data;
        tl_launch(w, w->on.kernels->norm_backward, &job, sums.rows, BLOCK * x.columns);
        tl_add_column_sums(w, norm->weight.gradient, tl_columns(sums, 0, x.columns));
        tl_add_column_sums(w, norm->bias.gradient, tl_columns(sums, x.columns, x.columns));
    } else if (tl_one_pass_takes(w, norm, of)) {
        tl_one_pass_backward(w, norm, of);
    } else {
        tl_activate_backward(w, norm, x, tl_activate(w, norm, x, TL_NO_MATRIX), gradient, extra, dx);
    }
    w->used = mark;
}
