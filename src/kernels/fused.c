/* Shares a linear layer out among the threads. cpu/linear.c has the kernels. */
#include "kernels/fused.h"

/* The gradient of so many weights stays in a thread's cache. */
enum { SMALL_LAYER = 1 << 17 };
/* The fewest inputs for which a thread should pack a share of the gradient. */
enum { LEAST_INPUTS = 256 };

const tl_linear_kernels *tl_fused_kernels(tl_placement on)
{
    if (on.products == TS_BFLOAT16)
        return on.bf16 ? on.bf16->linear : NULL;
    return on.own_products ? on.kernels->linear : NULL;
}

static tl_matrix room_to_pack(tl_workspace *w, int64_t depth, int64_t columns)
{
    tl_matrix shape = tl_fused_kernels(w->on)->packed_shape(depth, columns);
    return tl_scratch(w, shape.rows, shape.columns);
}

tl_matrix tl_fused_pack(tl_workspace *w, tl_matrix weight, bool transposed)
{
    tl_pack_job job = {.weight = weight, .transposed = transposed};
    job.panels = transposed ? room_to_pack(w, weight.columns, weight.rows)
                            : room_to_pack(w, weight.rows, weight.columns);
    tl_launch(w, tl_fused_kernels(w->on)->pack, &job, tl_divide_up(weight.rows, TL_PACKED_ROWS),
              TL_PACKED_ROWS * weight.columns);
    return job.panels;
}

static tl_linear_job describe(const tl_linear *layer, tl_matrix x, tl_matrix residual, tl_matrix y)
{
    return (tl_linear_job){.in = layer->linear.weight.value.columns,
                           .out = layer->linear.weight.value.rows,
                           .normed = tl_has(layer->norm.weight.value),
                           .gelu = layer->gelu,
                           .eps = tl_layer_eps(&layer->norm),
                           .norm_weight = layer->norm.weight.value.data,
                           .norm_bias = layer->norm.bias.value.data,
                           .bias = layer->linear.bias.value.data,
                           .x = x,
                           .residual = residual,
                           .y = y,
                           .modulation = layer->modulation};
}

/* Blocks of at most a tile, as many for each of the threads. A few rows are not worth sharing. */
static int64_t blocks_of(const tl_workspace *w, int64_t count, int64_t threads)
{
    enum { FEW = 48 };
    return TL_MIN(tl_round_up(tl_divide_up(count, tl_fused_kernels(w->on)->tile), threads),
                  tl_divide_up(count, FEW));
}

void tl_fused_forward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual, tl_matrix y)
{
    tl_linear_job job = describe(layer, x, residual, y);
    job.panels = layer->forward;
    job.blocks = blocks_of(w, x.rows, w->on.threads);
    job.scratch = tl_scratch(w, w->on.threads, tl_fused_kernels(w->on)->scratch_size(&job));
    tl_launch(w, tl_fused_kernels(w->on)->forward, &job, job.blocks, job.in * job.out);
}

/* Adds the blocks' sums, [block, out + 2 in + table], to the gradients of the bias, the norm and its table.
 */
static void add_vector_gradients(tl_workspace *w, const tl_linear *layer, tl_matrix sums)
{
    int64_t out = layer->linear.weight.value.rows, in = layer->linear.weight.value.columns;
    tl_add_column_sums(w, layer->linear.bias.gradient, tl_columns(sums, 0, out));
    tl_add_column_sums(w, layer->norm.weight.gradient, tl_columns(sums, out, in));
    tl_add_column_sums(w, layer->norm.bias.gradient, tl_columns(sums, out + in, in));

    tl_matrix d_table = layer->modulation.d_table;
    int64_t entries = d_table.rows * d_table.columns;
    tl_add_column_sums(w, tl_float_matrix(d_table.data, 1, entries), tl_columns(sums, out + 2 * in, entries));
}

/* Where there are more threads than tiles of outputs, the inputs are shared out too. No sum depends on the
 * shares. */
static void share_out_weights(tl_workspace *w, tl_linear_job *job)
{
    int64_t threads = w->on.threads, tiles = tl_divide_up(job->out, tl_fused_kernels(w->on)->tile);
    job->parts = TL_MAX(1, TL_MIN(threads / tiles, job->in / LEAST_INPUTS));
    while (threads % job->parts != 0)
        job->parts--;
    job->blocks = blocks_of(w, job->out, threads / job->parts);
    tl_launch(w, tl_fused_kernels(w->on)->weights, job, job->blocks * job->parts, job->in * job->out);
}

/* In a small layer, each block of rows sums a gradient of all weights, and there is one block for each
 * thread. A large layer's blocks only pack the input of the product, and a second kernel shares out the
 * weights. */
void tl_fused_backward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                       tl_matrix extra, tl_matrix dx)
{
    tl_linear_job job = describe(layer, x, extra, dx);
    job.gradient = gradient;
    job.d_weight = layer->linear.weight.gradient;
    job.panels = tl_has(dx) || tl_is_trained(&layer->norm) ? layer->backward : TL_NO_MATRIX;
    job.blocks = blocks_of(w, x.rows, w->on.threads);
    if (tl_has(job.d_weight) && job.in * job.out <= SMALL_LAYER) {
        job.blocks = TL_MIN(job.blocks, w->on.threads);
        job.d_partial = tl_scratch(w, job.blocks * job.out, job.in);
    } else if (tl_has(job.d_weight)) {
        job.activated = room_to_pack(w, x.rows, job.in);
    }

    job.d_vectors = tl_scratch(w, job.blocks, job.out + 2 * job.in * (1 + job.modulation.table.rows));
    job.scratch = tl_scratch(w, w->on.threads, tl_fused_kernels(w->on)->scratch_size(&job));
    tl_launch(w, tl_fused_kernels(w->on)->backward, &job, job.blocks, job.in * job.out);

    add_vector_gradients(w, layer, job.d_vectors);
    for (int64_t block = 0; tl_has(job.d_partial) && block < job.blocks; block++)
        tl_accumulate(w, job.d_weight, tl_rows(job.d_partial, block * job.out, job.out));
    if (tl_has(job.activated))
        share_out_weights(w, &job);
}
