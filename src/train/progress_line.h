/* progress_line.h: the line of the log that shows how far training has come. A terminal has it rewritten in
 * place twice a second, and a file gets a new one every ten seconds. */
#pragma once
#include "train/update.h"

/* It starts zeroed. */
typedef struct {
    double step_seconds; /* a running mean */
    double shown_at;     /* by tl_clock; 0 before the first line */
    struct {
        int steps;
        double loss, seconds, data_wait;
    } sums; /* over the steps since the latest line */
} tl_progress_line;

/* Counts the update that has just been made, and shows the line if it is due. */
void tl_progress_line_add(tl_ctx *ctx, tl_progress_line *line, const tl_training *t, tl_update update);
/* What another line of the log ends with, so that it erases the rest of a progress line that it covers. */
const char *tl_progress_line_eraser(const tl_ctx *ctx);
