/* train.h: one run, new or continued. */
#pragma once
#include "runs/find.h"
#include "train/summary.h"

typedef struct {
    tl_purpose purpose;
    tl_found found; /* the base of a new run; it has no path from scratch */
    tl_train_options options;
    const json_t *plan; /* as for tl_run_new */
    tl_stop *stop;
    tl_summary *summary; /* is filled once the run has been saved, even if it then fails */
} tl_start;

void tl_train_new_run(tl_ctx *ctx, const tl_task *task, tl_start start);
/* `step` is a kept step or "best", or NULL for the last. */
void tl_train_continue_run(tl_ctx *ctx, const tl_task *task, const char *folder, const char *step,
                           tl_start start);
