/* task.h: a run in progress, and what differs between the kinds of model that the one loop trains. */
#pragma once
#include "optim/optimiser.h"
#include "optim/schedule.h"
#include "runs/run.h"
#include "train/options.h"
#include "train/stop.h"

/* A message about a batch names at most this many of its samples. */
enum { TL_NAMED_SAMPLES = 16 };

typedef struct tl_task tl_task;

typedef struct {
    const tl_task *task;
    void *task_state; /* what only the task knows */
    tl_train_options options;
    tl_stop *stop;

    tl_job *job;
    tl_run *run;
    tl_run_state *state;
    tl_optimiser *optimiser;
    tl_turns turns;
    bool validates;
    int64_t planned_bytes;

    /* These are of the latest step. */
    int64_t halo_bytes, gradient_bytes;    /* that were exchanged with other ranks */
    double data_wait;                      /* seconds, on the rank that waited longest */
    int64_t batch_times[TL_NAMED_SAMPLES]; /* of the samples; INT64_MIN for another rank's */
    bool torn;                             /* an error came while the weights were being changed */
} tl_training;

/* One kind of model. All ranks call the functions. */
struct tl_task {
    /* By these, train/stages.h chooses among the tasks. */

    /* Whether the checkpoint, or the run's folder, is of this kind. It raises no error. */
    bool (*owns_base)(tl_ctx *ctx, const char *path);
    /* Whether settings without a base describe this kind. NULL for the task that takes what none claims. */
    bool (*owns_settings)(const json_t *settings);
    /* A key of `model_params` that no other kind has, by which a run's record is known. */
    const char *telling_param;

    /* These describe the kind. */

    /* A new reference to the params by which MLflow shows the model. */
    json_t *(*model_params)(const tl_job *job);
    /* What the run trains, in a few words for the log, such as "rollout 4". */
    const char *(*objective)(tl_ctx *ctx, const tl_recipe *recipe);
    /* Whether the loss gains or loses terms after so many updates, so that earlier gradients are no guide. */
    bool (*loss_changes_at)(const tl_recipe *recipe, int64_t done);
    /* Whether samples are read while the device computes, and `add_gradients` sets t->data_wait. */
    bool reads_ahead;

    /* A run starts with these, in this order. */

    /* Takes a first look at a stage's dataset, so that a late stage does not fail days from now. */
    void (*try_dataset)(tl_ctx *ctx, const char *path);
    tl_checkpoint *(*open_base)(tl_ctx *ctx, const char *path, const json_t *settings);
    /* Sets t->job, whose network is declared, and t->task_state. For a resumed run, the base's description
     * has what `store` wrote. */
    void (*begin)(tl_ctx *ctx, tl_training *t, tl_purpose purpose, const tl_checkpoint *base,
                  const json_t *settings);
    /* Chooses the samples, and places the network and the optimiser. It writes no file. */
    void (*prepare)(tl_ctx *ctx, tl_training *t);
    /* Gives the weights their values, and any `moments` those of the base. Returns the transfer report. */
    json_t *(*load)(tl_ctx *ctx, tl_training *t, const tl_tensor *moments);

    /* Settles what in a new run's recipe follows from its first weights. May be NULL. */
    void (*calibrate)(tl_ctx *ctx, tl_training *t);
    /* Adds the task's own files to the folder that a new run has just made. May be NULL. */
    void (*add_files)(tl_ctx *ctx, tl_training *t);

    /* The loop calls these. */

    /* Comes before each step, outside the step's scope. What it opens lasts until `pause`. May be NULL. */
    void (*before_step)(tl_ctx *ctx, tl_training *t);
    /* Adds the gradients of the domain's next batch, summed over the ranks. Returns this rank's share of the
     * loss, on the device. The step may still be dropped, so this changes nothing that a checkpoint stores.
     */
    tl_tensor (*add_gradients)(tl_ctx *ctx, tl_training *t, size_t domain);
    /* Comes before anything is probed, validated or saved, and brings the task's state up to date. It waits
     * for no other rank. */
    void (*pause)(tl_ctx *ctx, tl_training *t);
    /* The losses of a few training samples, which are the same at every step and for any number of ranks. */
    tl_probe_losses (*probe)(tl_ctx *ctx, tl_training *t);
    /* Logs the result too, unless its loss is not finite. NULL if t->stop cut it short. */
    const tl_validation *(*validate)(tl_ctx *ctx, tl_training *t);
    /* Follows the last validation of a run that has trained to its end. False if t->stop cut it short. May be
     * NULL. */
    bool (*conclude)(tl_ctx *ctx, tl_training *t);
    /* Sets the task's own fields of a checkpoint's description. It waits for no other rank. */
    void (*store)(tl_ctx *ctx, const tl_training *t, json_t *fields);
};

/* For `add_gradients`: records the time of the batch's sample with this index. */
static inline void tl_task_name_sample(tl_training *t, int64_t index, int64_t time)
{
    if (index < TL_NAMED_SAMPLES)
        t->batch_times[index] = time;
}

/* The times that the domain's samples may have. A resumed run keeps to those that it began with, even if its
 * datasets have grown. */
tl_period tl_task_sampled_period(const tl_training *t, size_t domain);
/* Records the domain's samples, whose times are in order, or checks them against the record. */
void tl_task_record_samples(tl_ctx *ctx, tl_training *t, size_t domain, const int64_t *times, size_t count);
/* Brings the turns of the domains to where they were at the run's step. */
void tl_task_replay_turns(tl_training *t);
/* What a checkpoint of the run would hold. It leaves out optimiser state that still has its initial values.
 */
tl_snapshot tl_task_snapshot(tl_ctx *ctx, const tl_training *t);
