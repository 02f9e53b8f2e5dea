/* gradients.h: the loss of a rollout, and its gradient through every step. In a trial, the provider is NULL.
 * All shards of a replica make these calls together, each for its own points. */
#pragma once
#include "loader/provider.h"
#include "model/model.h"
#include "tape/replay.h"

/* Zeroed, [part of the loss x own point, 1]. The sum of these over all ranks is the loss. */
tl_matrix tl_take_losses(tl_workspace *w, const tl_model *model);
/* The loss of one sample is the mean of the model's loss over the steps. This adds `scale` times its gradient
 * to those of the weights, and `scale` times its terms to `losses`. If the model has a teacher, the provider
 * gives each sample with a preview (loader/loader.h). */
void tl_rollout_gradients(tl_workspace *w, const tl_model *model, const tl_plan *plan, tl_provider *provider,
                          int steps, double scale, tl_matrix losses, tl_listener listener);
/* The bytes of states among what that keeps. */
int64_t tl_rollout_state_bytes(const tl_model *model, const tl_plan *plan, int steps);
