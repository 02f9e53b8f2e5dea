/* inspect.h: what is in a checkpoint, a saved graph, a dataset or a run folder. */
#pragma once
#include "base/json.h"

/* Returns the report that --json prints. */
json_t *tl_inspect(tl_ctx *ctx, const char *path);
/* Prints a report for people. A checkpoint's account of its tensors is listed in full only with `tensors`. */
void tl_inspect_print(FILE *out, const json_t *report, bool tensors);

/* Names one value of a dataset, or of weather files. */
typedef struct {
    const char *variable;
    const int64_t *time;        /* may be NULL if there is one date, or the variable is constant */
    double latitude, longitude; /* degrees */
    int member;                 /* its index */
} tl_inspect_query;

/* Returns the report of the value at the nearest point. */
json_t *tl_inspect_value(tl_ctx *ctx, const char *path, tl_inspect_query query);
