/* balance.h: keeps a variable from taking over the loss, because it varies more in a region than in the data
 * that its normaliser was made for, or because the base forecasts it badly. Its errors in that region are
 * divided by a scale, or its weight is lowered. The recipe keeps both. */
#pragma once
#include "job/job.h"

/* Settles loss.balance and the domains' error_scales in the recipe, and gives the scales to the domains'
 * losses. Those that are lacking are measured on `samples`, which has each domain's training samples. All
 * ranks call this before the job is placed. */
void tl_balance_loss(tl_ctx *ctx, tl_job *job, const tl_samples *samples);
/* Returns [output]: the scales that the recipe has for the domain. NULL if all are 1. */
const double *tl_balance_scales(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                                const tl_variables *variables);

/* Whether the balance is still to be corrected by the first errors of the model in this domain. */
bool tl_balance_awaits_errors(tl_ctx *ctx, const tl_job *job, size_t domain);
/* These two do that, for a job that is placed. */

/* Raises the domain's scales. ratios: [output], the RMSE in the region over that outside it, or NaN. */
void tl_balance_raise_scales(tl_ctx *ctx, const tl_job *job, size_t domain, const double *ratios);
/* Lowers loss.weights for all domains. errors: [output], the normalised RMSE outside a region, or NaN. */
void tl_balance_lower_weights(tl_ctx *ctx, const tl_job *job, const double *errors);
