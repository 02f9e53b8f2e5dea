/* data_overrides.h: opens a dataset for a model. Settings override the units and periods that its files give,
 * and what is typical of its fields is measured. */
#pragma once
#include "dataset/dataset.h"

typedef struct {
    const char *key;     /* of the setting that holds the units, for messages */
    const json_t *units; /* by variable or parameter: units such as "knot", or a factor such as "x1000" */
    int64_t period;      /* of all accumulations, in seconds; 0 leaves them as the files have them */
} tl_data_overrides;

/* Returns NULL after an error. */
const tl_dataset *tl_data_overrides_open(tl_ctx *ctx, const char *path, tl_data_overrides overrides);
