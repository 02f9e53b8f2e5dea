/* step.h: the equations of one step of the model, from the latest states to the next. */
#pragma once
#include "model/model.h"

/* What one member's step starts from. */
typedef struct {
    const tl_matrix *states; /* [time], oldest first: [point, input], normalised */
    const tl_matrix
        *d_states;         /* [time]: [point, prognostic], added to. Data has none, and a forecast NULL. */
    tl_matrix white_noise; /* [mesh node, channel of noise]; missing in a deterministic model */
} tl_member_inputs;

typedef struct {
    const tl_member_inputs *members;
    int count;
    bool is_first; /* of a rollout; all members then have the same states */
    bool on_gpu;
} tl_step_inputs;

/* Records the step. Its head gives the forecast: [point, output], normalised, and padded with zeros. */
tl_tape *tl_step_record(tl_ctx *ctx, const tl_model *model, tl_step_inputs inputs);
