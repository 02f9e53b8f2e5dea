/* stages.h: the four ways to start training. A recipe with stages is a job of several runs, each from the
 * weights of the one before. All return the summary of the last run that they reach. */
#pragma once
#include "train/train.h"

/* `settings` are those of tl_command_line_settings. `command` is recorded with the run, and must hold no
 * secret. `domain` may be NULL. */
json_t *tl_train(tl_ctx *ctx, const json_t *settings, const char *command);
json_t *tl_warm_start(tl_ctx *ctx, const char *path, const char *domain, const json_t *settings,
                      const char *command);
json_t *tl_fork(tl_ctx *ctx, tl_query query, const char *domain, const json_t *settings, const char *command);
/* From the latest stage that the run's job has reached. */
json_t *tl_resume(tl_ctx *ctx, tl_query query, const json_t *settings);
