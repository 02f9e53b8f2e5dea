/* inspect.h: what is in a checkpoint, a saved graph, a dataset or a run folder. */
#pragma once
#include "base/json.h"

json_t *tl_inspect(tl_ctx *ctx, const char *path);
/* For people. The account of tensors is listed in full only if `tensors`. */
void tl_inspect_print(FILE *out, const json_t *report, bool tensors);
