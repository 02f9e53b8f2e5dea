/* timing.h: whether a region's dates mean the same times as its globe's. */
#pragma once
#include "checks/collocation.h"

/* Refuses a variable whose weather the globe has at another time, or not at all. */
void tl_timing_check(tl_ctx *ctx, const tl_collocation *collocation);
/* Whether at least half of the variables change alike in region and globe. Computed forcings do not count. */
bool tl_timing_has_same_weather(tl_ctx *ctx, const tl_collocation *collocation);
