/* description.h: a dataset that is only described, by a YAML file like those in datasets/. It has no dates
 * and no values, but is enough to build a graph and to plan a run. */
#pragma once
#include "dataset/dataset.h"

bool tl_description_recognises(tl_ctx *ctx, const char *path);
/* Returns NULL after an error. */
tl_dataset *tl_description_open(tl_ctx *ctx, const char *path);
/* Does the same with a file that has been read: `keys` is its content, as base/yaml.h gives it. */
tl_dataset *tl_description_parse(tl_ctx *ctx, const char *path, const json_t *keys);
