/* validation_size.h: how often a forecast model's run validates, how far ahead and on how many forecasts,
 * where the recipe leaves that open. It counts steps of the model and reads no clock, so that results repeat.
 */
#pragma once
#include "train/intake.h"

/* Replaces "auto" in the recipe. Returns the keys that had it, for a fork to choose them anew. */
json_t *tl_validation_size_settle(tl_ctx *ctx, const tl_job *job);
/* A line on the result, unless the run compares nothing. `samples` has an entry for each domain. */
void tl_validation_size_note(tl_ctx *ctx, const tl_job *job, const tl_validation_samples *samples);
