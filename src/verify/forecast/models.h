/* models.h: the checkpoints of a verification, each on its own graph, and the points and dates that they
 * share. */
#pragma once
#include "job/job.h"
#include "verify/accumulator.h"
#include "verify/forecast/verify.h"

/* Opens a job for each checkpoint, and fills the tally up to what tl_accumulator_begin adds. */
void tl_enter_checkpoints(tl_ctx *ctx, const tl_verification *request, tl_job **jobs,
                          tl_accumulator *accumulator);
/* The checkpoints, each with a name of its own, and then the baselines. */
tl_system *tl_name_systems(tl_ctx *ctx, const tl_verification *request);
