/* leakage.h: whether a forecast model's run validates on dates that its weights are trained on. */
#pragma once
#include "runs/leakage.h"

/* tl_leakage_of_run, given the samples that each domain trains on. */
tl_run_dates tl_leakage_of_forecasts(tl_ctx *ctx, const tl_job *job, const char *run_id,
                                     const tl_samples *samples);
