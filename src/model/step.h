/* step.h: the encoder, the processor and the decoder within one step of the model.
 *
 * Backward is written by hand. It uses what forward has kept of a block, and otherwise repeats the block tile
 * by tile, to the same bits. No matrix has a row of channels for every point. */
#pragma once
#include "model/block.h"
#include "tape/recompute.h"

/* What forward has kept of a tile. */
typedef struct {
    tl_trace trace;
    tl_matrix x;       /* the embedded targets */
    tl_matrix sources; /* in the encoder, embedded */
    tl_keys keys;      /* of those */
    tl_matrix result;  /* in the decoder */
} tl_record;

typedef struct {
    tl_matrix input; /* [mesh node, C], if it is kept */
    tl_keys keys;
    tl_record *tiles; /* NULL unless the block is kept */
} tl_saved;

typedef struct {
    const tl_model *model;
    const tl_matrix *inputs;   /* [time], oldest first: [point, input] */
    const tl_matrix *d_inputs; /* [time]: [point, prognostic], added to; missing for data */
    const tl_plan *plan;       /* NULL if no backward follows */
    int lowest;                /* the depth at which backward ends */
    tl_saved *saved;           /* [depth] */
    tl_listener listener;
    bool later;               /* than the first step of a rollout */
    tl_matrix white;          /* an ensemble member's noise, [mesh node, channel] */
    tl_matrix noise, d_noise; /* embedded */
} tl_step;

/* Where the decoder's work goes. Any may be missing; with a target, it goes backward at once. */
typedef struct {
    tl_matrix forecast; /* [point, output] */
    tl_matrix next;     /* [point, prognostic] */
    tl_matrix target;   /* [point, output] */
    tl_matrix carried;  /* the gradient of `next`, which is zeroed */
    tl_matrix losses;   /* [point, 1], added to */
    double scale;       /* of the loss */
} tl_outcome;

/* Starts a pass through a block, for the steps of `count` members. A forward one says whether to keep it, and
 * makes room for that. */
tl_pass tl_enter(tl_workspace *w, const tl_step *steps, int count, int depth, bool backward, bool *keep);

/* One of y and its gradient is given, as [mesh node, C]. The gradient is overwritten. */
void tl_encode(tl_workspace *w, const tl_step *step, tl_matrix y, tl_matrix gradient);
/* Leaves the decoder's input in step->saved. An ensemble model leaves `encoded` as it is. */
void tl_run_layers(tl_workspace *w, tl_step *step, tl_matrix encoded);
/* Turns the gradient of the decoder's input into that of the encoder's result, in place. */
void tl_layers_backward(tl_workspace *w, tl_step *step, tl_matrix gradient);
/* For `count` members at once; with a target, for all of the model's. Those of a first step have the same
 * inputs. `gradient` receives that of the decoder's input, [member x mesh node, C], and may be missing. */
void tl_decode(tl_workspace *w, const tl_step *steps, const tl_outcome *outcomes, int count,
               tl_matrix gradient);

/* The rows of one of `count` members. */
static inline tl_matrix tl_of_member(tl_matrix all, int member, int count)
{
    return tl_rows(all, member * (all.rows / count), all.rows / count);
}
