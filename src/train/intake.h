/* intake.h: the samples of a forecast model's run, and what the run finds out about its data as it reads
 * them. All ranks make these calls. */
#pragma once
#include "loader/loader.h"
#include "train/task.h"

/* The samples of a domain's split.train. They are screened only as they are drawn. A resumed run refuses
 * other data here. */
tl_samples tl_intake_training_samples(tl_ctx *ctx, tl_training *t, size_t domain);

/* The longer of the two lists holds the other, and both start with the same sample. */
typedef struct {
    tl_samples validated; /* each validation scores these */
    tl_samples compared;  /* the last weights are compared with the base on these; there may be none */
} tl_validation_samples;

/* Sound samples of its split.validate, or none if that is not set. Call it after the former. */
tl_validation_samples tl_intake_validation_samples(tl_ctx *ctx, const tl_job *job, size_t domain);
/* For a domain that has those: the sound forecasts of so many steps within the same dates. At most `most` are
 * taken, unless that is 0. */
tl_samples tl_intake_closing_samples(tl_ctx *ctx, const tl_job *job, size_t index, int steps, size_t most);

/* What all ranks have found while they read the states of a few samples. */
typedef struct {
    tl_reading *items; /* [rank, state] */
    size_t count, per_rank;
    int screeners; /* this many consecutive ranks read the same samples */
} tl_batch_readings;

/* This rank's place among so many consecutive ranks that read the same samples. */
tl_screener tl_intake_screener(const tl_job *job, int screeners);
/* Has the loader record the readings of its next samples. No rank takes more than `samples` of them. */
tl_batch_readings tl_intake_watch(tl_ctx *ctx, const tl_job *job, tl_loader *loader, int64_t samples);
/* Ends the recording. Fails if a sample is damaged, or if the data has changed. */
void tl_intake_require_sound(tl_ctx *ctx, const tl_source *source, tl_loader *loader,
                             tl_batch_readings readings);
/* Ends the recording, and enters the readings in the domain's ledger. If the batch has met new damage, this
 * starts the loader again at the batch's first draw, and returns false. Fails if the data has changed, or too
 * much of it is damaged. */
bool tl_intake_accept_batch(tl_ctx *ctx, tl_training *t, size_t domain, tl_loader *loader,
                            tl_batch_readings readings);

/* Brings the state's list of damaged dates up to date. No rank waits for another. */
void tl_intake_list_damage(tl_ctx *ctx, tl_training *t);
