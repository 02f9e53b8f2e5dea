/* config.h: finds Anemoi's training config in a YAML file, a checkpoint, or a checkpoint's JSON metadata. */
#pragma once
#include "base/json.h"

typedef struct {
    const char *path;
    const json_t *tree;     /* with its interpolations resolved, as far as they can be */
    const json_t *metadata; /* of the checkpoint that it came from; else NULL */
} tl_anemoi_config;

/* Returns NULL, and no error, if the file is something else, such as a recipe of tlkit's. It fails for a part
 * of a config, and for one that Hydra has yet to compose. */
const tl_anemoi_config *tl_anemoi_config_open(tl_ctx *ctx, const char *path);
