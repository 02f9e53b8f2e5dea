/* stated_dataset.h: a dataset as a model takes it: with what the settings state of it, and with its census.
 */
#pragma once
#include "dataset/dataset.h"

typedef struct {
    const char *key;     /* of the units, for messages */
    const json_t *units; /* by variable or parameter: units such as "knot", or a factor such as "x1000" */
    int64_t period;      /* of all its accumulations, in seconds; 0 if none is stated */
} tl_statement;

/* A statement overrides what the files say. NULL after an error. */
const tl_dataset *tl_dataset_open_stated(tl_ctx *ctx, const char *path, tl_statement statement);
