/* fields.h: runs a checkpoint from every start, and hands over its forecasts as the quantities that are
 * scored, at the points of the analysis and with all members together. */
#pragma once
#include "base/file.h"
#include "job/job.h"
#include "verify/accumulator.h"
#include "verify/forecast/analysis.h"

typedef struct {
    /* It is called before the quantities of each lead. */
    void (*begin_lead)(tl_ctx *ctx, size_t start, int lead, void *payload);
    /* values: [member, point]. What it allocates is released when it returns. */
    void (*take)(tl_ctx *ctx, tl_case_id id, const float *values, void *payload);
    void *payload;
} tl_field_sink;

typedef struct {
    tl_accumulator *accumulator; /* it gives the starts, the leads and the system's members */
    int system;
    tl_job *job;
    const char *perturbations; /* the option as typed, or NULL */
    const char *boundary;      /* the option as typed, or NULL */
    const tl_analysis *analysis;
    const tl_draft *beside; /* an ensemble's members are put aside next to this file; NULL but on rank 0 */
    tl_field_sink sink;
} tl_field_run;

/* All ranks call this, and only rank 0's sink is called. It notes in the system whether it is interpolated.
 */
void tl_fields_forecast(tl_ctx *ctx, const tl_field_run *run);
