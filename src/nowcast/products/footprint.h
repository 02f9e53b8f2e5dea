/* footprint.h: the memory that nowcasting a whole composite takes on a CPU. */
#pragma once
#include "nowcast/nowcaster.h"

/* Refuses a nowcast that would exceed train.memory_limit, or what is free. `held_members` are kept whole
 * beside it. All ranks call this. */
void tl_footprint_require(tl_ctx *ctx, const tl_nowcaster *nowcaster, int held_members);
