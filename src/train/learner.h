/* learner.h: a run in progress, and what differs between the kinds of model that the one loop trains. */
#pragma once
#include "train/optimiser.h"
#include "train/run.h"
#include "train/schedule.h"

typedef struct tl_learner tl_learner;

typedef struct {
    const tl_learner *learner;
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
    double started;                                    /* by tl_clock, when the process did */
} tl_training;

/* In the order in which a run calls them. All ranks do. */
struct tl_learner {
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

    /* Before each step, outside its scope. What it opens lasts until `rest`. May be NULL, like that. */
    void (*ready)(tl_ctx *ctx, tl_training *t);
    /* Adds the gradients of the domain's next batch, summed over the ranks. Returns this rank's share of the
     * loss, on the device. */
    tl_tensor (*learn)(tl_ctx *ctx, tl_training *t, size_t domain);
    /* Of this rank's last sample. */
    int64_t (*latest_time)(const tl_training *t, size_t domain);
    void (*rest)(tl_ctx *ctx, tl_training *t);

    /* Returns "step", "loss" and more, and logs them. NULL if `interrupted` became true on the way. */
    json_t *(*validate)(tl_ctx *ctx, tl_training *t, bool (*interrupted)(void));
    /* The squared size of an output on this rank: finite weights can be large enough to overflow. */
    double (*probe)(tl_ctx *ctx, tl_training *t);
};

/* Deterministic models and ensembles on graphs. */
extern const tl_learner tl_forecast_learner;

/* A resumed run keeps to the samples that it began with, even if its datasets have grown. */
bool tl_may_sample(const tl_training *t, size_t domain, int64_t time);
/* Records the domain's samples, whose times are in order, or checks them against the record. */
void tl_record_samples(tl_ctx *ctx, tl_training *t, size_t domain, const int64_t *times, size_t count);
