/* update.h: one step of training, from the next batch to new weights. */
#pragma once
#include "train/task.h"

typedef struct {
    double loss, rate, seconds;
    /* "loss" or "gradient" if that was not finite, on all ranks alike; else NULL. */
    const char *not_finite;
} tl_update;

/* Advances t->state->step and logs the step. A batch that fails or is not finite changes no weight, moment or
 * average. */
tl_update tl_update_weights(tl_ctx *ctx, tl_training *t);
/* Updates the weights by the next batch at this rate, but neither logs nor counts the step. `updates` counts
 * such updates from 1. Returns false, with the gradients left as they are, if the batch is not finite. */
bool tl_update_on_trial(tl_ctx *ctx, tl_training *t, double rate, int64_t updates);
/* The times of the latest batch's samples, for a message. All ranks call this. */
const char *tl_update_batch_times(tl_ctx *ctx, const tl_training *t);
