/* inference.h: forecasts of a job, one start after another. Memory does not grow with steps, members or
 * starts. */
#pragma once
#include "forecast/boundary.h"
#include "forecast/outputs.h"
#include "job/job.h"
#include "loader/future_forcings.h"
#include "loader/perturb.h"

enum { TL_MOST_MEMBERS = 1000 };

typedef struct {
    tl_job *job;
    int steps;
    bool hold_forcings;        /* beyond the data, keep even those that change */
    int members;               /* 0 counts as 1 */
    const char *perturbations; /* a dataset, "none", or NULL for the members of the job's own data */
    const tl_driving *driving; /* a limited area's boundary; NULL for analyses */
    /* Is called on rank 0 for each lead of each member. A member's leads come in order. */
    void (*visit)(tl_ctx *ctx, const tl_outputs *outputs, void *payload);
    void *payload;
    bool members_have_own_inputs; /* which the caller provides, in place of perturbations */

    /* tl_inference_begin sets these. */
    const tl_future_forcings *ahead;
    tl_perturber *perturber; /* NULL unless the inputs are perturbed */
    tl_boundary *boundary;   /* NULL unless the job is of a limited area */
} tl_inference;

/* Checks that each start has its inputs and forcings. Then places the job and loads its weights. */
void tl_inference_begin(tl_ctx *ctx, tl_inference *inference, const int64_t *starts, size_t count);
/* Fails unless the data and the perturbations have all inputs of a forecast from `start`. */
void tl_inference_require_inputs(tl_ctx *ctx, const tl_inference *inference, int64_t start);
/* Runs all members and steps from one start. All ranks call this. */
void tl_inference_forecast(tl_ctx *ctx, const tl_inference *inference, int64_t start);

/* A copy of the job's model that keeps its inputs at the holes, which are [point, output]. As in
 * anemoi-inference, what an imputer has filled in is thus filled in again before each step. The copy also
 * runs the post-processors, which may add to the holes. */
tl_model tl_inference_model(tl_ctx *ctx, const tl_job *job, bool *holes);
