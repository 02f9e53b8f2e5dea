/* boundary.h: the values that a limited-area forecast is given outside its output mask, at each lead. They
 * come from the job's analyses, from another model's forecast, or from the caller. */
#pragma once
#include "job/job.h"
#include "rollout/states.h"

typedef struct tl_boundary tl_boundary;

/* Another model's forecasts, as driving.h makes them. */
typedef struct tl_driving tl_driving;
struct tl_driving {
    /* The forecast for one start, which the current scope owns. NULL after an error. */
    const tl_dataset *(*open)(tl_ctx *ctx, const tl_driving *driving, int64_t start);
    bool only_forward; /* its dates can only be read in their order */
};

/* `driving` is NULL for a boundary of the job's own datasets. With `needs_members`, a driving forecast must
 * be an ensemble. Returns NULL after an error, and for a job without an output mask. */
tl_boundary *tl_boundary_new(tl_ctx *ctx, const tl_job *job, const tl_driving *driving, bool needs_members);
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
