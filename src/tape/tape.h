/* tape.h: records the equations of one step of a model. docs/model.md explains the design.
 *
 * Recording computes nothing. The operations of op.h append to the tape, and replay.h then runs it, forward
 * or backward, a tile at a time.
 *
 * A tape is a list of stages. Between stages, a value is whole: it has a row for each node or each edge of
 * the shard. Within a stage, it has the rows of one tile's targets, of their edges, or of the sources. */
#pragma once
#include "tape/value.h"

/* The tape runs for so many members of an ensemble. What they have in common is computed once. */
tl_tape *tl_tape_new(tl_ctx *ctx, int members);
/* Tells it, before anything is recorded, that norms will be passes of their own, as they are on a GPU. */
void tl_tape_plan_for_gpu(tl_tape *tape);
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
/* The rows of a whole value of edges that belong to the tile at hand. */
tl_value tl_tape_edges(tl_value whole);
/* Whichever of those three has the rows of `like`. */
tl_value tl_tape_rows_like(tl_value whole, tl_value like);
/* Returns the whole value that the results of all tiles make up, in float32. The last stage of a tape is its
 * head, whose results go to a sink and are never whole. */
tl_value tl_tape_end_stage(tl_value result);
/* The same for a stage of the body whose edges may have a result too. The targets' result must depend on
 * that, and a later stage must read it. It replaces the edges that came with the stage's stream, if there are
 * any. */
tl_stage_results tl_tape_end_stage_with_edges(tl_stage_results results);
