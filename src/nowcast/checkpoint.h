/* checkpoint.h: a nowcaster in a file, whether tlkit wrote it or PreDiff's own code. */
#pragma once
#include "checkpoint/checkpoint.h"

/* Whether the path is a nowcaster's checkpoint or run, or PreDiff's released weights. It reads only
 * headers, and raises no error. */
bool tl_is_nowcaster(tl_ctx *ctx, const char *path);
/* The settings say what released tensors do not show, such as the pattern of cuboids. */
tl_checkpoint *tl_nowcast_checkpoint_open(tl_ctx *ctx, const char *path, const json_t *settings);
