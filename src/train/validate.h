/* validate.h: a forecast model's scores for each variable and lead time, inside and outside the region. */
#pragma once
#include "job/job.h"
#include "runs/validation.h"
#include "track/journal.h"
#include "train/stop.h"

typedef struct tl_validator tl_validator;

/* For a job that is placed. NULL if no domain has dates to validate on. */
tl_validator *tl_validator_new(tl_ctx *ctx, tl_job *job);
/* Logs the result under `step`, unless its loss is not finite. NULL after an error, and if `stop` cut it
 * short. */
const tl_validation *tl_validate(tl_ctx *ctx, const tl_validator *validator, tl_journal *journal,
                                 int64_t step, const tl_stop *stop);
