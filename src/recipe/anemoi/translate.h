/* translate.h: Anemoi's config as flat settings. docs/anemoi.md says what becomes of each key. */
#pragma once
#include "recipe/anemoi/config.h"
#include "recipe/anemoi/request.h"

/* The settings that say where the data is. */
json_t *tl_translate_datasets(tl_ctx *ctx, const tl_anemoi_config *config, const json_t *given);
/* All settings, and TL_FROM_CONFIG. The overrides have yet to be laid over them. */
json_t *tl_translate(tl_ctx *ctx, const tl_anemoi_config *config, tl_translate_options options);
