/* writer.h: a forecast as CF netCDF, Zarr or GRIB2, written one lead and member at a time. */
#pragma once
#include "base/draft.h"
#include "forecast/outputs.h"
#include "forecast/quantity.h"
#include "forecast/selection.h"
#include "forecast/writers/format.h"
#include "forecast/writers/grib_style.h"
#include "stations/sites.h"

typedef struct {
    const char *path;
    const tl_source *source;
    tl_forecast_format format;
    tl_grib_style grib;
    const tl_selection *selection;
    const tl_variables *variables; /* the selection's */
    const json_t *provenance;      /* texts and numbers that say which model it comes from */
    int64_t start;                 /* the time of the latest input */
    int steps;
    bool region_only;
    const tl_sites *sites; /* if not NULL, a netCDF file has these stations in place of the points */
    int members;           /* 0 for a single forecast */
    /* With several members, a netCDF file also has the mean, spread, quantiles and probabilities of these. */
    tl_quantities quantities;
    tl_named quantiles;
    bool has_probabilities; /* a GRIB file has those probabilities too */
} tl_forecast_form;

typedef struct {
    int lead, member;
    const float *fields; /* [output of the form, point], as tl_selection_fields gives them */
} tl_forecast_lead;

/* The file gets its name only when it is published. `write` may run on another thread, with its own context.
 */
typedef struct tl_forecast_file tl_forecast_file;
struct tl_forecast_file {
    const tl_draft *draft;
    void (*write)(tl_ctx *ctx, tl_forecast_file *file, tl_forecast_lead lead);
    void (*publish)(tl_ctx *ctx, tl_forecast_file *file);
};

/* The grids and the parameters of a form's GRIB messages, which serve all its starts. A stretched model's
 * variable has a message on the region's grid, and one on the globe's with a hole in it. */
typedef struct tl_forecast_messages tl_forecast_messages;

/* These give NULL after an error. The first also writes Zarr, by way of a temporary netCDF file. */
tl_forecast_file *tl_forecast_netcdf(tl_ctx *ctx, tl_forecast_form form);
const tl_forecast_messages *tl_forecast_messages_new(tl_ctx *ctx, tl_forecast_form form);
tl_forecast_file *tl_forecast_grib(tl_ctx *ctx, tl_forecast_form form, const tl_forecast_messages *messages);
