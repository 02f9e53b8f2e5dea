/* A field by way of a coarse grid. Declared in op.h.
 *
 * It is a stage of its own, in one tile, since every point may reach every other. */
#include "tape/op.h"
#include "tape/slots.h"

/* The first interpolation from all rows of x, as scratch. Each shard has the part of the sum that its own
 * entries give. */
static tl_matrix on_coarse_grid(tl_workspace *w, const tl_round_trip *trip, tl_sparse way, tl_matrix x)
{
    tl_matrix coarse = tl_scratch(w, way.rows, x.columns);
    tl_sparse_product(w, coarse, false, way, 0, x);
    tl_ranks_sum(w, trip->shards, coarse);
    return coarse;
}

static void forward(const tl_replay *at, tl_value node)
{
    const tl_round_trip *trip = node->settings;
    tl_matrix coarse = on_coarse_grid(at->w, trip, trip->down, tl_slot_data(at, node->inputs[0]));
    tl_sparse_product(at->w, tl_slot_new_data(at, node, trip->up.rows), false, trip->up, 0, coarse);
}

static void backward(const tl_replay *at, tl_value node)
{
    const tl_round_trip *trip = node->settings;
    tl_matrix sum = tl_slot_gradient_to_add(at, node->inputs[0]);
    tl_matrix coarse = on_coarse_grid(at->w, trip, trip->up_transposed, tl_slot_gradient(at, node));
    tl_sparse_product(at->w, tl_rows(sum, 0, trip->down_transposed.rows), true, trip->down_transposed, 0,
                      coarse);
}

static const tl_operation operation = {.forward = forward, .backward = backward, .stateless = true};

tl_value tl_op_round_trip(const tl_round_trip *trip, tl_value x)
{
    tl_round_trip *settings = TL_NEW(x->tape->ctx, tl_round_trip, 1);
    *settings = *trip;

    tl_tape_begin_stage(x->tape, (tl_stage_plan){0});
    tl_value rows = tl_tape_targets(x);
    tl_value result = tl_tape_end_stage(tl_node_record(
        (struct tl_node){&operation, settings, TL_INPUTS(rows), .columns = x->columns, .float32 = true}));
    result->read_by_tiles = true;
    return result;
}
