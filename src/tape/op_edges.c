/* From nodes to their edges, and back. Each operation is the other's backward. Declared in op.h. */
#include "kernels/edges.h"
#include "tape/op.h"
#include "tape/slots.h"

enum { EDGES, TARGETS, SOURCES };

static void add_ends_forward(const tl_replay *at, tl_value node)
{
    tl_matrix edges = tl_slot_data_in_place(at, node);
    tl_edges_add_ends(at->w, (tl_ends_job){.tile = *at->tile,
                                           .out = edges,
                                           .of_edges = edges,
                                           .of_targets = tl_slot_data(at, node->inputs[TARGETS]),
                                           .of_sources = tl_slot_data(at, node->inputs[SOURCES])});
}

/* The gradient of sources that tiles share has been cleared before the first tile. */
static void add_ends_backward(const tl_replay *at, tl_value node)
{
    tl_matrix gradient = tl_slot_gradient(at, node);
    tl_gradient_sum targets = tl_slot_term_if_needed(at, node->inputs[TARGETS]);
    tl_edges_sum_at_targets(at->w, at->tile, gradient, targets.out, tl_has(targets.earlier));
    tl_gradient_sum sources = tl_slot_term_if_needed(at, node->inputs[SOURCES]);
    tl_edges_sum_at_sources(at->w, at->tile, gradient, sources.out, tl_has(sources.earlier));
    tl_slot_pass_gradient(at, node, node->inputs[EDGES]);
}

static const tl_operation add_ends = {.forward = add_ends_forward,
                                      .backward = add_ends_backward,
                                      .in_place = true,
                                      .stateless = true,
                                      .any_type = true};

tl_value tl_op_add_ends(tl_value edges, tl_value of_targets, tl_value of_sources)
{
    tl_ctx *ctx = edges->tape->ctx;
    tl_check(ctx, edges->side == TL_EDGES && of_targets->side == TL_TARGETS && of_sources->side == TL_SOURCES,
             "the model adds values to its edges that are not of their targets and sources");
    tl_check(ctx, !tl_node_views_whole(of_sources),
             "the model's edges read sources that have passed through no layer");

    of_sources->summed = !tl_stage_gathers(edges->tape->last);
    of_sources->read_by_tiles = of_sources->needs_gradient;
    return tl_node_record((struct tl_node){&add_ends, TL_INPUTS(edges, of_targets, of_sources),
                                           .columns = edges->columns, .float32 = edges->float32});
}

static void sum_forward(const tl_replay *at, tl_value node)
{
    tl_edges_sum_at_targets(at->w, at->tile, tl_slot_data(at, node->inputs[EDGES]),
                            tl_slot_new_data(at, node, at->tile->count), false);
}

static void sum_backward(const tl_replay *at, tl_value node)
{
    tl_matrix gradient = tl_slot_gradient(at, node);
    tl_gradient_sum sum = tl_slot_begin_term(at, node->inputs[EDGES]);
    tl_edges_add_ends(
        at->w,
        (tl_ends_job){.tile = *at->tile, .out = sum.out, .of_edges = sum.earlier, .of_targets = gradient});
}

static const tl_operation sum_edges = {
    .forward = sum_forward, .backward = sum_backward, .stateless = true, .any_type = true};

tl_value tl_op_sum_edges(tl_value edges)
{
    tl_check(edges->tape->ctx, edges->side == TL_EDGES,
             "the model sums a value over edges that is not of edges");
    return tl_node_record(
        (struct tl_node){&sum_edges, TL_INPUTS(edges), .side = TL_TARGETS, .columns = edges->columns});
}
