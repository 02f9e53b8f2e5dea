/* failure.h: what a run that has failed keeps, and what its user is told. */
#pragma once
#include "train/task.h"

/* Adds to the error which checkpoint is kept, and a command that goes on from it. A run that has diverged
 * first goes back to its last sound checkpoint. */
void tl_failure_explain(tl_ctx *ctx, const tl_training *t, bool diverged);
