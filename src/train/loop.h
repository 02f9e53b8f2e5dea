/* loop.h: the training loop. */
#pragma once
#include "train/optimiser.h"
#include "train/run.h"
#include "train/validate.h"

typedef struct {
    tl_job *job;
    tl_run *run;
    tl_optimiser *optimiser;
    const tl_validator *validator; /* may be NULL */
    tl_samples samples[TL_MAX_DOMAINS];
    json_t *description; /* of the next checkpoint */
    int64_t step;        /* updates done; samples, rate and validations follow from it and the recipe */
    int64_t planned_bytes, halo_bytes, gradient_bytes; /* the last two of the latest step */
    double started;                                    /* by tl_clock, when the process did */
} tl_training;

/* From now on, SIGTERM, SIGUSR1 and a first SIGINT make the loop save and stop. */
void tl_catch_stop_signals(void);
/* Without what still has its initial values. */
tl_training_state tl_state_to_save(const tl_training *training);
/* Whether a signal has come, or the time limit is near. */
bool tl_must_stop(void);
/* Whether train.patience has run out for the run of this description. */
bool tl_has_stalled(const tl_recipe *recipe, const json_t *description);
/* Trains until train.steps, the end of its patience, a signal or the time limit, and saves. True if the run
 * is finished. */
bool tl_train_loop(tl_ctx *ctx, tl_training *training);
