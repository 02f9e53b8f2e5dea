/* inspect.h: what is in a checkpoint, a saved graph, a dataset or a run folder. */
#pragma once
#include "base/json.h"

/* The part of tl_inspect for a dataset, or for files that are none as they stand. */
json_t *tl_inspect_data(tl_ctx *ctx, const char *path);

/* One value of such data. */
typedef struct {
    const char *variable;
    const int64_t *time; /* may be NULL where there is one date */
    double latitude, longitude;
    int member; /* its index */
} tl_probe;

json_t *tl_inspect_value(tl_ctx *ctx, const char *path, tl_probe probe);

json_t *tl_inspect(tl_ctx *ctx, const char *path);
/* For people. The account of tensors is listed in full only if `tensors`. */
void tl_inspect_print(FILE *out, const json_t *report, bool tensors);
