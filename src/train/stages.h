/* stages.h: the four ways to start training. A recipe with stages is a job of several runs, each of which
 * starts from the weights of the one before.
 *
 * `tasks` are the kinds of model that may be trained, and end with NULL. They are asked in order whether the
 * base, or else the settings, are theirs. The first takes what none claims.
 *
 * Each function returns the summary of the last run that it reaches, as --json prints it (docs/commands.md).
 * After an error, that is NULL unless a run was saved. */
#pragma once
#include "train/train.h"

json_t *tl_train(tl_ctx *ctx, const tl_task *const *tasks, tl_train_options options);
json_t *tl_warm_start(tl_ctx *ctx, const tl_task *const *tasks, const char *path, tl_train_options options);
json_t *tl_fork(tl_ctx *ctx, const tl_task *const *tasks, tl_query query, tl_train_options options);
/* Continues the latest stage that the run's job has reached. */
json_t *tl_resume(tl_ctx *ctx, const tl_task *const *tasks, tl_query query, tl_train_options options);
