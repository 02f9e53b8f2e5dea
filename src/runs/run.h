/* run.h: a run's folder. docs/runs.md lists its files. All ranks make these calls, and only rank 0 writes. */
#pragma once
#include "base/file.h"
#include "job/job.h"
#include "track/journal.h"
#include "track/sync.h"

#define TL_ABANDONED "abandoned"

typedef struct {
    const char *id, *folder;
    json_t *record; /* run.json */
    const json_t *plan;
    tl_journal *journal;
    tl_sender *sender; /* NULL without live logging */
    const char *uri;   /* of the server, with any password; NULL if there is none */
} tl_run;

/* A run that has no folder yet. `plan` makes it a stage of a job (train/stages.c), and may be NULL. */
tl_run *tl_run_new(tl_ctx *ctx, const tl_recipe *recipe, const json_t *plan);
/* Locks an existing run. */
tl_run *tl_run_open(tl_ctx *ctx, const char *folder);

/* Settles the recipe's mlflow.uri, and takes any secret out of it. */
void tl_run_choose_server(tl_ctx *ctx, tl_run *run, tl_recipe *recipe);
/* Makes the folder appear, whole and locked, with the checkpoint of step 0. */
void tl_run_create(tl_ctx *ctx, tl_run *run, const tl_job *job, json_t *description, tl_training_state state,
                   json_t *model_params, const char *command);
/* Records the settings that a resumed run has changed, and clears away what a kill left half written. */
void tl_run_continue(tl_ctx *ctx, tl_run *run, const tl_job *job, const json_t *description);
/* Opens the journal, and starts sending it. */
void tl_run_start(tl_ctx *ctx, tl_run *run, const tl_recipe *recipe, int64_t step);

/* Replaces last.safetensors, then calls tl_run_keep. */
void tl_run_save(tl_ctx *ctx, tl_run *run, const tl_job *job, json_t *description, tl_training_state state);
/* Gives last.safetensors its other names (its step, and best if it is), and removes all but the latest few
 * steps and the last sound one. */
void tl_run_keep(tl_ctx *ctx, tl_run *run, const json_t *description, int keep_last);
/* status: MLflow's FINISHED, KILLED or FAILED. `step` is the last that was trained. Works after an error too,
 * and keeps that error. */
json_t *tl_run_end(tl_ctx *ctx, tl_run *run, const char *status, int64_t step);

const char *tl_run_path(tl_ctx *ctx, const tl_run *run, const char *name);
/* The path of last.safetensors. */
const char *tl_run_checkpoint(tl_ctx *ctx, const tl_run *run);
/* The "step" and "loss" of best.safetensors, or NULL. They are the description's, unless better weights have
 * been set aside; then "abandoned" is the number of their folder. */
json_t *tl_run_best(const tl_run *run, const json_t *description);

/* For run.c and abandon.c, on rank 0. */

/* The paths of the steps' checkpoints, the latest first. */
tl_paths tl_run_step_files(tl_ctx *ctx, const tl_run *run);
/* Gives a file a second name, in place of any file of that name. */
void tl_run_link(tl_ctx *ctx, const char *path, const char *second_path);
void tl_run_write_record(tl_ctx *ctx, const tl_run *run);
/* Writes run.json with what it says of last.safetensors, which has this description. */
void tl_run_note_last(tl_ctx *ctx, const tl_run *run, const json_t *description);
