/* loss.h: applies the model's loss to the forecasts of one step. All ranks of a replica make these calls
 * together. */
#pragma once
#include "model/model.h"
#include "tape/replay.h"

/* What the forecasts of a step are held against. */
typedef struct {
    tl_matrix targets;    /* [own point, output and then the loss's own targets]; a NaN adds no loss */
    tl_matrix input_gaps; /* as tl_loss_input_gaps gives them */
} tl_loss_truth;

/* From a sample's earliest state: [own point, prognostic], NaN where that was missing and 0 elsewhere. It is
 * kept memory, or missing if no part of the loss skips such gaps. */
tl_matrix tl_loss_input_gaps(tl_workspace *w, const tl_model *model, tl_matrix state);

typedef struct {
    tl_loss_truth truth;
    double scale;
    tl_matrix losses; /* [part x own point, 1]: this rank's share of the scaled loss is added */
    /* [member]: further terms of the gradient, [point, prognostic], which are zeroed. They may be missing. */
    const tl_matrix *carried;
} tl_loss_step;

/* Takes the head of a step's tape forward into the loss, and back. Takes scratch. */
void tl_loss_backward(tl_workspace *w, const tl_model *model, tl_tape *tape, const tl_plan *plan,
                      tl_loss_step step);

/* The loss is the sum of these. */
typedef struct {
    double parts[TL_MAX_LOSS_PARTS];
} tl_loss_values;

/* This shard's share of the loss of forecasts [member x own point, output]. Zero in a trial. */
tl_loss_values tl_loss_of_forecast(tl_workspace *w, const tl_model *model, tl_matrix forecasts,
                                   tl_loss_truth truth);
