/* netcdf_seal.h: tells a netCDF file that is as tlkit wrote it from one that a user has made of it. The seal
 * is a hash of the header: dimensions, variables and attributes. It does not cover the values. */
#pragma once
#include "base/ctx.h"

/* The global attribute that holds the seal. */
#define TL_NETCDF_SEAL "header_sha256"

typedef enum { TL_NETCDF_OTHER, TL_NETCDF_FORECAST, TL_NETCDF_NOWCAST, TL_NETCDF_NBODY } tl_netcdf_content;

/* Computes the seal of an open file, leaving out the seal that it has. Refuses a header of over 64 MiB. */
const char *tl_netcdf_seal(tl_ctx *ctx, int id);
/* Says what tlkit wrote into the file. Returns TL_NETCDF_OTHER for a file that is not tlkit's, or whose
 * header has been changed. */
tl_netcdf_content tl_netcdf_seal_content(tl_ctx *ctx, const char *path);
