/* boundary.h: the values that a limited-area forecast is given outside its output mask, at each lead. They
 * come from the job's analyses, from another model's forecast, or from the caller. */
#pragma once
#include "job/job.h"
#include "rollout/states.h"

typedef struct tl_boundary tl_boundary;

typedef struct {
    /* Forecast files, in which "{date}" stands for the start, or a checkpoint that runs alongside. NULL for
     * the job's own datasets. */
    const char *origin;
    bool hold_forcings; /* for such a checkpoint */
} tl_boundary_request;

/* NULL after an error, and for a job without an output mask. */
tl_boundary *tl_boundary_new(tl_ctx *ctx, const tl_job *job, tl_boundary_request request);
/* The origin as files and reports state it. */
const char *tl_boundary_origin_name(const char *origin);
/* Fails if the boundary is of analyses, and those lack a lead up to the last. Other origins are checked as
 * they are opened. */
void tl_boundary_require(tl_ctx *ctx, const tl_boundary *boundary, int64_t start, int last_lead);

/* The boundary of the forecast from one start, which the current scope owns. Leads up to `last_lead` are
 * checked now, and may be read in any order. Later ones must be read in order. NULL for NULL. */
tl_boundary_provider *tl_boundary_open(tl_ctx *ctx, tl_boundary *boundary, int64_t start, int last_lead);
/* Gives it the caller's fields for one lead, in place of any other origin. fields: [member, prognostic,
 * point], physical, with one member or all. After an error, nothing has changed. */
void tl_boundary_give(tl_ctx *ctx, tl_boundary_provider *provider, int lead, const float *fields,
                      int members);
