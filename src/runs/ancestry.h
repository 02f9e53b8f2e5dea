/* ancestry.h: the dates that a checkpoint's weights were trained on, by its own run and by all before it. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "checkpoint/training_dates.h"

/* Rows of checkpoint/training_dates.h. Where a checkpoint does not list the dates of its ancestors, they come
 * from those ancestors' files; one that cannot be found gives a row without dates. */
json_t *tl_ancestry_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint);
/* The same without the dates of the checkpoint's own run. */
json_t *tl_ancestry_base_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint);
