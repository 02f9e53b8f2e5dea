/* losses.h: what the evolution network learns from. A clip gives it the context and one lead, which the
 * clip's phase chooses. */
#pragma once
#include "nowcast/losses.h"

/* The error is the CRPS of infinitely many members, in the data's units. */
tl_losses tl_losses_of_evolution(tl_ctx *ctx, tl_clip_batch batch);
