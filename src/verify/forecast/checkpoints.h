/* checkpoints.h: the checkpoints of a verification, each on its own graph and its own data. */
#pragma once
#include "job/job.h"
#include "verify/request.h"

/* jobs: [checkpoint of the request]. Returns whether all of them opened. */
bool tl_checkpoints_open(tl_ctx *ctx, const tl_verify_request *request, tl_job **jobs);
/* The job whose points and variables are scored: that with the most regional points, and of those the one
 * with the most outputs. It is NULL if there are none. */
const tl_job *tl_checkpoints_reference(tl_job *const *jobs, int count);
/* The recipe that says which analyses and dates are scored. `reference` may be NULL. */
tl_recipe *tl_checkpoints_recipe(tl_ctx *ctx, const tl_verify_request *request, const tl_job *reference);
