/* abandon.h: takes a run back to an earlier checkpoint, and sets what came after it aside in abandoned/<n>/.
 *
 * run.json notes the intent before anything moves, so that a run which is killed on the way is taken back
 * again when it is resumed. best.safetensors stays until the run has done as well. */
#pragma once
#include "runs/run.h"

/* The step that an earlier process did not finish going back to, or NULL. */
const char *tl_abandon_pending(tl_ctx *ctx, const tl_run *run);
/* Makes `checkpoint`, which is of `step`, the last. The journal loses its later rows too if `rows`, and must
 * then not be open. Returns the folder of what was set aside, or NULL if there was nothing. Rank 0 does this.
 */
const char *tl_abandon_after(tl_ctx *ctx, tl_run *run, const char *checkpoint, int step, bool rows);
