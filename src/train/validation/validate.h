/* validate.h: a forecast model's scores for each variable and lead time, inside and outside the region. */
#pragma once
#include "train/error_sums.h"
#include "train/intake.h"

typedef struct tl_validator tl_validator;

/* For a job that is placed. `samples` has an entry for each domain, and is borrowed. NULL if none has dates
 * to validate on. */
tl_validator *tl_validator_new(tl_ctx *ctx, tl_job *job, const tl_validation_samples *samples);
/* Logs the result under the run's step, unless its loss is not finite. NULL after an error, and if t->stop
 * cut it short. */
const tl_validation *tl_validate(tl_ctx *ctx, const tl_validator *validator, const tl_training *t);
/* The curves may have fewer and longer forecasts than the recipe asks for; `chosen` has the keys that were
 * auto. The run's result is then replaced by one of every date, over the rollout that it trained with. It
 * does not repeat the forecasts that are `known` of each domain. False after an error, and if t->stop cut it
 * short. */
bool tl_validate_closing(tl_ctx *ctx, const tl_validator *validator, tl_training *t, const json_t *chosen,
                         const tl_known_sums *known);
