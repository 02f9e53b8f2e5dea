#include "tape/lifetimes.h"

static bool is_needed(const tl_stage *stage, tl_value node)
{
    return node == stage->result || node == stage->edge_result || node->readers > 0;
}

/* Counts the readers of each node, and drops those without any, such as a norm that a linear layer has taken
 * in. */
static tl_node_list nodes_behind(tl_tape *tape, const tl_stage *stage)
{
    const tl_node_list *recorded = &tape->recorded;
    for (size_t i = recorded->count; i-- > 0;) {
        tl_value node = recorded->items[i];
        if (!is_needed(stage, node))
            continue;
        for (int k = 0; k < node->n_inputs; k++)
            if (node->inputs[k] && node->inputs[k]->side != TL_WHOLE)
                node->inputs[k]->readers++;
    }

    tl_node_list used = {TL_NEW(tape->ctx, tl_value, recorded->count), 0};
    /* Views of edges come first, so that the gradient of the edges' stream is the last thing to be written.
     */
    for (int early = 1; early >= 0; early--) {
        for (size_t i = 0; i < recorded->count; i++) {
            tl_value node = recorded->items[i];
            bool is_early = node->side == TL_EDGES && tl_node_views_whole(node);
            if (is_early == early && is_needed(stage, node))
                used.items[used.count++] = node;
        }
    }
    return used;
}

/* Counts the stage once among the readers of each whole value that it reads. */
static void count_whole_readers(const tl_node_list *nodes)
{
    for (size_t i = 0; i < nodes->count; i++) {
        for (int k = 0; k < nodes->items[i]->n_inputs; k++) {
            tl_value input = nodes->items[i]->inputs[k];
            bool counted = false;
            for (size_t earlier = 0; earlier < i; earlier++)
                counted |= tl_node_reads(nodes->items[earlier], input);
            if (input && input->side == TL_WHOLE && !counted)
                input->readers++;
        }
    }
}

/* A node may use the memory of its first input, for its value or its gradient, only if it alone reads that.
 */
static void share_memory(const tl_stage *stage, tl_value node)
{
    tl_value input = node->inputs[0];
    if (node->operation->is_view)
        return;

    bool sole_reader = input->side == node->side && input->readers == 1 && !tl_node_views_whole(input) &&
                       input != stage->edge_result;
    node->overwrites = node->operation->in_place && sole_reader;
    if (!sole_reader)
        node->home = NULL;
}

/* Whether the node reads the input just to add it to its result. */
static bool only_adds(tl_value node, tl_value input)
{
    int reads = 0;
    for (int k = 0; k < node->n_inputs; k++)
        reads += node->inputs[k] == input;
    return node->operation->last_input_is_residual && reads == 1 && node->inputs[node->n_inputs - 1] == input;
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
        if (stage->stream_rows && tl_node_reads(node, stage->stream_rows) && !node->operation->stateless &&
            !only_adds(node, stage->stream_rows))
            stage->overwrites_stream = false;
    }
}

/* The edges' result is written straight to its destination too. That may be the memory of their stream, if
 * nothing reads the stream afterwards. */
static void place_edge_result(tl_stage *stage)
{
    tl_value result = stage->edge_result, stream = stage->edge_stream_rows;
    result->overwrites = false;
    result->in_result = true;
    result->home = NULL;

    stage->overwrites_edge_stream = stream != NULL;
    bool is_past = false;
    for (size_t i = 0; stream && i < stage->nodes.count; i++) {
        tl_value node = stage->nodes.items[i];
        is_past |= node == result;
        if (is_past && tl_node_reads(node, stream) && !(node == result && only_adds(node, stream)))
            stage->overwrites_edge_stream = false;
    }
}

/* What a node's readers allow. */
static void settle_storage(const tl_node_list *nodes, tl_value node)
{
    const tl_operation *own = node->operation;
    node->narrow = own->any_type;
    node->transient = !node->in_result && !node->overwrites && !own->reads_result && !own->in_place;
    for (size_t i = 0; i < nodes->count; i++) {
        tl_value reader = nodes->items[i];
        if (!tl_node_reads(reader, node))
            continue;

        const tl_operation *operation = reader->operation;
        bool lends_memory = operation->is_view || (reader->overwrites && reader->inputs[0] == node);
        bool shares_type = lends_memory || reader->home == node;
        node->narrow &= operation->any_type && (!shares_type || reader->narrow);
        node->transient &=
            (operation->stateless || only_adds(reader, node)) && !lends_memory && !reader->in_result;
        node->rounded &= !shares_type;
    }
    node->transient |= node->repeated;
}

void tl_lifetimes_list(tl_tape *tape, tl_stage *stage)
{
    stage->nodes = nodes_behind(tape, stage);
    count_whole_readers(&stage->nodes);
}

void tl_lifetimes_settle(tl_stage *stage)
{

    /* From the last node to the first, so that a gradient's type reaches the home of its home. */
    for (size_t i = stage->nodes.count; i-- > 0;) {
        tl_value node = stage->nodes.items[i];
        share_memory(stage, node);
        if (node->summed && node->home)
            node->home->summed = true;
        stage->needs_values |= !node->operation->stateless;
    }
    place_result(stage);
    if (stage->edge_result)
        place_edge_result(stage);
    for (size_t i = stage->nodes.count; i-- > 0;)
        settle_storage(&stage->nodes, stage->nodes.items[i]);
}
