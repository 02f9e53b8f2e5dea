/* forecast.h: forecasts from a checkpoint into files, one for each start. */
#pragma once
#include "forecast/init_times.h"
#include "forecast/writers/grib_style.h"
#include "formats/overwrite.h"
#include "job/job.h"
#include "stations/options.h"

typedef struct {
    tl_init_time_options starts;
    int steps;
    /* "{date}" in it becomes the start. With several starts and no "{date}", that precedes the extension,
     * which chooses the format. */
    const char *output;
    bool region_only, hold_forcings;
    int members;                                                    /* 0 for a single forecast */
    const char *variables, *perturbations, *quantiles, *thresholds; /* as typed, or NULL */
    const char *boundary; /* of a limited area, as tl_driving_new takes it; NULL for analyses */
    tl_grib_options grib;
    const char
        *places; /* a file of stations, at which the forecast is written in place of the grid; or NULL */
    tl_station_options stations;
    tl_overwrite *overwrite;
} tl_forecast_request;

/* All ranks call this. Returns the summary that docs/forecast.md describes. */
json_t *tl_forecast(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request);
