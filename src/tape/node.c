#include "tape/node.h"

tl_value tl_node_new(tl_tape *tape, struct tl_node fields)
{
    tl_value node = TL_NEW(tape->ctx, struct tl_node, 1);
    *node = fields;
    node->tape = tape;
    node->results = TL_NEW(tape->ctx, tl_results, (size_t)tape->members);
    node->gradients = TL_NEW(tape->ctx, tl_gradient_slot, (size_t)tape->members);
    return node;
}

tl_value tl_node_record(struct tl_node fields)
{
    tl_tape *tape = fields.inputs[0]->tape;
    tl_value node = tl_node_new(tape, fields);
    node->inputs = TL_NEW(tape->ctx, tl_value, (size_t)fields.n_inputs);
    for (int i = 0; i < fields.n_inputs; i++)
        node->inputs[i] = fields.inputs[i];
    if (node->side == TL_WHOLE)
        node->side = node->inputs[0]->side;
    tl_check(tape->ctx, tape->in_stage && node->side != TL_WHOLE,
             "the model computes with a whole value, where it needs that value's targets or sources");

    node->shared = true;
    node->needs_gradient = node->trained;
    for (int i = 0; i < node->n_inputs; i++) {
        tl_value input = node->inputs[i];
        node->shared &= !input || input->shared;
        node->needs_gradient |= input && input->needs_gradient;
    }

    tl_node_list *list = &tape->recorded;
    list->items = tl_make_room(tape->ctx, list->items, &tape->capacity, list->count, sizeof(tl_value));
    list->items[list->count++] = node;
    return node;
}
