/* datasets.h: the settings whose values are datasets, which are `global` and `domains.NAME.dataset`. Such a
 * value is a path, or a definition: the arguments of Anemoi's open_dataset, as a JSON object or list. */
#pragma once
#include "base/json.h"

/* If the key is such a setting or lies under one, as "global.trim_edge" does, the length of the setting's
 * key. Else 0. Letter case does not count, and the key may be a stage's. */
size_t tl_datasets_key_length(const char *key);
/* A copy of the dataset with one more operation. `path` is dotted, as in "rename.2t_2" or
 * "cutout.0.thinning", and a value of null removes the operation. `dataset` may be NULL. */
json_t *tl_datasets_edit(tl_ctx *ctx, const json_t *dataset, const char *path, json_t *value);
/* A copy whose relative paths start from `folder`, or from the working directory if that is NULL. Names on
 * Anemoi's search path become paths, and files that hold definitions are read. */
json_t *tl_datasets_absolute(tl_ctx *ctx, const json_t *dataset, const char *folder);

/* Replaces a cutout under `global` by the settings of its globe and its region, in all stages too. The region
 * takes the place of the only domain's dataset, unless that was given later. A cutout under a domain's key is
 * treated alike if its last member is a globe. Where nothing is a cutout, nothing changes. */
void tl_datasets_split_cutouts(tl_ctx *ctx, json_t *settings);
