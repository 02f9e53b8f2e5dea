/* replay.h: runs a tape forward and backward.
 *
 * The last stage is the head, and the others are the body. The members pass through the body one after
 * another, and through each tile of the head together, since the loss of an ensemble is joint. All shards of
 * a replica make these calls together. */
#pragma once
#include "tape/recompute.h"
#include "tape/sink.h"
#include "tape/tape.h"

/* Hears in backward that the gradients of a depth and beyond are final, learned rows aside. May be zero. */
typedef struct {
    void (*reached)(tl_workspace *w, int depth, void *payload);
    void *payload;
} tl_listener;

/* Keeps nothing, so the members take turns in the same memory, also in the head. */
void tl_replay_forecast(tl_workspace *w, tl_tape *tape, const tl_sink *sink);

/* These keep for backward what the plan says. The caller gives that memory back when backward is done. */
void tl_replay_body(tl_workspace *w, tl_tape *tape, const tl_plan *plan);
/* It is needed only if the results are wanted before backward, and may be called more than once. */
void tl_replay_head(tl_workspace *w, tl_tape *tape, const tl_plan *plan, const tl_sink *sink);

/* Each tile goes forward into the sink, which gives its gradient, and then back. Takes scratch. */
void tl_replay_head_backward(tl_workspace *w, tl_tape *tape, const tl_sink *sink);
/* Adds to the gradients of the weights and of the tape's inputs. */
void tl_replay_body_backward(tl_workspace *w, tl_tape *tape, tl_listener listener);
