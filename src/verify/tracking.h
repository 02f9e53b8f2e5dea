/* tracking.h: gives the runs of the verified checkpoints their scores and the report, and sends those on to
 * MLflow. */
#pragma once
#include "verify/request.h"
#include "verify/scoring.h"

/* A checkpoint that lies in a run's folder. */
typedef struct {
    const char *path, *folder;
    int64_t step;
} tl_tracked_run;

typedef struct {
    tl_tracked_run items[TL_MOST_CHECKPOINTS];
    int count;
} tl_tracked_runs;

/* Call this before any forecast. It fails unless a checkpoint is of a run that can be written to. */
tl_tracked_runs tl_tracking_find_runs(tl_ctx *ctx, const tl_verify_request *request);
/* `scores` is what tl_results_write returns, and gains the field "mlflow". */
void tl_tracking_log(tl_ctx *ctx, const tl_tracked_runs *runs, const tl_verify_request *request,
                     const tl_scoring *scoring, json_t *scores);
