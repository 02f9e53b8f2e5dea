/* inference.h: forecasts of a job, one start after another. Memory does not grow with steps, members or
 * starts.
 */
#pragma once
#include "forecast/outputs.h"
#include "job/job.h"
#include "loader/future_forcings.h"
#include "loader/perturb.h"

enum { TL_MOST_MEMBERS = 1000 };

typedef struct {
    tl_job *job;
    int steps;
    bool hold_forcings;        /* beyond the data, even those that change */
    int members;               /* 0 counts as 1 */
    const char *perturbations; /* a dataset, "none", or NULL for the data's own */
                               /* On rank 0. Each member's leads come in turn. */
    void (*visit)(tl_ctx *ctx, const tl_outputs *outputs, void *payload);
    void *payload;
    /* Of the runner's own making. */
    const tl_future_forcings *ahead;
    tl_perturber *perturber;
} tl_inference;

/* Checks that each start has its inputs and forcings. Then places the job and loads its weights. */
void tl_inference_begin(tl_ctx *ctx, tl_inference *inference, const int64_t *starts, size_t count);
/* All ranks call this. */
void tl_inference_forecast(tl_ctx *ctx, const tl_inference *inference, int64_t start);
