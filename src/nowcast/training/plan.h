/* plan.h: what a nowcaster's training would need, for tl-plan. docs/memory.md lists the fields. */
#pragma once
#include "base/json.h"

/* `base` is the path of the nowcaster that the job starts from, or NULL. Of several stages, the report is
 * that of the one that needs most memory, with all of them under "stages". NULL after an error. */
json_t *tl_nowcast_plan(tl_ctx *ctx, const char *base, const json_t *settings, int ranks);
