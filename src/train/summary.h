/* summary.h: how a run has ended. docs/commands.md lists the fields of its JSON. */
#pragma once
#include "train/task.h"

/* It borrows nothing from the run, so it outlives the run's scope. */
typedef struct {
    const char *run_id; /* NULL if no run has been saved */
    const char *folder, *checkpoint;
    int64_t step;
    bool finished;
    bool failed, diverged; /* the summary of a run that failed has nothing of what follows */

    const char *weights; /* the file that the folder stands for */
    double loss;         /* of the latest batch; NaN before the first */
    tl_validation validation;
    json_t *comparison; /* NULL unless the run has finished, and has a base */
    tl_best best;
    const char *best_checkpoint;
    bool stopped_early;
    int gradient_spikes;
    struct {
        size_t copied, remapped, fresh, dropped;
    } tensors;
    tl_leakage leakage;
    json_t *validation_overlaps, *damaged_dates, *parent; /* as in tl_run_state */
    const char *mlflow_run_id, *mlflow_url;               /* NULL if nothing was sent */

    /* What this process took; `ranks` is 0 if the run had finished already. */
    struct {
        int ranks, shards, member_groups;
        int64_t peak_bytes, planned_bytes, halo_bytes, gradient_bytes;
    } used;

    tl_ctx memory; /* owns all of the above */
} tl_summary;

tl_summary *tl_summary_new(tl_ctx *ctx);
/* Makes it that of no run. */
void tl_summary_clear(tl_summary *summary);
/* Sets all but `used`. `sent` is from tl_run_end, or NULL. */
void tl_summary_of_run(tl_summary *summary, const tl_run *run, const tl_run_state *state, const json_t *sent);
void tl_summary_of_failure(tl_summary *summary, const tl_run *run, bool diverged);

/* NULL if no run has been saved. */
json_t *tl_summary_json(tl_ctx *ctx, const tl_summary *summary);
/* Prints that JSON for people. */
void tl_summary_print(FILE *out, const json_t *summary);
