/* A field by way of a coarse grid. Declared in op.h.
 *
 * It is two nodes. The way down runs once, on the sources, and the way up on each tile. The transpose of the
 * way up cannot be taken tile by tile, so the tiles leave their gradient at the points, as that of the first
 * node, whose backward then applies both transposes. */
#include "tape/op.h"
#include "tape/slots.h"

/* Each shard has the part of the sum that its own points give. */
static void to_coarse(tl_workspace *w, const tl_round_trip *trip, tl_sparse way, tl_matrix of_points,
                      tl_matrix coarse)
{
    tl_sparse_product(w, coarse, false, way, 0, of_points);
    tl_ranks_sum(w, trip->shards, coarse);
}

static void down_forward(const tl_replay *at, tl_value node)
{
    const tl_round_trip *trip = node->settings;
    to_coarse(at->w, trip, trip->down, tl_slot_data(at, node->inputs[0]),
              tl_slot_new_data(at, node, trip->down.rows));
}

static void down_backward(const tl_replay *at, tl_value node)
{
    const tl_round_trip *trip = node->settings;
    tl_matrix at_points = tl_slot_gradient(at, node), sum = tl_slot_gradient_to_add(at, node->inputs[0]);

    tl_mark mark = at->w->used;
    tl_matrix coarse = tl_scratch(at->w, trip->down.rows, node->columns);
    to_coarse(at->w, trip, trip->up_transposed, at_points, coarse);
    tl_sparse_product(at->w, tl_rows(sum, 0, at_points.rows), true, trip->down_transposed, 0, coarse);
    at->w->used = mark;
}

static void up_forward(const tl_replay *at, tl_value node)
{
    const tl_round_trip *trip = node->settings;
    tl_matrix coarse = tl_slot_data(at, node->inputs[1]), y = tl_slot_data_in_place(at, node);
    tl_sparse_product(at->w, tl_columns(y, 0, coarse.columns), true, trip->up, at->tile->first, coarse);
}

static void up_backward(const tl_replay *at, tl_value node)
{
    tl_value coarse = node->inputs[1];
    if (coarse->needs_gradient)
        tl_accumulate(at->w, tl_of_tile(tl_slot_gradient(at, coarse), at->tile),
                      tl_columns(tl_slot_gradient(at, node), 0, coarse->columns));
    tl_slot_pass_gradient(at, node, node->inputs[0]);
}

static const tl_operation down = {.forward = down_forward, .backward = down_backward},
                          up = {.forward = up_forward, .backward = up_backward, .in_place = true};

tl_value tl_op_add_round_trip(tl_value a, const tl_round_trip *trip, tl_value b)
{
    tl_round_trip *settings = TL_NEW(a->tape->ctx, tl_round_trip, 1);
    *settings = *trip;
    tl_value sources = tl_tape_sources(b);
    tl_value coarse = tl_node_record((struct tl_node){&down, settings, TL_INPUTS(sources),
                                                      .columns = b->columns, .rows = trip->up.rows,
                                                      .float32 = true, .read_by_tiles = b->needs_gradient});
    return tl_node_record(
        (struct tl_node){&up, settings, TL_INPUTS(a, coarse), .columns = a->columns, .float32 = true});
}
