/* progress.h: the log's lines on how many starts have been verified. */
#pragma once
#include "base/ctx.h"

typedef struct {
    const char *prefix; /* comes before the numbers */
    size_t starts;
    double began, noted; /* seconds of tl_clock */
} tl_start_progress;

tl_start_progress tl_start_progress_begin(const char *prefix, size_t starts);
/* Logs a line at most every ten seconds, and when all starts are done. */
void tl_start_progress_note(tl_ctx *ctx, tl_start_progress *progress, size_t done);
