/* dated_path.h: the names of files that there is one of for each start. */
#pragma once
#include "base/ctx.h"

/* The pattern with the start in place of "{date}". If it has none and there are `several` starts, the start
 * goes before the extension. */
const char *tl_dated_path(tl_ctx *ctx, const char *pattern, int64_t start, bool several);
