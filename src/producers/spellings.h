/* spellings.h: the parameters that the names of netCDF and Zarr variables stand for. */
#pragma once
#include "producers/tables.h"

/* The parameter that a file's name for a variable stands for, or NULL. Sets the level if the name has one, as
 * "t850" and "x_wind_10m" do. The long name, which may be "", tells 100 m from 100 hPa. */
const char *tl_spellings_parameter(tl_ctx *ctx, tl_producer_tables tables, const char *name,
                                   const char *long_name, tl_level *level);
/* The parameter that a CF standard name stands for, or NULL. */
const char *tl_spellings_standard(tl_producer_tables tables, const char *standard_name);
