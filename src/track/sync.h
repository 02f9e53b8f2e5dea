/* sync.h: brings an MLflow server up to date with a run folder.
 *
 * Training writes run.json and metrics.jsonl; this reads them, and keeps its own progress in mlflow.json. It
 * may be killed at any moment and run again. docs/mlflow.md explains why nothing then arrives twice. */
#pragma once
#include "track/mlflow.h"

typedef struct {
    const char *experiment; /* in place of the run's own, or NULL */
    bool again;             /* send a run that has been deleted on the server as a new one */
    bool checkpoint;        /* upload the last one even if the recipe does not ask for it */
    bool running;           /* training goes on, so leave the checkpoint for later */
} tl_sync_options;

/* Returns "folder", "run_id", "mlflow_run_id", "url" and "rows", the number that it sent. */
json_t *tl_sync(tl_ctx *ctx, tl_mlflow *server, const char *folder, tl_sync_options options);
/* The run's description, run.json. */
json_t *tl_run_record(tl_ctx *ctx, const char *folder);

/* Runs tl_sync on a thread of its own, every few seconds. No error or delay there reaches the caller. */
typedef struct tl_sender tl_sender;
tl_sender *tl_sender_start(tl_ctx *ctx, const char *uri, const char *folder);
/* Lets the thread make a last pass for a bounded time, and says what to run if that did not finish. Returns
 * tl_sync's result or NULL. `hurry` allows no extra time for a checkpoint. */
json_t *tl_sender_finish(tl_ctx *ctx, tl_sender *sender, bool hurry);
