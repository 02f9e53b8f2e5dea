/* Any formula in libtorch's operators, which autograd differentiates. Declared in op.h.
 *
 * No graph of autograd outlives a call, so what a plan keeps is in the workspace as for any other operation.
 */
#include "base/ops.h"
#include "kernels/autograd.h"
#include "tape/op.h"
#include "tape/slots.h"

typedef struct {
    tl_formula *formula;
    const tl_weights *weights[TL_FORMULA_OPERANDS];
    int n_weights;
    double parameter;
} settings;

/* The formula's operands for some rows, and its result. */
typedef struct {
    tl_tensor inputs[TL_FORMULA_OPERANDS], weights[TL_FORMULA_OPERANDS];
    tl_tensor result;
} evaluation;

/* Sources may be many, so they too are taken a tile's worth of rows at a time. */
typedef struct {
    int64_t first, count;
} run_of_rows;

static run_of_rows run_from(const tl_workspace *w, int64_t first, int64_t rows)
{
    return (run_of_rows){first, TL_MIN(w->tile_rows, rows - first)};
}

static evaluation evaluate(const tl_replay *at, tl_value node, run_of_rows rows, bool backward)
{
    const settings *s = node->settings;
    evaluation e = {0};
    for (int i = 0; i < node->n_inputs; i++) {
        tl_matrix input = tl_rows(tl_slot_data(at, node->inputs[i]), rows.first, rows.count);
        e.inputs[i] = tl_autograd_leaf(at->w, input, backward && node->inputs[i]->needs_gradient);
    }
    for (int i = 0; i < s->n_weights; i++)
        e.weights[i] =
            tl_autograd_leaf(at->w, s->weights[i]->value, backward && tl_has(s->weights[i]->gradient));
    e.result = s->formula(at->w->ctx, e.inputs, e.weights, s->parameter);
    return e;
}

static void charge(const tl_replay *at, tl_value node, int64_t rows, bool backward)
{
    int64_t widest = node->columns;
    for (int i = 0; i < node->n_inputs; i++)
        widest = TL_MAX(widest, node->inputs[i]->columns);
    for (int64_t first = 0; first < rows; first += at->w->tile_rows)
        tl_autograd_charge(at->w, run_from(at->w, first, rows).count * widest, backward);
}

static void forward(const tl_replay *at, tl_value node)
{
    tl_workspace *w = at->w;
    tl_matrix y = tl_slot_new_data(at, node, tl_slot_data(at, node->inputs[0]).rows);
    charge(at, node, y.rows, false);

    for (int64_t first = 0; tl_live(w) && first < y.rows; first += w->tile_rows) {
        tl_scope scope = tl_scope_open(w->ctx);
        run_of_rows rows = run_from(w, first, y.rows);
        tl_copy(w->ctx, tl_view(w, tl_rows(y, first, rows.count)), evaluate(at, node, rows, false).result);
        tl_scope_close(w->ctx, scope);
    }
}

static void backward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_workspace *w = at->w;
    tl_ctx *ctx = w->ctx;
    tl_matrix gradient = tl_slot_gradient(at, node);
    tl_gradient_sum sums[TL_FORMULA_OPERANDS] = {0};
    for (int i = 0; i < node->n_inputs; i++)
        sums[i] = tl_slot_term_if_needed(at, node->inputs[i]);
    charge(at, node, gradient.rows, true);

    for (int64_t first = 0; tl_live(w) && first < gradient.rows; first += w->tile_rows) {
        tl_scope scope = tl_scope_open(ctx);
        run_of_rows rows = run_from(w, first, gradient.rows);
        evaluation e = evaluate(at, node, rows, true);
        tl_tensor seed = tl_autograd_leaf(w, tl_rows(gradient, first, rows.count), false);
        tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, e.result, seed))));

        for (int i = 0; i < node->n_inputs; i++)
            tl_autograd_store(w, e.inputs[i], tl_rows(sums[i].out, first, rows.count),
                              tl_has(sums[i].earlier));
        for (int i = 0; i < s->n_weights; i++)
            tl_autograd_store(w, e.weights[i], s->weights[i]->gradient, true);
        tl_scope_close(ctx, scope);
    }
}

static const tl_operation operation = {.forward = forward, .backward = backward, .any_type = true};

tl_value tl_op_formula(tl_formula *formula, tl_formula_operands operands)
{
    settings *s = TL_NEW(operands.inputs[0]->tape->ctx, settings, 1);
    s->formula = formula;
    s->parameter = operands.parameter;
    bool trained = false;
    for (; s->n_weights < TL_FORMULA_OPERANDS && operands.weights[s->n_weights]; s->n_weights++) {
        s->weights[s->n_weights] = operands.weights[s->n_weights];
        trained |= tl_has(operands.weights[s->n_weights]->gradient);
    }

    int n_inputs = 0;
    while (n_inputs < TL_FORMULA_OPERANDS && operands.inputs[n_inputs])
        n_inputs++;
    int64_t columns = operands.columns > 0 ? operands.columns : operands.inputs[0]->columns;
    return tl_node_record(
        (struct tl_node){&operation, s, operands.inputs, n_inputs, .columns = columns, .trained = trained});
}
