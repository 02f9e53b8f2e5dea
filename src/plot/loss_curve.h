/* loss_curve.h: a run's losses as a picture. */
#pragma once
#include "base/ctx.h"

/* Writes loss.svg from the folder's metrics.jsonl, for steps up to `last_step`. */
void tl_loss_curve_write(tl_ctx *ctx, const char *folder, int64_t last_step);
