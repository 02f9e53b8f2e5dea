/* evaluate.h: turns a definition into a view, as Anemoi's open_dataset does. */
#pragma once
#include "dataset/dataset.h"

/* Returns NULL after an error. */
typedef tl_dataset *tl_leaf_opener(tl_ctx *ctx, const char *path);

/* The definition is one that tl_definition_locate has returned, so it is within the limits and has no nulls.
 * A leaf is opened once, however often it is named. Returns NULL after an error. */
tl_dataset *tl_view_evaluate(tl_ctx *ctx, const json_t *definition, tl_leaf_opener *open_leaf);
