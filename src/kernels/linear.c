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
    tl_matrix a, b, bias;
    bool transpose_a, transpose_b;
    bool adds; /* to what `out` has; there is then no bias */
} product;

/* out = a b + bias, all in one type. */
static void call_libtorch(tl_workspace *w, tl_matrix out, product p)
{
    tl_ctx *ctx = w->ctx;

    /* What MKL and oneDNN pack, or the copies that libtorch may make. */
    if (w->on.device == TS_CPU)
        w->library =
            TL_MAX(w->library, tl_type_size(p.a.type) * (p.a.rows * p.a.columns + p.b.rows * p.b.columns +
                                                         out.rows * out.columns));
    int64_t depth = p.transpose_a ? p.a.rows : p.a.columns;
    tl_workspace_note_product(w, out.rows, depth, out.columns,
                              p.transpose_a + 2 * p.transpose_b + 4 * tl_has(p.bias) + 8 * p.adds);
    tl_charge(w, (tl_cost){TL_COST_PRODUCTS,
                           tl_bytes_of(p.a) + tl_bytes_of(p.b) + (1 + p.adds) * tl_bytes_of(out),
                           .operations = 2 * (double)(p.a.rows * p.a.columns) * (double)out.columns,
                           .product = p.a.type == TS_BFLOAT16 ? TL_BF16_PRODUCT : TL_FP32_PRODUCT});
    if (!tl_live(w))
        return;

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor a = p.transpose_a ? tl_transpose(ctx, tl_view(w, p.a)) : tl_view(w, p.a),
              b = p.transpose_b ? tl_transpose(ctx, tl_view(w, p.b)) : tl_view(w, p.b);
    if (p.adds)
        TL_OP("addmm_", TL_T(tl_view(w, out)), TL_T(a), TL_T(b));
    else if (tl_has(p.bias))
        TL_OP("addmm.out", TL_T(tl_reshape(ctx, tl_view(w, p.bias), TL_SHAPE(-1))), TL_T(a), TL_T(b), TL_I(1),
              TL_I(1), TL_T(tl_view(w, out)));
    else
        TL_OP("mm.out", TL_T(a), TL_T(b), TL_T(tl_view(w, out)));
    tl_scope_close(ctx, scope);
}

/* The product as scratch, in the type of its factors. */
static tl_matrix product_like(tl_workspace *w, tl_matrix like, product p)
{
    tl_matrix result = tl_take(w, like.rows, like.columns, p.a.type, false);
    call_libtorch(w, result, p);
    return result;
}

/* out = a b + bias + extra, where `extra` may be missing or `out` itself. libtorch writes a product in the
 * type of its factors, so another type takes a second pass, as does a bias together with an extra term. */
static void multiply(tl_workspace *w, tl_matrix out, product p, tl_matrix extra)
{
    if (out.type == p.a.type && !(tl_has(extra) && tl_has(p.bias))) {
        p.adds = tl_has(extra);
        if (p.adds && extra.data != out.data)
            tl_assign(w, out, extra);
        call_libtorch(w, out, p);
        return;
    }

    tl_mark mark = w->used;
    tl_combine(w, (tl_combine_job){.out = out, .a = product_like(w, out, p), .b = extra});
    w->used = mark;
}

/* The input of the product, as scratch unless it exists already. */
static tl_matrix input_of(tl_workspace *w, const tl_linear *layer, tl_matrix x)
{
    if (tl_has(layer->handover.normalised))
        return layer->handover.normalised;
    if (!activates(layer))
        return for_products(w, x);

    tl_matrix a = tl_take(w, x.rows, x.columns, w->on.products, false);
    if (!tl_has(layer->modulation.table) && tl_one_pass_takes_norm(w, &layer->norm, x))
        tl_one_pass_norm(w, &layer->norm, x, TL_NO_MATRIX, TL_NO_MATRIX, a);
    else
        tl_modulate(w, &layer->norm, layer->modulation, x, a);
    return a;
}

static void forward_in_steps(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix residual,
                             tl_matrix y)
{
    const tl_handover *handover = &layer->handover;
    product p = {input_of(w, layer, x), layer->forward, layer->bias, .transpose_b = true};
    if (handover->next_norm)
        tl_one_pass_norm(w, handover->next_norm, product_like(w, y, p), residual, y,
                         handover->next_normalised);
    else
        multiply(w, y, p, residual);
}

/* Adds to the gradient of the bias. Returns the gradient in the type of the products. */
static tl_matrix through_bias(tl_workspace *w, const tl_linear *layer, tl_matrix gradient)
{
    tl_by_products given = layer->handover.of_gradient;
    if (tl_has(given.sums) && (tl_has(given.rounded) || gradient.type == w->on.products)) {
        tl_add_column_sums(w, layer->linear.bias.gradient, given.sums);
        return tl_has(given.rounded) ? given.rounded : gradient;
    }

    bool converted = gradient.type != w->on.products;
    tl_matrix g = converted ? tl_take(w, gradient.rows, gradient.columns, w->on.products, false) : gradient;
    tl_assign_and_sum(w, converted ? g : TL_NO_MATRIX, layer->linear.bias.gradient, gradient);
    return g;
}

static void add_weight_gradient(tl_workspace *w, tl_matrix d_weight, tl_matrix g, tl_matrix input)
{
    if (tl_has(d_weight))
        multiply(w, d_weight, (product){g, input, .transpose_a = true}, d_weight);
}

/* Whether the gradient can go back through the norm or the GELU in one pass. */
static bool takes_one_pass(const tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix extra,
                           tl_matrix dx)
{
    tl_matrix of_input = {.rows = x.rows, .columns = x.columns, .stride = x.columns, .type = w->on.products};
    return activates(layer) && !tl_has(layer->modulation.table) &&
           tl_one_pass_takes(w, &layer->norm, (tl_one_pass_gradients){x, of_input, extra, .dx = dx});
}

tl_by_products tl_linear_room_for_by_products(tl_workspace *w, const tl_linear *layer, tl_matrix x,
                                              tl_matrix extra, tl_matrix dx)
{
    if (!tl_has(dx) || !takes_one_pass(w, layer, x, extra, dx))
        return (tl_by_products){0};
    return tl_one_pass_room(w, &layer->norm, dx);
}

/* The input of the product is computed again, and shares its memory with its gradient. */
static void through_activation(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix g,
                               tl_matrix extra, tl_matrix dx)
{
    tl_matrix d_weight = layer->linear.weight.gradient,
              a = tl_take(w, x.rows, x.columns, w->on.products, false);
    product to_input = {.a = g, .b = layer->backward};
    if (takes_one_pass(w, layer, x, extra, dx)) {
        call_libtorch(w, a, to_input);
        tl_one_pass_backward(w, &layer->norm,
                             (tl_one_pass_gradients){x, a, extra, dx, .activates = tl_has(d_weight),
                                                     .of_dx = layer->handover.of_dx});
        add_weight_gradient(w, d_weight, g, a);
        return;
    }

    tl_modulation m = layer->modulation;
    tl_matrix statistics = tl_modulate(w, &layer->norm, m, x, tl_has(d_weight) ? a : TL_NO_MATRIX);
    add_weight_gradient(w, d_weight, g, a);
    call_libtorch(w, a, to_input);
    tl_matrix terms = tl_modulate_backward(w, &layer->norm, m, x, statistics, a, extra, dx);
    add_weight_gradient(w, m.d_table, m.noise, terms);
}

static void backward_in_steps(tl_workspace *w, const tl_linear *layer, tl_matrix x, tl_matrix gradient,
                              tl_matrix extra, tl_matrix dx)
{
    tl_matrix g = through_bias(w, layer, gradient);
    if (activates(layer) && (tl_has(dx) || tl_is_trained(&layer->norm))) {
        through_activation(w, layer, x, g, extra, dx);
        return;
    }

    tl_matrix d_weight = layer->linear.weight.gradient;
    if (tl_has(d_weight))
        add_weight_gradient(w, d_weight, g, input_of(w, layer, x));
    if (tl_has(dx))
        multiply(w, dx, (product){.a = g, .b = tl_columns(layer->backward, 0, dx.columns)}, extra);
}

/* Rows are taken in equal parts of at most a tile, which keeps the scratch small. On a GPU, a part has whole
 * blocks of by-products. */
static int64_t rows_at_once(const tl_workspace *w, int64_t rows)
{
    int64_t share = tl_divide_up(rows, TL_MAX(tl_divide_up(rows, w->tile_rows), 1));
    return tl_like_gpu(w->on) ? tl_round_up(share, TL_LARGEST_BLOCK) : share;
}

static tl_linear for_rows(tl_linear layer, int64_t first, int64_t count)
{
    layer.modulation = tl_modulation_rows(layer.modulation, first, count);
    tl_handover *handover = &layer.handover;
    handover->normalised = tl_rows(handover->normalised, first, count);
    handover->next_normalised = tl_rows(handover->next_normalised, first, count);
    handover->of_gradient = tl_by_products_rows(handover->of_gradient, first, count);
    handover->of_dx = tl_by_products_rows(handover->of_dx, first, count);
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
