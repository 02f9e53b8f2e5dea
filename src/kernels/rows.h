/* rows.h: operations that pass over the rows of a matrix once. Matrices may differ in type. */
#pragma once
#include "kernels/workspace.h"

/* A vector is one row. Without a gradient, the weights are frozen. */
typedef struct {
    tl_tensor tensor;
    tl_matrix value, gradient;
} tl_weights;

/* A linear layer has weight [out, in] and bias [out]; a layer norm has both [in]. The bias may be missing. */
typedef struct {
    tl_weights weight, bias;
    float eps; /* what a layer norm adds to the variance; 0 stands for TL_NORM_EPSILON */
} tl_layer;

static inline float tl_layer_eps(const tl_layer *norm)
{
    return norm->eps != 0 ? norm->eps : TL_NORM_EPSILON;
}

/* Two layers of one input as one, which gives their results side by side. The weights of the second must lie
 * right behind those of the first. */
static inline tl_layer tl_layer_joined(const tl_layer *first, const tl_layer *second)
{
    tl_layer both = *first;
    both.weight.value.rows += second->weight.value.rows;
    both.weight.gradient.rows += second->weight.gradient.rows;
    both.bias.value.columns += second->bias.value.columns;
    both.bias.gradient.columns += second->bias.gradient.columns;
    return both;
}

/* The part of a linear layer that reads `count` of its inputs. Only the part that starts at 0 has the bias.
 */
static inline tl_layer tl_layer_inputs(const tl_layer *layer, int64_t first, int64_t count)
{
    tl_layer part = {0};
    part.weight.value = tl_columns(layer->weight.value, first, count);
    part.weight.gradient = tl_columns(layer->weight.gradient, first, count);
    if (first == 0)
        part.bias = layer->bias;
    return part;
}

static inline bool tl_is_trained(const tl_layer *layer)
{
    return tl_has(layer->weight.gradient) || tl_has(layer->bias.gradient);
}

/* These do nothing if `out` is missing. The job's `group` is chosen for it. */
void tl_combine(tl_workspace *w, tl_combine_job job);
/* Columns that `a` lacks become zero. */
void tl_assign(tl_workspace *w, tl_matrix out, tl_matrix a);
void tl_clear(tl_workspace *w, tl_matrix out);
void tl_accumulate(tl_workspace *w, tl_matrix out, tl_matrix a);
/* `a` has so many equal pieces. They are added to `out` at even steps, from its first row to its last. */
void tl_accumulate_pieces(tl_workspace *w, tl_matrix out, tl_matrix a, int64_t pieces);
void tl_assign_transposed(tl_workspace *w, tl_matrix out, tl_matrix a);
void tl_accumulate_transposed(tl_workspace *w, tl_matrix out, tl_matrix a);
/* out is one row. The order of the sum depends on the shape alone. */
void tl_add_column_sums(tl_workspace *w, tl_matrix out, tl_matrix a);
/* tl_assign to `out` and tl_add_column_sums to `sums`, for which a GPU reads `a` once. Either may be missing.
 */
void tl_assign_and_sum(tl_workspace *w, tl_matrix out, tl_matrix sums, tl_matrix a);

/* A layer norm of each run of columns that is as long as its weight or, if it has no weight, GELU. `out` may
 * be missing. Returns what backward needs, as scratch. */
tl_matrix tl_activate(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix out);
/* The same without statistics. A norm may have a residual, which is added, and may be `out` itself. */
void tl_activate_and_add(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix residual,
                         tl_matrix out);
/* Adds to the norm's gradients. dx = the gradient of x + extra; both may be missing, and dx may be `gradient`
 * or `extra`. */
void tl_activate_backward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix statistics,
                          tl_matrix gradient, tl_matrix extra, tl_matrix dx);

/* The same two for a conditional norm. Backward needs dx, and returns the job's terms, as scratch. */
tl_matrix tl_modulate(tl_workspace *w, const tl_layer *norm, tl_modulation modulation, tl_matrix x,
                      tl_matrix out);
tl_matrix tl_modulate_backward(tl_workspace *w, const tl_layer *norm, tl_modulation modulation, tl_matrix x,
                               tl_matrix statistics, tl_matrix gradient, tl_matrix extra, tl_matrix dx);

static inline tl_modulation tl_modulation_rows(tl_modulation m, int64_t first, int64_t count)
{
    return (tl_modulation){tl_rows(m.noise, first, count), tl_rows(m.d_noise, first, count), m.table,
                           m.d_table};
}

/* out = or += a's product with the rows of the matrix from `first` on. */
void tl_sparse_product(tl_workspace *w, tl_matrix out, bool add, tl_sparse sparse, int64_t first,
                       tl_matrix a);
