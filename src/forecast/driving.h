/* driving.h: the forecast that drives a limited area, as a dataset. It is read from files, or made by a
 * checkpoint that runs alongside. */
#pragma once
#include "job/job.h"

typedef struct tl_driving tl_driving;

/* `origin` is as in tl_boundary_request. A checkpoint is loaded now. NULL after an error. */
tl_driving *tl_driving_new(tl_ctx *ctx, const tl_job *driven, const char *origin, bool hold_forcings);
/* Whether it is a checkpoint, whose dates can only be read in their order. */
bool tl_driving_runs(const tl_driving *driving);
/* The forecast for one start, which the current scope owns. Of several forecasts in the files, it is the
 * latest that does not start later. NULL after an error. */
const tl_dataset *tl_driving_open(tl_ctx *ctx, const tl_driving *driving, int64_t start);
