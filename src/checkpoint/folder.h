/* folder.h: the checkpoints in a run's folder, and the one that the folder stands for. */
#pragma once
#include "base/json.h"

#define TL_LAST_FILE "last.safetensors"
#define TL_BEST_FILE "best.safetensors"

/* step-000100.safetensors */
const char *tl_folder_step_file(tl_ctx *ctx, int step);
/* The description of a checkpoint, unchecked. NULL, without an error, if it cannot be read. */
const json_t *tl_folder_glance(tl_ctx *ctx, const char *path);

/* Both take the description of the run's last checkpoint. */

/* Whether the run has finished because train.patience ran out. */
bool tl_folder_stopped_early(const json_t *last);
/* The name of the file that the folder stands for: the best after early stopping, the last sound one while
 * the weights have diverged, and else the last. */
const char *tl_folder_weights_file(tl_ctx *ctx, const json_t *last);
