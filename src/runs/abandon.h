/* abandon.h: takes a run back to an earlier checkpoint, and sets what came after it aside in abandoned/<n>/.
 *
 * run.json notes the intent before anything moves, so that a run which is killed on the way is taken back
 * again when it is resumed. best.safetensors stays until the run has done as well. */
#pragma once
#include "runs/run.h"

/* The step that an earlier process did not finish going back to, or NULL. */
const char *tl_abandon_pending(tl_ctx *ctx, const tl_run *run);

/* What is set aside. To set metrics aside, the journal must not be open. */
typedef enum { TL_CHECKPOINTS_ONLY, TL_CHECKPOINTS_AND_METRICS } tl_abandoned;

/* Makes `checkpoint`, which is of `step`, the last. Returns the folder of what was set aside, or NULL if
 * there was nothing. Only rank 0 acts. */
const char *tl_abandon_after(tl_ctx *ctx, tl_run *run, const char *checkpoint, int step, tl_abandoned what);
