/* memory_limit.h: the memory that a job may take, and the refusal of one that is far beyond it. */
#pragma once
#include "job/layout.h"
#include "kernels/device.h"

typedef struct {
    int64_t bytes;      /* of one rank; INT64_MAX for a GPU that is not there */
    const char *origin; /* in words */
} tl_memory_limit;

/* All ranks call this, and get the same. */
tl_memory_limit tl_memory_limit_of(tl_ctx *ctx, const tl_recipe *recipe, tl_placement on, bool only_planned);

/* What is known of a job before it has graphs. */
typedef struct {
    const tl_recipe *recipe;
    const json_t *settings;
    const tl_checkpoint *base; /* may be NULL */
    tl_placement on;
    int ranks;
} tl_job_outline;

/* Refuses a job that no graph on a domain's points would let fit. That spares it the time and the memory of
 * building one. A job that passes may still be refused by its plan. */
tl_before_building tl_memory_limit_guard(const tl_job_outline *job);
