/* models.h: the checkpoints of a verification, each on its own graph, and the points and dates that they
 * share. */
#pragma once
#include "job/job.h"
#include "verify/accumulator.h"
#include "verify/forecast/climatology.h"

typedef struct {
    tl_job *jobs[TL_MOST_CHECKPOINTS];
    tl_analysis *analysis; /* on the points of the checkpoint with the finest region */
    tl_climatology *climatology;
    json_t *damaged_dates; /* among the checkpoints' inputs, as tl_integrity_list_damage lists them */
} tl_verified_models;

/* Opens the checkpoints and their data. It also sets all that the accumulator needs before it begins, but for
 * its scoring. */
tl_verified_models tl_verified_models_open(tl_ctx *ctx, const tl_verify_request *request,
                                           tl_accumulator *accumulator);
