/* read.h: reads Anemoi's training checkpoints, inference checkpoints and saved graphs. */
#pragma once
#include "checkpoint/checkpoint.h"

/* Fills a checkpoint that has only its path and an empty index. If an obstacle stops forecasts, the
 * checkpoint gets no config, and there is no error. */
void tl_anemoi_read(tl_ctx *ctx, tl_checkpoint *checkpoint);
