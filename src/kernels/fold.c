#include "kernels/fold.h"

#include "base/ops.h"

/* A product in float32 counts as two. Forming takes four, where a row takes three. */
bool tl_fold_pays(int64_t rows, int64_t inputs, int64_t channels, int64_t outputs)
{
    int64_t saved = outputs * (channels - inputs) - 2 * inputs * inputs,
            forming = 3 * inputs * channels * (outputs + inputs);
    return saved > 0 && rows > forming / saved;
}

/* Makes the workspace take its products in float32. Returns the placement to go back to. */
static tl_placement begin_float32(tl_workspace *w)
{
    tl_placement before = w->on;
    w->on.products = TS_FLOAT32;
    w->on.compiles_products = false;
    return before;
}

/* Takes the mean of each row from that row. */
static void centre(tl_workspace *w, tl_matrix m)
{
    tl_ctx *ctx = w->ctx;
    tl_charge(w, (tl_cost){TL_COST_OTHER, 3 * tl_bytes_of(m), .more_launches = 1});
    if (!tl_live(w))
        return;

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor rows = tl_view(w, m);
    TL_OP("sub_.Tensor", TL_T(rows), TL_T(TL_OP("mean.dim", TL_T(rows), TL_INTS(1), TL_B(true))));
    tl_scope_close(ctx, scope);
}

/* The factors have the shape of the matrix, or of one of its rows. */
static void scale(tl_workspace *w, tl_matrix m, tl_matrix factors)
{
    tl_ctx *ctx = w->ctx;
    tl_charge(w, (tl_cost){TL_COST_OTHER, .bytes = 2 * tl_bytes_of(m) + tl_bytes_of(factors)});
    if (!tl_live(w))
        return;

    tl_scope scope = tl_scope_open(ctx);
    TL_OP("mul_.Tensor", TL_T(tl_view(w, m)), TL_T(tl_view(w, factors)));
    tl_scope_close(ctx, scope);
}

/* Both are scratch, and [input, channel]. */
typedef struct {
    tl_matrix centred;  /* F transposed */
    tl_matrix weighted; /* that times the norm's weight, with the norm's bias for its last row */
} factors;

static tl_matrix last_row(tl_matrix m)
{
    return tl_rows(m, m.rows - 1, 1);
}

static factors factors_of(tl_workspace *w, const tl_fold *fold)
{
    tl_matrix embedding = fold->embedding.value;
    factors f = {.centred = tl_scratch(w, embedding.columns, embedding.rows)};
    tl_assign_transposed(w, f.centred, embedding);
    centre(w, f.centred);

    f.weighted = tl_scratch(w, embedding.columns, embedding.rows);
    tl_assign(w, f.weighted, f.centred);
    scale(w, f.weighted, fold->norm.weight.value);
    tl_assign(w, last_row(f.weighted), fold->norm.bias.value);
    return f;
}

static tl_linear without_bias(tl_workspace *w, tl_weights weight, unsigned passes)
{
    return tl_linear_prepare(w, (tl_linear){.linear.weight = weight}, passes);
}

/* A and G are themselves results of linear layers, whose inputs are the rows of W and of F transposed. */
tl_folded tl_fold_form(tl_workspace *w, const tl_fold *fold, bool kept)
{
    int64_t inputs = fold->embedding.value.columns;
    tl_folded folded = {.weight = tl_take(w, fold->linear.weight.value.rows, inputs, TS_FLOAT32, kept)};
    folded.gram = tl_take(w, inputs, inputs, TS_FLOAT32, kept);

    tl_mark mark = w->used;
    tl_placement placement = begin_float32(w);
    factors f = factors_of(w, fold);
    tl_linear layer = without_bias(w, (tl_weights){.value = f.weighted}, TL_FORWARD);
    tl_linear_forward(w, &layer, fold->linear.weight.value, TL_NO_MATRIX, folded.weight);
    tl_accumulate(w, tl_last_column(folded.weight), tl_upright(fold->linear.bias.value));

    layer = without_bias(w, (tl_weights){.value = f.centred}, TL_FORWARD);
    tl_linear_forward(w, &layer, f.centred, TL_NO_MATRIX, folded.gram);
    w->on = placement;
    w->used = mark;
    return folded;
}

/* The gradient is zeroed scratch, if there is to be one. */
static tl_weights with_gradient(tl_workspace *w, tl_matrix value, bool trained)
{
    tl_weights weights = {.value = value, .gradient = tl_scratch(w, value.rows, trained ? value.columns : 0)};
    tl_clear(w, weights.gradient);
    return weights;
}

void tl_fold_prepare(tl_workspace *w, tl_fold *fold, tl_folded folded, unsigned passes)
{
    bool backward = passes & TL_BACKWARD, to_embedding = backward && tl_has(fold->embedding.gradient),
         to_others = backward && (tl_is_trained(&fold->norm) || tl_is_trained(&fold->linear));
    fold->product = without_bias(w, with_gradient(w, folded.weight, to_embedding || to_others), passes);

    tl_placement placement = begin_float32(w);
    fold->variance = without_bias(w, with_gradient(w, folded.gram, to_embedding), TL_FORWARD);
    w->on = placement;
}

static tl_rescale_job describe(const tl_fold *fold, tl_matrix both)
{
    int64_t inputs = both.columns / 2;
    return (tl_rescale_job){.group = tl_group_for(inputs),
                            .x = tl_columns(both, 0, inputs),
                            .gram_x = tl_columns(both, inputs, inputs),
                            .per_channel = 1 / (float)fold->norm.weight.value.columns,
                            .eps = tl_layer_eps(&fold->norm),
                            .two_terms = fold->two_terms};
}

void tl_fold_begin_rows(tl_workspace *w, const tl_fold *fold, tl_matrix both)
{
    tl_rescale_job job = describe(fold, both);
    tl_placement placement = begin_float32(w);
    tl_linear_forward(w, &fold->variance, job.x, TL_NO_MATRIX, job.gram_x);
    w->on = placement;
}

/* Instructions in the code for sm_90: of a thread outside its loops, and of a run of TL_LANES columns. */
enum { FORWARD_THREAD = 125, FORWARD_RUN = 91, BACKWARD_THREAD = 220, BACKWARD_RUN = 150 };

/* s x, as scratch. */
static tl_matrix rescaled(tl_workspace *w, const tl_fold *fold, tl_matrix both)
{
    tl_rescale_job job = describe(fold, both);
    job.out = tl_take(w, job.x.rows, job.x.columns, w->on.products, false);
    tl_charge(w, (tl_cost){TL_COST_NORMS, tl_bytes_of(both) + tl_bytes_of(job.out),
                           .instructions =
                               tl_row_instructions(job.x.rows, job.x.columns, FORWARD_THREAD, FORWARD_RUN)});
    tl_launch(w, w->on.kernels->rescale, &job, job.x.rows, job.x.columns);
    return job.out;
}

void tl_fold_forward(tl_workspace *w, const tl_fold *fold, tl_matrix both, tl_matrix y)
{
    tl_mark mark = w->used;
    tl_linear_forward(w, &fold->product, rescaled(w, fold, both), TL_NO_MATRIX, y);
    w->used = mark;
}

tl_matrix tl_fold_backward(tl_workspace *w, const tl_fold *fold, tl_matrix both, tl_matrix gradient,
                           bool to_input)
{
    tl_rescale_job job = describe(fold, both);
    bool goes_on = to_input || tl_is_trained(&fold->variance.linear);
    job.out = tl_take(w, job.x.rows, goes_on ? job.x.columns : 0, tl_storage(w->on), false);
    tl_linear_backward(w, &fold->product, rescaled(w, fold, both), gradient, TL_NO_MATRIX, job.out);
    if (!goes_on)
        return TL_NO_MATRIX;

    tl_charge(w, (tl_cost){TL_COST_NORMS, tl_bytes_of(both) + tl_bytes_of(job.x) + 2 * tl_bytes_of(job.out),
                           .instructions = tl_row_instructions(job.x.rows, job.x.columns, BACKWARD_THREAD,
                                                               BACKWARD_RUN)});
    tl_launch(w, w->on.kernels->rescale_backward, &job, job.x.rows, job.x.columns);

    tl_placement placement = begin_float32(w);
    tl_linear_backward(w, &fold->variance, job.x, job.gram_x, TL_NO_MATRIX, TL_NO_MATRIX);
    w->on = placement;
    return job.out;
}

/* `d_weighted` turns into the gradient of the embedding. G is symmetric, and its gradient has come doubled.
 */
static void finish_embedding(tl_workspace *w, const tl_fold *fold, factors f, tl_matrix d_weighted)
{
    scale(w, d_weighted, fold->norm.weight.value);
    tl_linear layer = without_bias(w, (tl_weights){.value = f.centred}, TL_BACKWARD);
    tl_linear_backward(w, &layer, f.centred, fold->variance.linear.weight.gradient, d_weighted, d_weighted);
    centre(w, d_weighted);
    tl_accumulate_transposed(w, fold->embedding.gradient, d_weighted);
}

void tl_fold_finish(tl_workspace *w, const tl_fold *fold)
{
    tl_matrix d_folded = fold->product.linear.weight.gradient;
    if (!tl_has(d_folded))
        return;

    /* The linear layer. */
    tl_mark mark = w->used;
    tl_placement placement = begin_float32(w);
    factors f = factors_of(w, fold);
    bool goes_on = tl_is_trained(&fold->norm) || tl_has(fold->embedding.gradient);
    tl_linear layer = without_bias(w, with_gradient(w, f.weighted, goes_on), TL_BACKWARD);
    const tl_weights *weight = &fold->linear.weight;
    tl_linear_backward(w, &layer, weight->value, d_folded, weight->gradient, weight->gradient);
    tl_accumulate(w, tl_upright(fold->linear.bias.gradient), tl_last_column(d_folded));

    /* The norm. The terms of its weight's gradient take the memory of a factor that is done with. */
    tl_matrix d_weighted = layer.linear.weight.gradient;
    tl_accumulate(w, fold->norm.bias.gradient, last_row(d_weighted));
    if (tl_has(fold->norm.weight.gradient)) {
        tl_assign(w, f.weighted, f.centred);
        scale(w, f.weighted, d_weighted);
        tl_add_column_sums(w, fold->norm.weight.gradient, f.weighted);
    }

    if (tl_has(fold->embedding.gradient))
        finish_embedding(w, fold, f, d_weighted);
    w->on = placement;
    w->used = mark;
}
