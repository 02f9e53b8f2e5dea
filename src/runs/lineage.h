/* lineage.h: the ancestors of a run. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "runs/find.h"

/* The `parent` of a run that starts from the base. The base's own parent is nested in it,
 * up to a limit. */
json_t *tl_lineage_parent(tl_ctx *ctx, const tl_checkpoint *base, const tl_found *found);
