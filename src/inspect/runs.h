/* runs.h: the runs in some folders, as a tree of forks. docs/runs.md lists the fields of the report. */
#pragma once
#include "base/json.h"

/* Whether the path is a folder with runs in it, and no run itself. */
bool tl_inspect_holds_runs(tl_ctx *ctx, const char *path);
/* Returns the report that --json prints. Each run follows its parent, and siblings go by their start. */
json_t *tl_inspect_runs(tl_ctx *ctx, const char *const *folders, size_t count);

bool tl_inspect_is_of_runs(const json_t *report);
void tl_inspect_print_runs(FILE *out, const json_t *report);
