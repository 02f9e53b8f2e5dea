/* forecast.h: a forecast from a checkpoint into a file. */
#pragma once
#include "train/job.h"

typedef struct {
    int64_t time; /* of the latest input */
    int steps;
    const char *output;

    bool region_only;
} tl_forecast_request;

/* Memory does not grow with the number of steps. Returns a summary. */
json_t *tl_forecast(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request);
