/* memory.h: the fastest plan that fits a job into its memory. */
#pragma once
#include "plan/estimate.h"
#include "plan/host.h"

typedef struct {
    int64_t limit;                        /* bytes; INT64_MAX for a GPU that is not there */
    const char *origin;                   /* of the limit, in words */
    bool fits;                            /* on the device and, beside a GPU, on the host */
    tl_estimate chosen, fastest, leanest; /* the leanest is chosen if none fits */
    tl_host_plan host;                    /* beside a GPU, for the chosen plan; else zeroed */
} tl_memory_plan;

/* Divides the job into its groups of members and its shards, by default the fewest that fit. For training,
 * with the optimiser; else for a forecast of so many steps. On the CPU, it counts what is resident. All ranks
 * get one plan, and the largest total. */
tl_memory_plan tl_memory_plan_new(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser,
                                  int forecast_steps);
/* What the plan keeps and what it computes again, in words. */
const char *tl_plan_text(tl_ctx *ctx, const tl_job *job, const tl_plan *plan);
/* Allocates the weights, any optimiser's state and the memory of the estimate's plan. */
void tl_job_allocate(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, const tl_estimate *estimate);
/* Plans the job and notes the plan, or refuses the job if no plan fits. */
tl_memory_plan tl_job_plan(tl_ctx *ctx, tl_job *job, const tl_optimiser *optimiser, int forecast_steps);
/* Plans the job and allocates its memory, or refuses it if no plan fits. Returns the planned peak in bytes.
 */
int64_t tl_job_place(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, int forecast_steps);
