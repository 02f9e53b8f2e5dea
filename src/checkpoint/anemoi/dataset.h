/* dataset.h: the definition of the data that an Anemoi model was trained on, as the settings of a recipe. */
#pragma once
#include "base/json.h"

/* `global` and, for a cutout, the keys of `domains.region`, from a config of any release. The definitions
 * have no start and no end, since those are the splits. `metadata` is a checkpoint's, or NULL. */
json_t *tl_import_data_settings(tl_ctx *ctx, const json_t *config, const json_t *metadata);
