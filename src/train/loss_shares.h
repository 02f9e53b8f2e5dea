/* loss_shares.h: tells the user how much of the loss each variable has. */
#pragma once
#include "train/error_sums.h"

/* The shares are exact for the MSE and the CRPS. For other losses, the errors of those two stand in. */
void tl_loss_shares_note(tl_ctx *ctx, const tl_scored_samples *scored, const tl_error_sums *sums);
