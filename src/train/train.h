/* train.h: one run, new or continued. Both return its summary: "run_id", "checkpoint", "step", "finished" and
 * more (docs/commands.md). */
#pragma once
#include "runs/find.h"
#include "train/task.h"

typedef struct {
    tl_purpose purpose;
    tl_found found; /* the base; no path from scratch */
    tl_train_options options;
    const json_t *plan; /* as for tl_run_new */
    tl_stop *stop;
} tl_start;

json_t *tl_start_run(tl_ctx *ctx, const tl_task *task, tl_start start);
/* `step` is NULL for the last. */
json_t *tl_continue_run(tl_ctx *ctx, const tl_task *task, const char *folder, const char *step,
                        tl_start start);
/* The summary, for people. */
void tl_summary_print(FILE *out, const json_t *summary);
