/* format.h: the format of a forecast's file, by its name. */
#pragma once
#include "formats/overwrite.h"

typedef enum { TL_AS_NETCDF, TL_AS_GRIB, TL_AS_ZARR } tl_forecast_format;

/* An ending that names no format at all means netCDF. Fails for one of a format that cannot be written. */
tl_forecast_format tl_forecast_format_of(tl_ctx *ctx, const char *path);
/* Fails unless a forecast may be written there, as formats/overwrite.h has it. */
void tl_forecast_check_path(tl_ctx *ctx, tl_overwrite *overwrite, const char *path);
