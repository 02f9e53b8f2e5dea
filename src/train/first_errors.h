/* first_errors.h: weighs the loss by the errors that a model makes before it is trained.
 */
#pragma once
#include "job/job.h"

/* Both are for a job whose weights are loaded. `samples` has each domain's training samples. All ranks call
 * them. */

/* Corrects the balance of the loss, as job/balance.h describes it. */
void tl_first_errors_balance(tl_ctx *ctx, tl_job *job, const tl_samples *samples);
/* Sets an open train.lead_power of a chosen rollout, so that all leads add about as much to the loss. */
void tl_first_errors_weigh_leads(tl_ctx *ctx, tl_job *job, const tl_samples *samples);
