/* timing.h: whether a region's dates mean the same times as its globe's. */
#pragma once
#include "data/pairing.h"

/* Refuses a variable whose weather the globe has at another time, or not at all. */
void tl_check_timing(tl_ctx *ctx, const tl_pairing *pairing);
