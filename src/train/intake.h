/* intake.h: the samples of a run on graphs, and what it finds out about its data as it reads them. All ranks
 * make these calls. */
#pragma once
#include "loader/loader.h"
#include "train/task.h"

/* Those of a domain's split.train. They are screened as they are drawn. A resumed run refuses other data
 * here. */
tl_samples tl_training_samples(tl_ctx *ctx, tl_training *t, size_t domain);
/* The sound ones of its split.validate; none if that is not set. Call it after the former. */
tl_samples tl_validation_samples(tl_ctx *ctx, const tl_job *job, size_t domain);

/* The readings of a few samples, of all ranks. */
typedef struct {
    tl_reading *items; /* [rank, state] */
    size_t count, of_a_rank;
    int screeners; /* so many consecutive ranks read the same samples */
} tl_batch_readings;

/* This rank, among so many consecutive ones that read the same samples. */
tl_screener tl_screener_of(const tl_job *job, int screeners);
/* Has the loader record those of its next samples, of which no rank has more than so many. */
tl_batch_readings tl_watch_samples(tl_ctx *ctx, const tl_job *job, tl_loader *loader, int64_t samples);
/* Fails if any of them is damaged, or the data has changed. */
void tl_require_sound_samples(tl_ctx *ctx, const tl_source *source, tl_loader *loader,
                              tl_batch_readings readings);
/* Or enters them in the domain's ledger. If the batch has met new damage, this starts the loader again at the
 * batch's first draw, and returns false. Fails if the data has changed, or too much of it is damaged. */
bool tl_accept_batch(tl_ctx *ctx, tl_training *t, size_t domain, tl_loader *loader,
                     tl_batch_readings readings);

/* Puts the ledgers and the damaged dates into the description of the next checkpoint. No rank waits for
 * another. */
void tl_describe_data(tl_ctx *ctx, tl_training *t);
