/* task.h: a run trains one part of a nowcaster, and carries the others along. */
#pragma once
#include "nowcast/training/batches.h"

extern const tl_task tl_nowcast_task;

/* Sets the run's part and its model, which has no values yet, and returns the job; or NULL after an error.
 * With `planned_ranks` above 0, the job is only planned, for so many ranks. */
tl_job *tl_nowcast_task_declare(tl_ctx *ctx, tl_nowcast_run *run, tl_purpose purpose,
                                const tl_checkpoint *base, const json_t *settings, int planned_ranks);
