/* rollout.h: feeding the model its own forecasts, and the loss along the way.
 *
 * A state is [sample * point, variable], normalised. `states` is [input_times + steps, sample * point,
 * variable]. */
#pragma once
#include "model/model.h"

/* The model's first input, from the first input_times states. */
tl_tensor tl_history(tl_ctx *ctx, const tl_model *model, tl_tensor states);
/* Drops the oldest time, and adds one with the forcings of `state` and the prognostic values of `forecast`.
 */
tl_tensor tl_advance(tl_ctx *ctx, const tl_model *model, tl_tensor history, tl_tensor forecast,
                     tl_tensor state);
/* The state `lead` steps after the latest input. */
tl_tensor tl_state_at(tl_ctx *ctx, const tl_model *model, tl_tensor states, int lead);
/* The columns of a state that the model forecasts. */
tl_tensor tl_outputs_of(tl_ctx *ctx, const tl_model *model, tl_tensor state);

/* The squared error of each output, zero where the target is NaN, with no gradient there either. */
tl_tensor tl_squared_error(tl_ctx *ctx, tl_tensor forecast, tl_tensor target);
/* Weights squared errors by point and variable, and takes the mean over samples. */
tl_tensor tl_weighted_loss(tl_ctx *ctx, const tl_model *model, tl_tensor squared_error);
/* The mean of that loss over all steps. Gradients flow through every step. */
tl_tensor tl_rollout_loss(tl_ctx *ctx, const tl_model *model, tl_tensor states);
