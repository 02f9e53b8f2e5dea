/* Recording a tape, and what is worked out about a stage when it ends. */
#include "tape/tape.h"

#include "tape/slots.h"

tl_tape *tl_tape_new(tl_ctx *ctx, int members)
{
    tl_tape *tape = TL_NEW(ctx, tl_tape, 1);
    *tape = (tl_tape){.ctx = ctx, .members = members};
    return tape;
}

static tl_value new_node(tl_tape *tape, struct tl_node fields)
{
    tl_value node = TL_NEW(tape->ctx, struct tl_node, 1);
    *node = fields;
    node->tape = tape;
    node->results = TL_NEW(tape->ctx, tl_results, (size_t)tape->members);
    node->gradients = TL_NEW(tape->ctx, tl_gradient_slot, (size_t)tape->members);
    return node;
}

/* Member m has inputs[m * stride]. */
static tl_value new_input(tl_tape *tape, const tl_weights *inputs, size_t stride)
{
    if (!tl_has(inputs->value))
        return NULL;

    tl_value node = new_node(tape, (struct tl_node){.side = TL_WHOLE,
                                                    .rows = inputs->value.rows,
                                                    .columns = inputs->value.columns,
                                                    .float32 = true,
                                                    .shared = stride == 0 && tape->members > 1,
                                                    .needs_gradient = tl_has(inputs->gradient)});
    for (size_t m = 0; m < (size_t)tape->members; m++) {
        node->results[m].data = inputs[m * stride].value;
        node->gradients[m] = (tl_gradient_slot){.matrix = inputs[m * stride].gradient, .written = true};
    }
    return node;
}

tl_value tl_tape_shared_input(tl_tape *tape, tl_weights input)
{
    return new_input(tape, &input, 0);
}

tl_value tl_tape_member_input(tl_tape *tape, const tl_weights *inputs)
{
    return new_input(tape, inputs, 1);
}

tl_value tl_node_record(struct tl_node fields)
{
    tl_tape *tape = fields.inputs[0]->tape;
    tl_value node = new_node(tape, fields);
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

void tl_tape_begin_stage(tl_tape *tape, tl_stage_plan plan)
{
    tl_stage *stage = TL_NEW(tape->ctx, tl_stage, 1);
    *stage = (tl_stage){.plan = plan, .previous = tape->last};
    if (tape->last)
        tape->last->next = stage;
    else
        tape->first = stage;
    tape->last = stage;
    tape->recorded.count = 0;
    tape->in_stage = true;
}

static void view_forward(const tl_replay *at, tl_value node)
{
    tl_matrix whole = tl_slot_data(at, node->inputs[0]);
    node->results[at->member].data = node->side == TL_TARGETS ? tl_of_tile(whole, at->tile) : whole;
}

/* The gradient of a view lies within the whole one, except for the stream's. The whole gradient of the stream
 * has the memory of the output's, so a tile's rows may go there only when the tile is done. */
static void view_backward(const tl_replay *at, tl_value node)
{
    const tl_gradient_slot *slot = &node->gradients[at->member];
    if (node != at->stage->stream_rows || slot->of_output)
        return;
    tl_assign(at->w, tl_of_tile(tl_slot_gradient(at, node->inputs[0]), at->tile), slot->matrix);
}

static const tl_operation view = {
    .forward = view_forward, .backward = view_backward, .is_view = true, .stateless = true};

/* A stage has one view of each side of a value, so that one slot collects that side's gradient. */
static tl_value view_of(tl_value whole, tl_side side)
{
    tl_tape *tape = whole->tape;
    for (size_t i = 0; i < tape->recorded.count; i++) {
        tl_value node = tape->recorded.items[i];
        if (node->operation == &view && node->inputs[0] == whole && node->side == side)
            return node;
    }

    bool is_stream = side == TL_TARGETS && whole == tape->last->plan.stream;
    tl_value node = tl_node_record(
        (struct tl_node){&view, TL_INPUTS(whole), .side = side, .columns = whole->columns, .float32 = true,
                         .home = whole->needs_gradient && !is_stream ? whole : NULL});
    if (is_stream)
        tape->last->stream_rows = node;
    return node;
}

tl_value tl_tape_targets(tl_value whole)
{
    return view_of(whole, TL_TARGETS);
}

tl_value tl_tape_sources(tl_value whole)
{
    tl_check(whole->tape->ctx, !tl_stage_gathers(whole->tape->last),
             "the model reads all sources in a stage whose tiles gather their own");
    return view_of(whole, TL_SOURCES);
}

tl_value tl_node_rows_like(tl_value whole, tl_value like)
{
    return like->side == TL_TARGETS ? tl_tape_targets(whole) : tl_tape_sources(whole);
}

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

tl_value tl_tape_end_stage(tl_value result)
{
    tl_tape *tape = result->tape;
    tl_stage *stage = tape->last;
    tl_check(tape->ctx, result->side == TL_TARGETS && !result->operation->is_view,
             "a stage of the model does not compute a result for its targets");
    tape->in_stage = false;
    stage->result = result;
    stage->nodes = nodes_behind(tape, result);
    count_whole_readers(&stage->nodes);

    int64_t rows = stage->plan.tiling ? stage->plan.tiling->links.n_targets : 0;
    for (size_t i = stage->nodes.count; i-- > 0;) {
        tl_value node = stage->nodes.items[i];
        share_memory(node);
        if (node->summed && node->home)
            node->home->summed = true;
        stage->needs_values |= !node->operation->stateless;
        if (!stage->plan.tiling && tl_node_views_whole(node))
            rows = node->inputs[0]->rows;
    }
    place_result(stage);

    stage->output = new_node(tape, (struct tl_node){.side = TL_WHOLE,
                                                    .rows = rows,
                                                    .columns = result->columns,
                                                    .float32 = true,
                                                    .producer = stage,
                                                    .shared = result->shared,
                                                    .needs_gradient = result->needs_gradient});
    return stage->output;
}
