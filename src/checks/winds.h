/* winds.h: whether a region's winds point the same way as its globe's. */
#pragma once
#include "checks/collocation.h"

/* Refuses components that are swapped, or that lie along other axes than east and north. */
void tl_winds_check(tl_ctx *ctx, const tl_collocation *collocation);
