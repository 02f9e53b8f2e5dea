/* loop.h: the training loop. */
#pragma once
#include "train/learner.h"

/* From now on, SIGTERM, SIGUSR1 and a first SIGINT make the loop save and stop. */
void tl_catch_stop_signals(void);
/* Without what still has its initial values. */
tl_training_state tl_state_to_save(const tl_training *training);
/* Whether a signal has come, or the time limit is near. */
bool tl_must_stop(void);
/* Whether train.patience has run out for the run of this description. */
bool tl_has_stalled(const tl_recipe *recipe, const json_t *description);
/* Trains until train.steps, the end of its patience, a signal or the time limit, and saves. True if the run
 * is finished. */
bool tl_train_loop(tl_ctx *ctx, tl_training *training);
