/* task.h: a run in progress, and what differs between the kinds of model that the one loop trains. */
#pragma once
#include "optim/optimiser.h"
#include "optim/schedule.h"
#include "optim/spikes.h"
#include "runs/ancestry.h"
#include "runs/divergence.h"
#include "runs/run.h"
#include "train/options.h"
#include "train/stop.h"

/* Messages name so many samples of a batch. */
enum { TL_NAMED_SAMPLES = 16 };

typedef struct tl_task tl_task;

typedef struct {
    const tl_task *task;
    void *own; /* the learner's */
    tl_job *job;
    tl_run *run;
    tl_optimiser *optimiser;
    bool validates;
    size_t samples[TL_MAX_DOMAINS]; /* how many each domain has */
    tl_turns turns;
    json_t *description; /* of the next checkpoint */
    int64_t step;        /* updates done; samples, rate and validations follow from it and the recipe */
    int64_t planned_bytes, halo_bytes, gradient_bytes; /* the last two of the latest step */
    double data_wait; /* seconds of the latest step, on the rank that waited longest*/
    tl_spikes spikes;
    int64_t batch_times[TL_NAMED_SAMPLES]; /* of the latest batch; INT64_MIN for another rank's sample */
    bool torn;                             /* an error came while the weights were being changed */
    tl_train_options options;
    tl_stop *stop;
} tl_training;

/* In the order in which a run calls them. All ranks do. */
struct tl_task {
    const char *telling_param; /* one of `model_params`, by which a run's record is known as this task's */
    bool reads_ahead;          /* whether `learn` measures data_wait */
    tl_span_reader *read_span;
    bool (*owns_base)(tl_ctx *ctx, const char *path);
    bool (*owns_settings)(const json_t *settings);
    json_t *(*model_params)(const tl_job *job);
    const char *(*objective)(tl_ctx *ctx, const tl_recipe *recipe);
    bool (*loss_changes_at)(const tl_recipe *recipe, int64_t done);

    /* A first look, so that a late stage does not fail days from now. */
    void (*try_dataset)(tl_ctx *ctx, const char *path);
    tl_checkpoint *(*open_base)(tl_ctx *ctx, const char *path, const json_t *settings);
    /* Sets t->job, whose network is declared, and t->own. */
    void (*begin)(tl_ctx *ctx, tl_training *t, tl_purpose purpose, const tl_checkpoint *base,
                  const json_t *settings);
    /* Chooses the samples, and places the network and the optimiser. Writes nothing. */
    void (*prepare)(tl_ctx *ctx, tl_training *t);
    /* Gives the weights their values, and any `moments` those of the base. Returns the account. */
    json_t *(*load)(tl_ctx *ctx, tl_training *t, const tl_tensor *moments);

    /* Before each step, outside its scope. What it opens lasts until `rest`. May be NULL. */
    void (*ready)(tl_ctx *ctx, tl_training *t);
    /* Adds the gradients of the domain's next batch, summed over the ranks. Returns this rank's share of the
     * loss, on the device. The step may still be dropped, so this leaves the description as it is. */
    tl_tensor (*learn)(tl_ctx *ctx, tl_training *t, size_t domain);
    /* Before anything is probed, validated or saved: brings the description up to date. Calls no other rank.
     */
    void (*rest)(tl_ctx *ctx, tl_training *t);

    /* Returns "step", "loss" and more, and logs them. A loss that is not finite is null, and is not logged.
     * NULL if `interrupted` became true on the way. */
    json_t *(*validate)(tl_ctx *ctx, tl_training *t);
    /* The losses of a few training samples, the same at every step, on all ranks and for any number of them.
     */
    tl_probe_losses (*probe)(tl_ctx *ctx, tl_training *t);
};

/* For `learn`: records the time of the batch's sample with this index. */
static inline void tl_name_sample(tl_training *t, int64_t index, int64_t time)
{
    if (index < TL_NAMED_SAMPLES)
        t->batch_times[index] = time;
}

/* A resumed run keeps to the samples that it began with, even if its datasets have grown. */
bool tl_may_sample(const tl_training *t, size_t domain, int64_t time);
/* Records the domain's samples, whose times are in order, or checks them against the record. */
void tl_record_samples(tl_ctx *ctx, tl_training *t, size_t domain, const int64_t *times, size_t count);
