/* report.h: what a job would need, before it is queued. docs/memory.md lists the fields. */
#pragma once
#include "checkpoint/checkpoint.h"

/* The run starts from `base`, from a model that the `described` settings would give, or from scratch if both
 * are NULL. Of several stages, the report is that of the one that needs most memory, with all of them under
 * "stages". With 0 ranks, there are as many as one sample takes. */
json_t *tl_plan_report(tl_ctx *ctx, const tl_checkpoint *base, const json_t *described,
                       const json_t *settings, int ranks);
