/* native.h: reads tlkit's own checkpoints and saved graphs. checkpoint.h declares the functions that write
 * them. */
#pragma once
#include "checkpoint/checkpoint.h"

/* Fills a checkpoint that has only its path and an empty index. */
void tl_native_read(tl_ctx *ctx, tl_checkpoint *checkpoint);
