#include "tape/slots.h"

static ts_dtype data_type(const tl_replay *at, tl_value node)
{
    if (node->float32)
        return TS_FLOAT32;
    return node->narrow ? at->w->on.products : tl_storage(at->w->on);
}

static ts_dtype gradient_type(const tl_replay *at, tl_value node)
{
    return node->summed ? TS_FLOAT32 : data_type(at, node);
}

tl_matrix tl_slot_new_data(const tl_replay *at, tl_value node, int64_t rows)
{
    tl_matrix *data = &node->results[at->member].data;
    if (node->in_result)
        *data = node->side == TL_EDGES ? at->edge_destination : at->destination;
    else
        *data =
            tl_take(at->w, rows, node->columns, node->rounded ? tl_storage(at->w->on) : data_type(at, node),
                    at->keep && !node->transient);
    return *data;
}

tl_matrix tl_slot_data_in_place(const tl_replay *at, tl_value node)
{
    tl_value input = node->inputs[0];
    tl_matrix start = tl_slot_data(at, input);
    bool others_need_it = input->shared && !node->shared && at->member < at->first + at->count - 1;
    if (node->overwrites && !others_need_it) {
        node->results[at->member].data = start;
        return start;
    }

    tl_matrix copy = tl_slot_new_data(at, node, start.rows);
    tl_assign(at->w, copy, start);
    return copy;
}

static int64_t gradient_rows(const tl_replay *at, tl_value node)
{
    if (node->rows > 0)
        return node->rows;
    if (node->side == TL_EDGES)
        return at->tile->n_edges;
    return node->side == TL_TARGETS ? at->tile->count : tl_slot_data(at, node).rows;
}

static tl_matrix within_home(const tl_replay *at, tl_value node)
{
    tl_matrix home = tl_slot_gradient(at, node->home);
    if (node->home->side == node->side)
        return tl_columns(home, node->home_column, node->columns);
    return tl_slot_rows_of(at, home, node->side);
}

tl_matrix tl_slot_gradient(const tl_replay *at, tl_value node)
{
    tl_gradient_slot *slot = &node->gradients[at->member];
    if (tl_has(slot->matrix))
        return slot->matrix;

    if (node->home) {
        slot->matrix = within_home(at, node);
    } else {
        slot->bottom = at->w->used.scratch;
        slot->matrix = tl_take(at->w, gradient_rows(at, node), node->columns, gradient_type(at, node), false);
        slot->top = at->w->used.scratch;
    }
    return slot->matrix;
}

tl_gradient_sum tl_slot_begin_term(const tl_replay *at, tl_value node)
{
    tl_gradient_slot *slot = &node->gradients[at->member];
    tl_matrix gradient = tl_slot_gradient(at, node);
    tl_gradient_sum sum = {.out = gradient, .earlier = slot->written ? gradient : TL_NO_MATRIX};
    slot->written = true;
    slot->by_products = (tl_by_products){0};
    return sum;
}

void tl_slot_leave_by_products(const tl_replay *at, tl_value node, tl_by_products by_products, int64_t bottom)
{
    tl_gradient_slot *slot = &node->gradients[at->member];
    slot->by_products = by_products;
    if (slot->top > 0 && slot->top == bottom)
        slot->top = at->w->used.scratch;
}

tl_gradient_sum tl_slot_term_if_needed(const tl_replay *at, tl_value node)
{
    return node && node->needs_gradient ? tl_slot_begin_term(at, node) : (tl_gradient_sum){0};
}

tl_matrix tl_slot_gradient_to_add(const tl_replay *at, tl_value node)
{
    tl_gradient_sum sum = tl_slot_begin_term(at, node);
    if (!tl_has(sum.earlier))
        tl_clear(at->w, sum.out);
    return sum.out;
}

tl_matrix tl_slot_gradient_to_write(const tl_replay *at, tl_value node)
{
    tl_gradient_sum sum = tl_slot_begin_term(at, node);
    tl_check(at->w->ctx, !tl_has(sum.earlier), "the model uses an operand of attention elsewhere too");
    return sum.out;
}

/* Whether the gradient of `from` was laid within that of `to`. Addresses cannot tell, since a trial has none.
 */
static bool lies_within(tl_value from, tl_value to)
{
    return from->home == to;
}

void tl_slot_pass_gradient(const tl_replay *at, tl_value from, tl_value to)
{
    if (!to || !to->needs_gradient)
        return;

    tl_gradient_slot *given = &from->gradients[at->member], *taking = &to->gradients[at->member];
    tl_matrix term = tl_slot_gradient(at, from);
    if (lies_within(from, to)) {
        taking->written = true;
        return;
    }

    if (!tl_has(taking->matrix) && !to->home && term.type == gradient_type(at, to)) {
        *taking = *given;
        if (!to->operation->takes_by_products)
            taking->by_products = (tl_by_products){0};
        given->bottom = given->top = 0;
        return;
    }

    tl_gradient_sum sum = tl_slot_begin_term(at, to);
    tl_combine(at->w, (tl_combine_job){.out = sum.out, .a = term, .b = sum.earlier});
}

void tl_slot_release_gradient(const tl_replay *at, tl_value node)
{
    const tl_gradient_slot *slot = &node->gradients[at->member];
    if (slot->top > 0 && slot->top == at->w->used.scratch)
        at->w->used.scratch = slot->bottom;
}
