/* A layer runs in one of two ways. Fused, it is one pass with the CPU's own products. In steps, the norm, the
 * casts and the sum are kernels of their own around libtorch's product. */
#include "kernels/linear.h"

#include "base/ops.h"

static bool is_fused(const tl_workspace *w, const tl_linear *layer)
{
    tl_matrix weight = layer->linear.weight.value;
    if (w->on.products == TS_BFLOAT16)
        return w->on.bf16 != NULL;
    return weight.rows * weight.columns <= w->on.fused_weights;
}

static tl_matrix pack(tl_workspace *w, tl_matrix weight, bool transposed)
{
    int64_t panel = w->on.kernels->panel;
    tl_pack_job job = {.from = weight.data,
                       .depth = weight.rows,
                       .columns = weight.columns,
                       .depth_stride = weight.stride,
                       .column_stride = 1};
    if (transposed)
        job = (tl_pack_job){.from = weight.data,
                            .depth = weight.columns,
                            .columns = weight.rows,
                            .depth_stride = 1,
                            .column_stride = weight.stride};

    /* Two numbers in bfloat16 take the place of one. */
    int64_t depth = w->on.bf16 ? tl_divide_up(job.depth, 2) : job.depth;
    tl_matrix panels = tl_scratch(w, depth, tl_round_up(job.columns, panel));
    job.panels = panels.data;
    tl_launch(w, w->on.bf16 ? w->on.bf16->pack : w->on.kernels->pack, &job, panels.columns / panel,
              job.depth * panel);
    return panels;
}

static tl_matrix for_products(tl_workspace *w, tl_matrix m)
{
    if (m.type == w->on.products || !tl_has(m))
        return m;
    tl_matrix converted = tl_take(w, m.rows, m.columns, w->on.products, false);
    tl_assign(w, converted, m);
    return converted;
}

tl_weights tl_stand_in(tl_workspace *w, const tl_weights *weights, int64_t rows, int64_t columns,
                       unsigned passes)
{
    tl_weights copy = {.value = tl_scratch(w, rows, columns)};
    if (passes & TL_BACKWARD && tl_has(weights->gradient))
        copy.gradient = tl_scratch(w, rows, columns);
    tl_clear(w, copy.value);
    tl_clear(w, copy.gradient);
    return copy;
}

tl_linear tl_linear_prepare(tl_workspace *w, tl_linear layer, unsigned passes)
{
    tl_matrix weight = layer.linear.weight.value;
    if (is_fused(w, &layer)) {
        layer.forward = passes & TL_FORWARD ? pack(w, weight, true) : TL_NO_MATRIX;
        layer.backward = passes & TL_BACKWARD ? pack(w, weight, false) : TL_NO_MATRIX;
    } else {
        layer.forward = layer.backward = for_products(w, weight);
        layer.bias = for_products(w, layer.linear.bias.value);
    }
    return layer;
}

static bool activates(const tl_linear *layer)
{
    return layer->gelu || tl_has(layer->norm.weight.value);
}

typedef struct {
    tl_matrix a, b, bias, extra;
    bool transpose_a, transpose_b;
} product;

/* out = a b + bias + extra. libtorch writes a product in the type of its factors, so another type, or an
 * extra term, takes a second pass. */
static void multiply(tl_workspace *w, tl_matrix out, product p)
{
    tl_ctx *ctx = w->ctx;
    tl_mark mark = w->used;
    bool direct = out.type == p.a.type && !tl_has(p.extra);
    tl_matrix result = direct ? out : tl_take(w, out.rows, out.columns, p.a.type, false);

    /* What MKL and oneDNN pack, or the copies that libtorch may make. */
    if (w->on.device == TS_CPU)
        w->library =
            TL_MAX(w->library, tl_type_size(p.a.type) * (p.a.rows * p.a.columns + p.b.rows * p.b.columns +
                                                         out.rows * out.columns));
    int64_t depth = p.transpose_a ? p.a.rows : p.a.columns;
    tl_workspace_note_product(w, out.rows, depth, out.columns,
                              p.transpose_a + 2 * p.transpose_b + 4 * tl_has(p.bias));
    tl_charge(w, (tl_cost){TL_COST_PRODUCTS, tl_bytes_of(p.a) + tl_bytes_of(p.b) + tl_bytes_of(result),
                           .operations = 2 * (double)(p.a.rows * p.a.columns) * (double)out.columns,
                           .product = p.a.type == TS_BFLOAT16 ? TL_BF16_PRODUCT : TL_FP32_PRODUCT});

    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor a = p.transpose_a ? tl_transpose(ctx, tl_view(w, p.a)) : tl_view(w, p.a),
                  b = p.transpose_b ? tl_transpose(ctx, tl_view(w, p.b)) : tl_view(w, p.b);
        if (tl_has(p.bias))
            TL_OP("addmm.out", TL_T(tl_reshape(ctx, tl_view(w, p.bias), TL_SHAPE(-1))), TL_T(a), TL_T(b),
                  TL_I(1), TL_I(1), TL_T(tl_view(w, result)));
        else
            TL_OP("mm.out", TL_T(a), TL_T(b), TL_T(tl_view(w, result)));
        tl_scope_close(ctx, scope);
    }
    if (!direct)
        tl_combine(w, (tl_combine_job){.out = out, .a = result, .b = p.extra});
    w->used = mark;
}

static void forward_in_steps(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual,
                             tl_matrix y)
{
    tl_matrix a =
        activates(layer) ? tl_take(w, x.rows, x.columns, w->on.products, false) : for_products(w, x);
    if (activates(layer))
        tl_modulate(w, &layer->norm, layer->modulation, x, a);
    multiply(w, y, (product){a, layer->forward, layer->bias, residual, .transpose_b = true});
}

static void backward_in_steps(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                              tl_matrix extra, tl_matrix dx)
{
    /* The bias. The same pass converts the gradient to the type of the products. */
    bool converted = gradient.type != w->on.products;
    tl_matrix g = converted ? tl_take(w, gradient.rows, gradient.columns, w->on.products, false) : gradient;
    tl_assign_and_sum(w, converted ? g : TL_NO_MATRIX, layer->linear.bias.gradient, gradient);

    /* The weight, for which the input of the product is computed again. */
    tl_matrix d_weight = layer->linear.weight.gradient, a = TL_NO_MATRIX, statistics = TL_NO_MATRIX;
    if (activates(layer)) {
        a = tl_take(w, x.rows, x.columns, w->on.products, false);
        statistics = tl_modulate(w, &layer->norm, layer->modulation, x, tl_has(d_weight) ? a : TL_NO_MATRIX);
    }
    if (tl_has(d_weight))
        multiply(w, d_weight,
                 (product){g, tl_has(a) ? a : for_products(w, x), .extra = d_weight, .transpose_a = true});

    /* The input, and any norm. The gradient of `a` takes its memory. */
    if (!activates(layer) && tl_has(dx)) {
        multiply(w, dx, (product){g, tl_columns(layer->backward, 0, dx.columns), .extra = extra});
    } else if (tl_has(dx) || tl_is_trained(&layer->norm)) {
        multiply(w, a, (product){.a = g, .b = layer->backward});
        tl_modulation m = layer->modulation;
        tl_matrix terms = tl_modulate_backward(w, &layer->norm, m, x, statistics, a, extra, dx);
        if (tl_has(m.d_table))
            multiply(w, m.d_table, (product){m.noise, terms, .extra = m.d_table, .transpose_a = true});
    }
}

static tl_linear_job describe(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual,
                              tl_matrix y)
{
    tl_matrix weight = layer->linear.weight.value;
    /* Three tiles with padded rows, or one and the strips of linear_weights. In bfloat16 there is a fourth.
     */
    int64_t padding = 3 * w->on.kernels->panel,
            size =
                TL_LINEAR_TILE * (2 * (weight.columns + padding) + TL_MAX(weight.rows + padding, TL_DEPTH));
    if (w->on.bf16)
        size += TL_LINEAR_TILE * tl_round_up(weight.columns + padding, TL_WIDEST_VECTOR);
    size = tl_round_up(size, TL_WIDEST_VECTOR);
    return (tl_linear_job){.in = weight.columns,
                           .out = weight.rows,
                           .gelu = layer->gelu,
                           .eps = tl_layer_eps(&layer->norm),
                           .norm_weight = layer->norm.weight.value.data,
                           .norm_bias = layer->norm.bias.value.data,
                           .bias = layer->linear.bias.value.data,
                           .scratch = tl_scratch(w, w->on.threads, size).data,
                           .scratch_size = size,
                           .x = x,
                           .residual = residual,
                           .y = y,
                           .modulation = layer->modulation};
}

/* Blocks of at most a tile, as many for each thread. */
static int64_t blocks_of(const tl_workspace *w, int64_t count)
{
    int64_t blocks = tl_divide_up(count, TL_LINEAR_TILE);
    return blocks > 1 ? tl_round_up(blocks, w->on.threads) : 1;
}

static void forward_fused(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual,
                          tl_matrix y)
{
    tl_linear_job job = describe(w, layer, x, residual, y);
    job.panels = layer->forward.data;
    job.blocks = blocks_of(w, x.rows);
    tl_launch(w, w->on.bf16 ? w->on.bf16->forward : w->on.kernels->linear_forward, &job, job.blocks,
              job.in * job.out);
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

/* In a small layer, each block of rows sums a gradient of all weights, and there is one block for each
 * thread. A large layer's blocks only pack the input of the product, and a second kernel shares out the
 * weights. */
static void backward_fused(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                           tl_matrix extra, tl_matrix dx)
{
    const tl_kernels *kernels = w->on.kernels;
    tl_linear_job job = describe(w, layer, x, extra, dx);
    bool small = job.in * job.out <= TL_SMALL_LAYER;
    job.gradient = gradient;
    job.d_weight = layer->linear.weight.gradient;
    job.panels = tl_has(dx) || tl_is_trained(&layer->norm) ? layer->backward.data : NULL;
    job.blocks = small ? TL_MIN(blocks_of(w, x.rows), w->on.threads) : blocks_of(w, x.rows);

    int64_t stride = tl_round_up(job.in, kernels->panel), height = tl_round_up(job.out, TL_STRIP);
    tl_matrix vectors = tl_scratch(w, job.blocks, job.out + 2 * job.in * (1 + job.modulation.table.rows)),
              partial = TL_NO_MATRIX;
    if (tl_has(job.d_weight) && small)
        partial = tl_scratch(w, job.blocks * height, stride);
    else if (tl_has(job.d_weight))
        job.activated = tl_scratch(w, x.rows, stride).data;
    job.d_vectors = vectors.data;
    job.d_partial = partial.data;
    tl_launch(w, kernels->linear_backward, &job, job.blocks, job.in * job.out);

    for (int64_t block = 0; tl_has(partial) && block < job.blocks; block++)
        tl_accumulate(w, job.d_weight, tl_part_of(partial, block * height, job.out, 0, job.in));
    add_vector_gradients(w, layer, vectors);
    if (job.activated) {
        job.blocks = blocks_of(w, job.out);
        tl_launch(w, kernels->linear_weights, &job, job.blocks, job.in * job.out);
    }
}

/* The blocks of rows pack both factors of the weights' gradient, and a second kernel shares out the weights.
 */
static void backward_bf16(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                          tl_matrix extra, tl_matrix dx)
{
    tl_linear_job job = describe(w, layer, x, extra, dx);
    job.gradient = gradient;
    job.d_weight = layer->linear.weight.gradient;
    job.panels = tl_has(dx) || tl_is_trained(&layer->norm) ? layer->backward.data : NULL;
    job.blocks = blocks_of(w, x.rows);

    tl_matrix vectors = tl_scratch(w, job.blocks, job.out + 2 * job.in * (1 + job.modulation.table.rows));
    job.d_vectors = vectors.data;
    if (tl_has(job.d_weight)) {
        int64_t pairs = tl_divide_up(x.rows, 2) + 1, panel = w->on.kernels->panel;
        job.activated = tl_scratch(w, pairs, tl_round_up(job.in, panel)).data;
        job.paired_gradient = tl_scratch(w, pairs, tl_round_up(job.out, panel)).data;
    }
    tl_launch(w, w->on.bf16->backward, &job, job.blocks, job.in * job.out);

    add_vector_gradients(w, layer, vectors);
    if (tl_has(job.d_weight)) {
        job.blocks = tl_round_up(tl_divide_up(job.out, TL_LINEAR_TILE + w->on.kernels->panel), w->on.threads);
        tl_launch(w, w->on.bf16->weights, &job, job.blocks, job.in * job.out);
    }
}

/* Rows are taken in equal parts of at most a tile, which keeps the scratch small. */
static int64_t rows_at_once(const tl_workspace *w, int64_t rows)
{
    return tl_divide_up(rows, TL_MAX(tl_divide_up(rows, w->tile_rows), 1));
}

static tl_linear for_rows(tl_linear layer, int64_t first, int64_t count)
{
    layer.modulation = tl_modulation_rows(layer.modulation, first, count);
    return layer;
}

void tl_linear_forward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual, tl_matrix y)
{
    w->operations += 2 * (double)x.rows * (double)(x.columns * y.columns);

    tl_mark mark = w->used;
    int64_t at_once = rows_at_once(w, x.rows);
    for (int64_t first = 0; first < x.rows; first += at_once) {
        int64_t count = TL_MIN(at_once, x.rows - first);
        tl_linear part = for_rows(*layer, first, count);
        (is_fused(w, layer) ? forward_fused : forward_in_steps)(
            w, &part, tl_rows(x, first, count), tl_rows(residual, first, count), tl_rows(y, first, count));
        w->used = mark;
    }
}

typedef void backward_way(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                          tl_matrix extra, tl_matrix dx);

void tl_linear_backward(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                        tl_matrix extra, tl_matrix dx)
{
    if (!tl_has(dx) && !tl_is_trained(&layer->norm) && !tl_is_trained(&layer->linear))
        return;
    int64_t of_weight = layer->linear.weight.gradient.columns,
            of_input = tl_is_trained(&layer->norm) ? x.columns : dx.columns;
    w->operations += 2 * (double)x.rows * (double)(gradient.columns * (of_weight + of_input));

    backward_way *backward = backward_in_steps;
    if (is_fused(w, layer))
        backward = w->on.bf16 ? backward_bf16 : backward_fused;

    tl_mark mark = w->used;
    int64_t at_once = rows_at_once(w, x.rows);
    for (int64_t first = 0; first < x.rows; first += at_once) {
        int64_t count = TL_MIN(at_once, x.rows - first);
        tl_linear part = for_rows(*layer, first, count);
        backward(w, &part, tl_rows(x, first, count), tl_rows(gradient, first, count),
                 tl_rows(extra, first, count), tl_rows(dx, first, count));
        w->used = mark;
    }
}
