/* memory_limit.h: the memory that a job may take, and the refusal of one that is far beyond it. */
#pragma once
#include "job/job.h"

typedef struct {
    int64_t bytes;      /* of one rank; INT64_MAX for a GPU that is not there */
    const char *origin; /* in words */
} tl_memory_limit;

/* All ranks call this, and get the same. */
tl_memory_limit tl_memory_limit_of(tl_ctx *ctx, const tl_job *job);
/* Refuses a job that no graph on these points of one of its domains would let fit. That spares it the time
 * and the memory of building one. A job that passes may still be refused by its plan. */
void tl_memory_limit_check_points(tl_ctx *ctx, const tl_job *job, const tl_cutout *grid);
