/* collective.h: one checkpoint on all ranks, although a live run may replace the file while they open it. */
#pragma once
#include "checkpoint/checkpoint.h"

typedef tl_checkpoint *tl_checkpoint_opener(tl_ctx *ctx, const char *path, const json_t *settings);

/* All ranks call this. They open the path again until they agree on what it holds. `opener` is given the
 * settings; if it is NULL, tl_checkpoint_open takes its place. */
tl_checkpoint *tl_checkpoint_open_collective(tl_ctx *ctx, tl_checkpoint_opener *opener, const char *path,
                                             const json_t *settings);
