/* tape.h: records the equations of one step of a model. docs/model.md explains the design.
 *
 * Recording computes nothing. The operations of op.h append to the tape, and replay.h then runs it, forward
 * or backward, a tile at a time.
 *
 * A tape is a list of stages. Between stages, a value is whole: it has a row for each node of the shard.
 * Within a stage, it has the rows of one tile's targets, or those of the sources that the targets read. */
#pragma once
#include "kernels/rows.h"
#include "kernels/tiles.h"
#include "parallel/halo.h"

typedef struct tl_tape tl_tape;
/* A matrix that the tape will compute, [row, column]. NULL is no value. */
typedef struct tl_node *tl_value;

/* What a stage runs over. */
typedef struct {
    const tl_tiling *tiling; /* NULL makes one tile of all rows */
    const tl_halo *halo;     /* the sources that other shards own; NULL if there are none to fetch */
    int depth;               /* as the parameters have it: 0 for the encoder, and 1 for the first layer */
    tl_value stream;         /* the whole value that the result replaces, if any; it lends its memory */
} tl_stage_plan;

/* The tape runs for so many members of an ensemble. What they have in common is computed once. */
tl_tape *tl_tape_new(tl_ctx *ctx, int members);
/* A whole value that is the same for all members. Backward adds to its gradient, if it has one. */
tl_value tl_tape_shared_input(tl_tape *tape, tl_weights input);
/* The same, with one input for each member. A gradient that is narrower than its value belongs to the last
 * columns. */
tl_value tl_tape_member_input(tl_tape *tape, const tl_weights *inputs);

void tl_tape_begin_stage(tl_tape *tape, tl_stage_plan plan);
/* The rows of a whole value that belong to the tile at hand. */
tl_value tl_tape_targets(tl_value whole);
/* All rows of a whole value. What follows from them alone is computed once, before the first tile. */
tl_value tl_tape_sources(tl_value whole);
/* Returns the whole value that the results of all tiles make up, in float32. The last stage of a tape is its
 * head, whose results go to a sink and are never whole. */
tl_value tl_tape_end_stage(tl_value result);
