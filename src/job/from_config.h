/* from_config.h: holds a job to Anemoi's config, where its settings came from one. Otherwise these do
 * nothing.
 */
#pragma once
#include "checkpoint/checkpoint.h"

/* Logs the notes of the translation. Refuses what stops this training, and a model other than the base's.
 * `base` is NULL from scratch. */
void tl_from_config_check_start(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *base);
/* Refuses a graph that tlkit cannot build, unless the job keeps the base's and that was built in the same
 * way. `kept` is the base if the job keeps its graph, and otherwise NULL. */
void tl_from_config_check_graph(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *kept);
/* Refuses a model that the recipe has not made as the config describes it. */
void tl_from_config_check_model(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *base,
                                const tl_model_config *model);
