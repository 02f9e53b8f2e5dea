/* keys.h: names of metrics, params and tags that MLflow accepts. */
#pragma once
#include "base/ctx.h"

/* Anemoi's names, as Lightning logs them. */
#define TL_KEY_RATE "lr-AdamW"
#define TL_KEY_TRAIN_LOSS "train_multi_dataset_loss_step"
#define TL_KEY_VALIDATION_LOSS "val_multi_dataset_loss_epoch"
/* The keys of tl-verify's scores start with this. Their steps are leads, and no steps of training. */
#define TL_VERIFY_KEYS "verify/"

/* A name that MLflow accepts is returned as it is. In any other, each character that it refuses becomes an
 * underscore, and a dash and the CRC-32 of the name follow, so that different names stay different. */
const char *tl_mlflow_key(tl_ctx *ctx, const char *name);
