#include "tape/lifetimes.h"

/* Counts the readers of each node, and drops those without any, such as a norm that a linear layer has taken
 * in. */
static tl_node_list nodes_behind(tl_tape *tape, tl_value result)
{
    const tl_node_list *recorded = &tape->recorded;
    for (size_t i = recorded->count; i-- > 0;) {
        tl_value node = recorded->items[i];
        if (node != result && node->readers == 0)
            continue;
        for (int k = 0; k < node->n_inputs; k++)
            if (node->inputs[k] && node->inputs[k]->side != TL_WHOLE)
                node->inputs[k]->readers++;
    }

    tl_node_list used = {TL_NEW(tape->ctx, tl_value, recorded->count), 0};
    for (size_t i = 0; i < recorded->count; i++)
        if (recorded->items[i] == result || recorded->items[i]->readers > 0)
            used.items[used.count++] = recorded->items[i];
    return used;
}

static bool reads(tl_value node, tl_value input)
{
    for (int k = 0; k < node->n_inputs; k++)
        if (node->inputs[k] == input)
            return true;
    return false;
}

/* Counts the stage once among the readers of each whole value that it reads. */
static void count_whole_readers(const tl_node_list *nodes)
{
    for (size_t i = 0; i < nodes->count; i++) {
        for (int k = 0; k < nodes->items[i]->n_inputs; k++) {
            tl_value input = nodes->items[i]->inputs[k];
            bool counted = false;
            for (size_t earlier = 0; earlier < i; earlier++)
                counted |= reads(nodes->items[earlier], input);
            if (input && input->side == TL_WHOLE && !counted)
                input->readers++;
        }
    }
}

/* A node may use the memory of its first input, for its value or its gradient, only if it alone reads that.
 */
static void share_memory(tl_value node)
{
    tl_value input = node->inputs[0];
    if (node->operation->is_view)
        return;

    bool sole_reader = input->side == node->side && input->readers == 1 && !tl_node_views_whole(input);
    node->overwrites = node->operation->in_place && sole_reader;
    if (!sole_reader)
        node->home = NULL;
}

/* The result is written straight to its destination, by the node that starts it and by those in place after
 * that. */
static void place_result(tl_stage *stage)
{
    stage->overwrites_stream = stage->stream_rows != NULL;
    for (tl_value node = stage->result; node; node = node->overwrites ? node->inputs[0] : NULL) {
        if (node->overwrites &&
            (node->inputs[0]->operation->is_view || node->inputs[0]->shared != node->shared))
            node->overwrites = false;
        node->in_result = true;
        node->home = NULL;
        if (stage->stream_rows && reads(node, stage->stream_rows) && !node->operation->stateless)
            stage->overwrites_stream = false;
    }
}

void tl_lifetimes_settle(tl_tape *tape, tl_stage *stage)
{
    stage->nodes = nodes_behind(tape, stage->result);
    count_whole_readers(&stage->nodes);

    /* From the last node to the first, so that a gradient's type reaches the home of its home. */
    for (size_t i = stage->nodes.count; i-- > 0;) {
        tl_value node = stage->nodes.items[i];
        share_memory(node);
        if (node->summed && node->home)
            node->home->summed = true;
        stage->needs_values |= !node->operation->stateless;
    }
    place_result(stage);
}
