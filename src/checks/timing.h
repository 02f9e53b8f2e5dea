/* timing.h: whether a region's dates mean the same times as its globe's. */
#pragma once
#include "checks/collocation.h"

/* Refuses a variable whose weather the globe has at another time, or not at all. */
void tl_check_timing(tl_ctx *ctx, const tl_pairing *pairing);
/* Whether at least half of the variables, the sun's aside, change alike in both. */
bool tl_has_same_weather(tl_ctx *ctx, const tl_pairing *pairing);
