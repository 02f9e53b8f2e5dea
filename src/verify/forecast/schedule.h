/* schedule.h: the starts, the leads and the periods of sums that all models of a verification share. */
#pragma once
#include "verify/forecast/model.h"

typedef struct {
    /* The caller sets these. */
    const tl_verify_request *request;
    const tl_verified_model *models;
    int n_models;
    tl_quantities quantities;
    const tl_cutout *truth; /* the grid of the analyses, or NULL */
    tl_period period;       /* of the dates that may be scored */

    /* tl_schedule_choose sets these. The starts suit --every and the checkpoints, and files may lack them. */
    int64_t *starts, *leads; /* in seconds, rising */
    size_t n_starts;
    int n_leads;
    int64_t step;    /* the longest time of which all leads are multiples */
    uint8_t *lacked; /* [start]: bit m is set if model m lacks a lead, a member or a variable of it */
} tl_schedule;

void tl_schedule_choose(tl_ctx *ctx, tl_schedule *schedule);
/* The period over which all models that have this quantity can give it, which is the step if possible. It is
 * 0 if there is none. */
int64_t tl_schedule_period(tl_ctx *ctx, const tl_schedule *schedule, const tl_quantity *quantity);
