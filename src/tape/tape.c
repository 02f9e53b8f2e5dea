#include "tape/tape.h"

#include "tape/lifetimes.h"
#include "tape/slots.h"

tl_tape *tl_tape_new(tl_ctx *ctx, int members)
{
    tl_tape *tape = TL_NEW(ctx, tl_tape, 1);
    *tape = (tl_tape){.ctx = ctx, .members = members};
    return tape;
}

void tl_tape_plan_for_gpu(tl_tape *tape)
{
    tape->on_gpu = true;
}

/* Member m has inputs[m * stride]. */
static tl_value new_input(tl_tape *tape, const tl_weights *inputs, size_t stride)
{
    if (!tl_has(inputs->value))
        return NULL;

    tl_value node = tl_node_new(tape, (struct tl_node){.side = TL_WHOLE,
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

void tl_tape_begin_stage(tl_tape *tape, tl_stage_plan plan)
{
    /* An input's memory is the caller's, so it cannot be lent. */
    if (plan.stream && !plan.stream->producer)
        plan.stream = NULL;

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
    node->results[at->member].data = tl_slot_rows_of(at, whole, node->side);
}

/* The gradient of a view lies within the whole one, except for the stream's. The whole gradient of the stream
 * has the memory of the output's, so a tile's rows may go there only when the tile is done. */
static void view_backward(const tl_replay *at, tl_value node)
{
    const tl_gradient_slot *slot = &node->gradients[at->member];
    bool is_stream = node == at->stage->stream_rows || node == at->stage->edge_stream_rows;
    if (!is_stream || slot->of_output)
        return;
    tl_assign(at->w, tl_slot_rows_of(at, tl_slot_gradient(at, node->inputs[0]), node->side), slot->matrix);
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

tl_value tl_tape_edges(tl_value whole)
{
    return view_of(whole, TL_EDGES);
}

tl_value tl_tape_rows_like(tl_value whole, tl_value like)
{
    return like->side == TL_SOURCES ? tl_tape_sources(whole) : view_of(whole, like->side);
}

/* Without tiles, a stage has the rows of the whole values that it reads. */
static int64_t rows_of(const tl_stage *stage)
{
    if (stage->plan.tiling)
        return stage->plan.tiling->links.n_targets;
    return stage->nodes.items[0]->inputs[0]->rows;
}

/* The stage's view of the edges that came with its stream, if the edges' result can take their place. */
static tl_value edge_stream_rows(const tl_tape *tape, const tl_stage *stage)
{
    tl_value edges = stage->plan.stream ? stage->plan.stream->producer->edge_output : NULL;
    if (!edges || edges->columns != stage->edge_result->columns ||
        (edges->needs_gradient && !stage->edge_result->needs_gradient))
        return NULL;

    for (size_t i = 0; i < tape->recorded.count; i++) {
        tl_value node = tape->recorded.items[i];
        if (node->operation == &view && node->inputs[0] == edges && node->readers > 0)
            return node;
    }
    return NULL;
}

static tl_value new_output(tl_stage *stage, tl_value result, int64_t rows)
{
    return tl_node_new(result->tape, (struct tl_node){.side = TL_WHOLE,
                                                      .rows = rows,
                                                      .columns = result->columns,
                                                      .float32 = true,
                                                      .producer = stage,
                                                      .shared = stage->result->shared,
                                                      .needs_gradient = result->needs_gradient});
}

tl_stage_results tl_tape_end_stage_with_edges(tl_stage_results results)
{
    tl_value result = results.targets, edges = results.edges;
    tl_tape *tape = result->tape;
    tl_stage *stage = tape->last;
    tl_check(tape->ctx, result->side == TL_TARGETS && !result->operation->is_view,
             "a stage of the model does not compute a result for its targets");
    tape->in_stage = false;
    stage->result = result;
    stage->edge_result = edges;

    tl_lifetimes_list(tape, stage);
    if (edges) {
        /* The targets' result says for the whole stage whether members share it, and whether it goes back. */
        bool is_covered =
            (edges->shared || !result->shared) && (result->needs_gradient || !edges->needs_gradient);
        tl_check(tape->ctx, edges->side == TL_EDGES && !edges->operation->is_view && is_covered,
                 "a stage of the model does not compute a result for its edges on which its targets depend");
        stage->edge_stream_rows = edge_stream_rows(tape, stage);
        if (stage->edge_stream_rows)
            stage->edge_stream_rows->home = NULL;
        stage->edge_output = new_output(stage, edges, stage->plan.tiling->links.n_edges);
    }
    tl_lifetimes_settle(stage);

    tl_value stream = stage->plan.stream;
    tl_check(tape->ctx, !stream || stream->columns == result->columns,
             "a stage of the model changes the width of its stream");
    stage->output = new_output(stage, result, rows_of(stage));
    return (tl_stage_results){stage->output, stage->edge_output};
}

tl_value tl_tape_end_stage(tl_value result)
{
    return tl_tape_end_stage_with_edges((tl_stage_results){.targets = result}).targets;
}
