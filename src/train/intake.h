/* intake.h: the samples of a run on graphs, and what it finds out about its data as it reads them. All ranks
 * make these calls. */
#pragma once
#include "data/loader.h"
#include "train/learner.h"

/* Those of a domain's split.train. They are screened as they are drawn. A resumed run refuses other data
 * here. */
tl_samples tl_training_samples(tl_ctx *ctx, tl_training *t, size_t domain);
/* The sound ones of its split.validate; none if that is not set. Call it after the former. */
tl_samples tl_validation_samples(tl_ctx *ctx, const tl_job *job, size_t domain);

/* The readings of one batch, of all ranks. */
typedef struct {
    tl_reading *items;
    size_t count;
} tl_batch_readings;

/* Has the loader record those of its next batch. */
tl_batch_readings tl_watch_batch(tl_ctx *ctx, const tl_job *job, tl_loader *loader);
/* Enters them in the domain's ledger. If the batch has met new damage, this starts the loader again at the
 * batch's first draw, and returns false. Fails if the data has changed, or too much of it is damaged. */
bool tl_accept_batch(tl_ctx *ctx, tl_training *t, size_t domain, tl_loader *loader,
                     tl_batch_readings readings);

/* Puts the ledgers and the damaged dates into the description of the next checkpoint. No rank waits for
 * another. */
void tl_describe_data(tl_ctx *ctx, tl_training *t);
