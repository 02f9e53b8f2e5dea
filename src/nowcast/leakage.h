/* leakage.h: whether a nowcaster was trained on the events on which it is validated. */
#pragma once
#include "nowcast/losses.h"
#include "train/leakage.h"

/* tl_leakage_of_run for a nowcaster. `stocks` are by domain, and empty in a run that only imports. */
void tl_leakage_of_nowcasts(tl_ctx *ctx, tl_training *t, const tl_stock *stocks);
