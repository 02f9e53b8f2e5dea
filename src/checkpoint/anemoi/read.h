/* read.h: reads Anemoi's training checkpoints, inference checkpoints and saved graphs. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "formats/torch_file.h"

/* Fills a checkpoint that has only its path and an empty index. If an obstacle stops forecasts, the
 * checkpoint gets no config, and there is no error. */
void tl_anemoi_read(tl_ctx *ctx, tl_checkpoint *checkpoint);
/* The metadata of a training or inference checkpoint, which has its "config". NULL if the file has none. */
json_t *tl_anemoi_metadata(tl_ctx *ctx, tl_torch_file *file);
