/* loop.h: the training loop: when to update, probe, validate, save and stop. */
#pragma once
#include "train/task.h"

typedef enum {
    TL_UNFINISHED, /* on a signal, before the time limit, or with an error */
    TL_FINISHED,   /* at train.steps, or when train.patience ran out */
    TL_DIVERGED,   /* with an error: the loss grew, or was not finite */
} tl_ending;

/* Without what still has its initial values. */
tl_training_state tl_state_to_save(const tl_training *training);
/* Whether train.patience has run out for the run of this description. */
bool tl_has_stalled(const tl_recipe *recipe, const json_t *description);
/* Trains and saves. After an error too, the latest step is saved if its weights are whole and finite. */
tl_ending tl_train_loop(tl_ctx *ctx, tl_training *training);
