/* Sums and bounds, which pass over the rows once. Declared in op.h. */
#include "tape/fusion.h"
#include "tape/op.h"
#include "tape/slots.h"

static void add_forward(const tl_replay *at, tl_value node)
{
    tl_matrix a = tl_slot_data(at, node->inputs[0]), b = tl_slot_data(at, node->inputs[1]);
    tl_combine(at->w, (tl_combine_job){.out = tl_slot_new_data(at, node, a.rows), .a = a, .b = b});
}

/* The second input gets as many of the gradient's first columns as it has, and the first all of it. */
static void add_backward(const tl_replay *at, tl_value node)
{
    tl_matrix term = tl_columns(tl_slot_gradient(at, node), 0, node->inputs[1]->columns);
    tl_gradient_sum sum = tl_slot_term_if_needed(at, node->inputs[1]);
    tl_combine(at->w, (tl_combine_job){.out = sum.out, .a = term, .b = sum.earlier});
    tl_slot_pass_gradient(at, node, node->inputs[0]);
}

static const tl_operation add = {
    .forward = add_forward, .backward = add_backward, .stateless = true, .any_type = true};

/* In a stage of their own, at the depth of the one before it. */
static tl_value add_whole(tl_value a, tl_value b)
{
    tl_tape_begin_stage(a->tape, (tl_stage_plan){.depth = a->tape->last->plan.depth, .stream = a});
    tl_value a_rows = tl_tape_targets(a);
    return tl_tape_end_stage(tl_op_add(a_rows, tl_tape_targets(b)));
}

tl_value tl_op_add(tl_value a, tl_value b)
{
    if (a->side == TL_WHOLE)
        return add_whole(a, b);

    tl_value fused = tl_fusion_add(b, a);
    if (!fused)
        fused = tl_fusion_add_to_norm(b, a);
    if (!fused)
        fused = tl_fusion_add(a, b);
    if (fused)
        return fused;
    return tl_node_record((struct tl_node){&add, TL_INPUTS(a, b), .columns = a->columns, .float32 = true});
}

static void add_to_first_forward(const tl_replay *at, tl_value node)
{
    tl_matrix b = tl_slot_data(at, node->inputs[1]);
    tl_accumulate(at->w, tl_columns(tl_slot_data_in_place(at, node), 0, b.columns), b);
}

static const tl_operation add_to_first = {
    .forward = add_to_first_forward, .backward = add_backward, .in_place = true};

tl_value tl_op_add_to_first_columns(tl_value a, tl_value b)
{
    return tl_node_record(
        (struct tl_node){&add_to_first, TL_INPUTS(a, b), .columns = a->columns, .float32 = a->float32});
}

static void bound_forward(const tl_replay *at, tl_value node)
{
    tl_matrix y = tl_slot_data_in_place(at, node);
    node->results[at->member].saved = tl_bound_forward(at->w, node->settings, y, tl_slot_is_kept(at, node));
}

static void bound_backward(const tl_replay *at, tl_value node)
{
    tl_bound_backward(at->w, node->settings, node->results[at->member].saved, tl_slot_gradient(at, node));
    tl_slot_pass_gradient(at, node, node->inputs[0]);
}

static const tl_operation bound_operation = {
    .forward = bound_forward, .backward = bound_backward, .in_place = true};

tl_value tl_op_bound(const tl_bound *bound, tl_value x)
{
    tl_bound *settings = TL_NEW(x->tape->ctx, tl_bound, 1);
    *settings = *bound;
    return tl_node_record(
        (struct tl_node){&bound_operation, settings, TL_INPUTS(x), .columns = x->columns, .float32 = true});
}
