/* run.h: a run's folder, whose files docs/runs.md lists. All ranks make these calls, and only rank 0 writes.
 */
#pragma once
#include "base/file.h"
#include "runs/state.h"
#include "track/journal.h"
#include "track/sync.h"

#define TL_ABANDONED "abandoned"

typedef struct {
    const char *id, *folder;
    const json_t *plan; /* of the job that the run is a stage of (train/stages.c), or NULL */
    const char *stage;  /* its name in that plan, or NULL */

    /* run.json. Its params and tags are MLflow's. The next three members are written into it. */
    json_t *record;
    int64_t saved_step;     /* of last.safetensors */
    tl_best abandoned_best; /* best.safetensors, while it is of steps that were set aside */
    struct {
        int64_t step; /* -1 unless the run is on its way back to this step (runs/abandon.h) */
        int folder;   /* the number of the folder for what comes after the step */
    } going_back;

    tl_journal *journal;
    tl_sender *sender; /* NULL without live logging */
    const char *uri;   /* of the server, with any password; NULL if there is none */
} tl_run;

/* All that goes into a checkpoint. */
typedef struct {
    const tl_job *job;
    const tl_run_state *state;
    json_t *task_fields; /* what the kind of model adds to the description */
    tl_optimiser_state optimiser;
} tl_snapshot;

/* How a run has ended, in MLflow's words. A killed run was stopped early, and can be resumed. */
typedef enum { TL_RUN_FINISHED, TL_RUN_KILLED, TL_RUN_FAILED } tl_run_status;

/* A run that has no folder yet. `plan` may be NULL. */
tl_run *tl_run_new(tl_ctx *ctx, const tl_recipe *recipe, const json_t *plan);
/* Locks an existing run. */
tl_run *tl_run_open(tl_ctx *ctx, const char *folder);
/* Whether the record says that the run has finished. */
bool tl_run_has_finished(const tl_run *run);

/* Settles the recipe's mlflow.uri, and takes any secret out of it. */
void tl_run_choose_server(tl_ctx *ctx, tl_run *run, tl_recipe *recipe);
/* Makes the folder appear, whole and locked, with the checkpoint of step 0. `model_params` join MLflow's
 * params, and `command` its tags. */
void tl_run_create(tl_ctx *ctx, tl_run *run, tl_snapshot first, json_t *model_params, const char *command);
/* Records the settings that a resumed run has changed, and clears away what a kill left half written. */
void tl_run_continue(tl_ctx *ctx, tl_run *run, const tl_recipe *recipe, const tl_run_state *state);
/* Opens the journal, and starts sending it. */
void tl_run_start(tl_ctx *ctx, tl_run *run, const tl_recipe *recipe, int64_t step);

/* Replaces last.safetensors, then calls tl_run_keep. */
void tl_run_save(tl_ctx *ctx, tl_run *run, tl_snapshot snapshot);
/* `state` is that of last.safetensors. Gives that file the name of its step too, and that of the best if it
 * is. Removes all steps but the latest `keep_last` and the last sound one. */
void tl_run_keep(tl_ctx *ctx, tl_run *run, const tl_run_state *state, int keep_last);
/* `step` is the last that was trained. Returns what tl_sender_finish does, or NULL if nothing was sent. It
 * works after an error too, and keeps that error. */
json_t *tl_run_end(tl_ctx *ctx, tl_run *run, tl_run_status status, int64_t step);

const char *tl_run_path(tl_ctx *ctx, const tl_run *run, const char *name);
/* The path of last.safetensors. */
const char *tl_run_checkpoint(tl_ctx *ctx, const tl_run *run);
/* The validation of best.safetensors. It is the state's best, unless better weights have been set aside. */
tl_best tl_run_best(const tl_run *run, const tl_run_state *state);

/* The rest is for run.c and abandon.c, on rank 0. */

/* The paths of the steps' checkpoints, the latest first. */
tl_paths tl_run_step_files(tl_ctx *ctx, const tl_run *run);
/* Gives a file a second name, in place of any file of that name. */
void tl_run_link(tl_ctx *ctx, const char *path, const char *second_path);
void tl_run_write_record(tl_ctx *ctx, const tl_run *run);
/* Writes into run.json the step of last.safetensors, which has this state, and the file that the folder
 * stands for. */
void tl_run_note_last(tl_ctx *ctx, tl_run *run, const tl_run_state *state);
