/* validate.h: scores of each variable and lead time, inside and outside the region, beside persistence. */
#pragma once
#include "job/job.h"
#include "runs/divergence.h"
#include "track/journal.h"
#include "train/stop.h"

typedef struct tl_validator tl_validator;

/* For a job that is placed. NULL if no domain has dates to validate on. */
tl_validator *tl_validator_new(tl_ctx *ctx, tl_job *job);
/* Returns "loss", "forecasts" and "scores", a list with "domain", "area", "variable", "lead_hours", "rmse"
 * and "persistence" in physical units; and logs them under `step`. The loss is the mean over domains. NULL if
 * `interrupted` became true on the way. A loss that is not finite is null, and then nothing is logged.
 */
json_t *tl_validate(tl_ctx *ctx, const tl_validator *validator, tl_journal *journal, int64_t step,
                    const tl_stop *stop);
/* A sound sample from each quarter of a domain's, with the rollout that training starts with. */
tl_samples tl_probed_samples(tl_ctx *ctx, const tl_job *job, size_t domain, tl_samples trained_on);
/* The squared errors of the model and of persistence on those, weighted as in the loss. samples: [domain]. */
tl_probe_losses tl_validate_probe(tl_ctx *ctx, tl_job *job, const tl_samples *samples);
/* The first and the last lead time, as a table. */
void tl_scores_print(FILE *out, const json_t *validation);
