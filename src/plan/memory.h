/* memory.h: the memory and the work of a job under a plan, and the fastest plan that fits. */
#pragma once
#include "optim/optimiser.h"
#include "plan/host.h"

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
    int64_t bytes[TL_COMPONENTS], total; /* at the peak */
    double operations;                   /* of one sample on this rank, as a mean over the domains */
    double cost;                         /* operations, with a little more for reading twice and copying */
    double halo_bytes;                   /* that it sends, likewise */
    int64_t offloaded;                   /* bytes of states on the host of a GPU */
    tl_bill sample;                      /* its launches on a GPU, likewise */
} tl_estimate;

typedef struct {
    int64_t limit;                        /* INT64_MAX for a GPU that is not there */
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
/* In words. */
const char *tl_plan_text(tl_ctx *ctx, const tl_job *job, const tl_plan *plan);
/* Allocates the weights, any optimiser's state and the memory of the estimate's plan. */
void tl_job_allocate(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, const tl_estimate *estimate);
/* The same for the budget's choice, or refuses the job. Returns the planned peak. */
int64_t tl_job_place(tl_ctx *ctx, tl_job *job, tl_optimiser *optimiser, int forecast_steps);
