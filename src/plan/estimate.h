/* estimate.h: the memory and the work of a divided job under one plan, found by a trial run. */
#pragma once
#include "job/job.h"
#include "optim/optimiser.h"

typedef enum {
    TL_PROGRAM,
    TL_GRAPHS,
    TL_WEIGHTS,
    TL_GRADIENTS,
    TL_OPTIMISER,
    TL_READING,
    TL_STATES,
    TL_ACTIVATIONS,
    TL_SCRATCH_SPACE,
    TL_COMPONENTS
} tl_component;
extern const char *const tl_component_names[TL_COMPONENTS];

typedef struct {
    tl_plan plan;
    tl_workspace trial;
    int64_t bytes[TL_COMPONENTS], total; /* at the peak; the total is that of the rank that needs most */
    int64_t offloaded;                   /* bytes of states that wait on the host of a GPU */
    /* These three are of one sample on this rank, as a mean over the domains. */
    double operations;
    double halo_bytes; /* that it sends */
    tl_bill sample;    /* its launches on a GPU */
    double cost; /* by which plans are compared: operations, and a little for reading twice and copying */
} tl_estimate;

/* What all plans of a job have in common. */
typedef struct {
    const tl_job *job;
    int trained_steps, scored_steps, forecast_steps; /* the lengths of its rollouts; any may be 0 */
    tl_estimate fixed;                               /* what no plan changes */
    int64_t start_up_bytes;                          /* the peak before the first step */
} tl_estimator;

/* For training, with the optimiser; else for a forecast of so many steps. On the CPU, it counts what is
 * resident. */
tl_estimator tl_estimator_new(tl_ctx *ctx, const tl_job *job, const tl_optimiser *optimiser,
                              int forecast_steps);
/* All ranks call this, with the same plan. */
tl_estimate tl_estimate_plan(const tl_estimator *estimator, tl_plan plan);
/* What loading or saving the job's weights takes of the host's memory. */
int64_t tl_estimate_transfer_bytes(const tl_job *job);
