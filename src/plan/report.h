/* report.h: what a job would need, before it is queued. docs/memory.md lists the fields. */
#pragma once
#include "checkpoint/checkpoint.h"

/* The base is a checkpoint, the settings that describe one, or neither. Of several stages, the result is that
 * of the one that needs most, with all under "stages". With 0 ranks, there are as many as shards. */
json_t *tl_plan_report(tl_ctx *ctx, const tl_checkpoint *base, const json_t *described,
                       const json_t *settings, int ranks);
