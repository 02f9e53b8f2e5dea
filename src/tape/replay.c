#include "tape/replay.h"

#include "tape/stage.h"

/* In the order that tl_plan gives. */
static bool keeps_tiles(const tl_tape *tape, const tl_stage *stage, const tl_plan *plan)
{
    if (!plan || !stage->plan.tiling || !stage->output->needs_gradient)
        return false;
    int layers = tape->last->plan.depth - 1;
    int rank = stage == tape->last ? layers + 1 : layers - stage->plan.depth;
    return rank < plan->kept_blocks;
}

/* Whether the stage's backward reads the stream. */
static bool rereads_stream(const tl_stage *stage)
{
    return stage->plan.stream && stage->needs_values && stage->output->needs_gradient;
}

static bool can_overwrite_stream(const tl_stage *stage)
{
    tl_value stream = stage->plan.stream;
    return stage->overwrites_stream && stream->readers == 1 && stream->shared == stage->output->shared;
}

/* Gives the output the memory of the stream, or new memory if that is NULL. */
static void place_output(tl_workspace *w, tl_value output, tl_value stream, int member)
{
    if (output)
        output->results[member].data = stream ? stream->results[member].data
                                              : tl_take(w, output->rows, output->columns, TS_FLOAT32, true);
}

/* A stream that is overwritten has no data afterwards, which tells backward to compute it again. The edges'
 * stream is overwritten only together with that of the nodes, so backward need only look at the latter. */
static void run_stage(tl_workspace *w, tl_stage *stage, int member, bool keep_tiles, bool keep_stream)
{
    tl_value nodes = !keep_stream && can_overwrite_stream(stage) ? stage->plan.stream : NULL,
             edges = tl_stage_edge_stream(stage);
    if (!nodes || !stage->overwrites_edge_stream || edges->readers > 1)
        edges = NULL;

    place_output(w, stage->output, nodes, member);
    place_output(w, stage->edge_output, edges, member);
    tl_stage_forward(w, stage, (tl_stage_pass){member, 1, .keep = keep_tiles});
    if (nodes)
        nodes->results[member].data = TL_NO_MATRIX;
    if (edges)
        edges->results[member].data = TL_NO_MATRIX;
}

/* The stages that all members share, or those of one member. `plan` is NULL if no backward follows. */
static void run_body(tl_workspace *w, const tl_tape *tape, bool shared, int member, const tl_plan *plan)
{
    int layers_so_far = 0;
    for (tl_stage *stage = tape->first; stage != tape->last; stage = stage->next) {
        if (stage->output->shared != shared)
            continue;

        bool keep_stream = false;
        if (plan && rereads_stream(stage))
            keep_stream = layers_so_far++ % plan->span == 0;
        run_stage(w, stage, member, keeps_tiles(tape, stage, plan), keep_stream);
        for (int m = 1; shared && m < tape->members; m++) {
            stage->output->results[m] = stage->output->results[0];
            if (stage->edge_output)
                stage->edge_output->results[m] = stage->edge_output->results[0];
        }
    }
}

void tl_replay_forecast(tl_workspace *w, tl_tape *tape, const tl_sink *sink)
{
    tl_mark start = w->used;
    run_body(w, tape, true, 0, NULL);

    tl_mark after_shared = w->used;
    for (int m = 0; m < tape->members; m++) {
        run_body(w, tape, false, m, NULL);
        tl_stage_forward(w, tape->last, (tl_stage_pass){m, 1, .sink = sink});
        w->used = after_shared;
    }
    w->used = start;
}

void tl_replay_body(tl_workspace *w, tl_tape *tape, const tl_plan *plan)
{
    run_body(w, tape, true, 0, plan);
    for (int m = 0; m < tape->members; m++)
        run_body(w, tape, false, m, plan);

    for (tl_stage *stage = tape->first; stage != tape->last; stage = stage->next)
        stage->kept = keeps_tiles(tape, stage, plan);
}

void tl_replay_head(tl_workspace *w, tl_tape *tape, const tl_plan *plan, const tl_sink *sink)
{
    bool keep = keeps_tiles(tape, tape->last, plan);
    tl_stage_forward(w, tape->last, (tl_stage_pass){0, tape->members, keep, sink});
    tape->last->kept = keep;
}

/* Gives memory to the gradients of the whole values that the stage reads, other than its streams. `spare` is
 * a matrix that nothing needs any more, and may be missing. */
static void make_room_for_gradients(tl_workspace *w, const tl_stage *stage, int member, tl_matrix spare)
{
    for (size_t i = 0; i < stage->nodes.count; i++) {
        tl_value view = stage->nodes.items[i], whole = view->inputs[0];
        if (!tl_node_views_whole(view) || !whole->needs_gradient)
            continue;
        if (whole == stage->plan.stream || view == stage->edge_stream_rows ||
            tl_has(whole->gradients[member].matrix))
            continue;

        if (spare.rows == whole->rows && spare.columns == whole->columns) {
            whole->gradients[member].matrix = spare;
            spare = TL_NO_MATRIX;
        } else {
            whole->gradients[member].matrix = tl_scratch(w, whole->rows, whole->columns);
        }
        if (whole->read_by_tiles) {
            tl_clear(w, whole->gradients[member].matrix);
            whole->gradients[member].written = true;
        }
    }
}

void tl_replay_head_backward(tl_workspace *w, tl_tape *tape, const tl_sink *sink)
{
    tl_check(w->ctx, !tape->last->plan.stream, "the last stage of the model has a stream");
    for (int m = 0; m < tape->members; m++)
        make_room_for_gradients(w, tape->last, m, TL_NO_MATRIX);
    tl_stage_backward(w, tape->last, (tl_stage_pass){0, tape->members, .sink = sink});
}

/* Returns the slot that the stream had before. The stream may be NULL. */
static tl_gradient_slot lend_gradient(tl_value output, tl_value stream, int member)
{
    if (!stream || !stream->needs_gradient)
        return (tl_gradient_slot){0};
    tl_gradient_slot earlier = stream->gradients[member];
    stream->gradients[member] = (tl_gradient_slot){.matrix = output->gradients[member].matrix};
    return earlier;
}

/* The gradient of an output turns into that of its stream in place. What the stream had from other stages,
 * as through a skip connection, is added afterwards. */
static void stage_backward(tl_workspace *w, tl_stage *stage, int member)
{
    tl_value nodes = stage->plan.stream, edges = tl_stage_edge_stream(stage);
    tl_gradient_slot of_nodes = lend_gradient(stage->output, nodes, member),
                     of_edges = lend_gradient(stage->edge_output, edges, member);

    tl_stage_backward(w, stage, (tl_stage_pass){member, .count = 1});
    if (of_nodes.written)
        tl_accumulate(w, nodes->gradients[member].matrix, of_nodes.matrix);
    if (of_edges.written)
        tl_accumulate(w, edges->gradients[member].matrix, of_edges.matrix);
}

/* Whether the stage is part of the shared backward pass, or of each member's own. */
static bool goes_back(const tl_stage *stage, bool shared)
{
    return stage->output->shared == shared && stage->output->needs_gradient;
}

/* The first stage of the run that ends with `last`, in which only the first has its stream still. */
static tl_stage *start_of_run(tl_stage *last, int member)
{
    tl_stage *first = last;
    if (!rereads_stream(last))
        return first;
    while (first->plan.stream && !tl_has(first->plan.stream->results[member].data))
        first = first->plan.stream->producer;
    return first;
}

/* Computes the streams within a run of stages again, and takes the run back. Returns its first stage. */
static tl_stage *run_backward(tl_workspace *w, tl_stage *last, int member, tl_listener listener)
{
    tl_stage *first = start_of_run(last, member);
    tl_value output = last->output;
    make_room_for_gradients(w, last, member, output->shared ? TL_NO_MATRIX : output->results[member].data);
    for (const tl_stage *stage = first; stage != last; stage = stage->next)
        make_room_for_gradients(w, stage, member, TL_NO_MATRIX);

    tl_mark mark = w->used;
    for (tl_stage *stage = first; stage != last; stage = stage->next)
        if (!tl_has(stage->output->results[member].data))
            run_stage(w, stage, member, false, true);
    for (tl_stage *stage = last; stage != first->previous; stage = stage->previous) {
        if (!goes_back(stage, output->shared))
            continue;
        if (listener.reached)
            listener.reached(w, stage->plan.depth + 1, listener.payload);
        stage_backward(w, stage, member);
    }
    w->used = mark;
    return first;
}

static void body_backward(tl_workspace *w, const tl_tape *tape, bool shared, int member, tl_listener listener)
{
    for (tl_stage *stage = tape->last->previous; stage; stage = stage->previous)
        if (goes_back(stage, shared))
            stage = run_backward(w, stage, member, listener);
}

/* Adds what has reached the outputs of shared stages from this member to the gradients of the first member.
 */
static void hand_to_first_member(tl_workspace *w, const tl_tape *tape, int member)
{
    for (const tl_stage *stage = tape->first; stage != tape->last; stage = stage->next) {
        const tl_value outputs[] = {stage->output, stage->edge_output};
        for (size_t i = 0; stage->output->shared && i < TL_COUNT(outputs); i++)
            if (outputs[i] && outputs[i]->gradients[member].written)
                tl_accumulate(w, outputs[i]->gradients[0].matrix, outputs[i]->gradients[member].matrix);
    }
}

static bool shares_stages(const tl_tape *tape)
{
    for (const tl_stage *stage = tape->first; stage != tape->last; stage = stage->next)
        if (goes_back(stage, true))
            return true;
    return false;
}

void tl_replay_body_backward(tl_workspace *w, tl_tape *tape, tl_listener listener)
{
    for (int m = 0; m < tape->members; m++) {
        int64_t scratch = w->used.scratch;
        /* The members share their weights, so no gradient is final before the last has passed. */
        body_backward(w, tape, false, m, m == tape->members - 1 ? listener : (tl_listener){0});
        if (m > 0)
            hand_to_first_member(w, tape, m);
        if (m > 0 || !shares_stages(tape))
            w->used.scratch = scratch;
    }
    body_backward(w, tape, true, 0, listener);
}
