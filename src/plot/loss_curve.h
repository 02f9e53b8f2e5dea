/* loss_curve.h: a run's losses as a picture. */
#pragma once
#include "base/ctx.h"

/* Anemoi's names, as Lightning logs them. */
#define TL_KEY_RATE "lr-AdamW"
#define TL_KEY_TRAIN_LOSS "train_multi_dataset_loss_step"
#define TL_KEY_VALIDATION_LOSS "val_multi_dataset_loss_epoch"

/* Writes loss.svg from the folder's metrics.jsonl, for steps up to `last_step`. */
void tl_loss_curve_write(tl_ctx *ctx, const char *folder, int64_t last_step);
