/* A layer runs in one of two ways. Fused, it is one pass with the CPU's own products. In steps, the norm, the
 * casts and the sum are kernels of their own around libtorch's product. */
#include "kernels/linear.h"

#include "base/ops.h"
#include "kernels/fused.h"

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
    if (tl_fused_kernels(w->on)) {
        layer.forward = passes & TL_FORWARD ? tl_fused_pack(w, weight, true) : TL_NO_MATRIX;
        layer.backward = passes & TL_BACKWARD ? tl_fused_pack(w, weight, false) : TL_NO_MATRIX;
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
        (tl_fused_kernels(w->on) ? tl_fused_forward : forward_in_steps)(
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

    backward_way *backward = tl_fused_kernels(w->on) ? tl_fused_backward : backward_in_steps;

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
