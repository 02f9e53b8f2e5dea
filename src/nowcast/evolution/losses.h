/* losses.h: what the evolution network learns from. A clip gives it the context and one lead, which the
 * clip's phase chooses. */
#pragma once
#include "nowcast/training/losses.h"

/* The error is the CRPS of infinitely many members, in the data's units. */
tl_losses tl_losses_of_evolution(tl_ctx *ctx, tl_clip_batch batch);
/* Has the frames that it takes of the clip read ahead. */
void tl_losses_expect_evolution(const tl_nowcast_model *model, const tl_nowcast_samples *samples,
                                const tl_clip *clip);
