/* writer.h: a forecast as CF netCDF or GRIB2, written one lead and member at a time. */
#pragma once
#include "forecast/outputs.h"
#include "forecast/quantity.h"

typedef struct {
    const char *path;
    const tl_source *source;
    const tl_variables *variables; /* the source's, from metadata.h */
    const json_t *provenance;      /* texts and numbers that say which model it comes from */
    int64_t start;                 /* the time of the latest input */
    int steps;
    bool region_only;
    int members; /* 0 for a single forecast */
    /* With several members, a netCDF file also has the mean, spread, quantiles and probabilities of these. */
    tl_quantities quantities;
    tl_named quantiles;
} tl_forecast_form;

/* The file gets its name only when it is published. */
typedef struct tl_forecast_file tl_forecast_file;
struct tl_forecast_file {
    void (*write)(tl_ctx *ctx, tl_forecast_file *file, const tl_outputs *outputs);
    void (*publish)(tl_ctx *ctx, tl_forecast_file *file);
};

/* Both give NULL after an error. */
tl_forecast_file *tl_forecast_netcdf(tl_ctx *ctx, tl_forecast_form form);
/* A stretched model's variable has a message on the region's grid, and one on the globe's with a hole in it.
 */
tl_forecast_file *tl_forecast_grib(tl_ctx *ctx, tl_forecast_form form);
