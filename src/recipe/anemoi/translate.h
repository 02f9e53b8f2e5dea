/* translate.h: Anemoi's config as flat settings. docs/anemoi.md says what becomes of each key. */
#pragma once
#include "recipe/anemoi/config.h"
#include "recipe/anemoi/request.h"

/* The settings that say where the data is. */
json_t *tl_translate_datasets(tl_ctx *ctx, const tl_anemoi_config *config, const json_t *given);
/* Where an override has put a plain path in the place of a definition of one dataset, this gives the path
 * that definition's operations. `of_config` are the settings before the overrides. */
void tl_translate_keep_operations(tl_ctx *ctx, const json_t *of_config, json_t *settings);
/* All settings, and TL_FROM_CONFIG. The overrides have yet to be laid over them. */
json_t *tl_translate(tl_ctx *ctx, const tl_anemoi_config *config, tl_translate_options options);
