/* train.h: the four ways to start training. Each returns the run's summary: "run_id", "checkpoint", "step",
 * "finished" and more (docs/commands.md). */
#pragma once
#include "train/find.h"

/* `settings` are those of tl_settings_read. `command` is recorded with the run, and must hold no secret. */
json_t *tl_train(tl_ctx *ctx, const json_t *settings, const char *command);
json_t *tl_warm_start(tl_ctx *ctx, const char *path, const json_t *settings, const char *command);
json_t *tl_fork(tl_ctx *ctx, tl_query query, const json_t *settings, const char *command);
json_t *tl_resume(tl_ctx *ctx, tl_query query, const json_t *settings);
/* The summary, for people. */
void tl_summary_print(FILE *out, const json_t *summary);
