/* netcdf_stations.h: the stations of a CF file of time series. */
#pragma once
#include "formats/netcdf_write.h"
#include "stations/sites.h"

/* Those that a variable lists beside latitude and longitude. */
#define TL_NETCDF_STATION_COORDINATES "elevation station_name"

void tl_netcdf_add_stations(tl_ctx *ctx, const tl_netcdf *file, const tl_sites *sites, const int *dimension);
