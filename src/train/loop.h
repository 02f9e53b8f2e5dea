/* loop.h: the training loop: when to update, probe, validate, save and stop. */
#pragma once
#include "train/task.h"

typedef enum {
    TL_UNFINISHED, /* for a reason of train/stop.h, or with an error */
    TL_FINISHED,   /* at train.steps, or when train.patience ran out */
    TL_DIVERGED,   /* with an error: the loss grew, or was not finite */
} tl_ending;

/* Trains and saves. After an error too, the latest step is saved if its weights are whole and finite. */
tl_ending tl_loop_run(tl_ctx *ctx, tl_training *training);
