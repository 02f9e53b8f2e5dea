/* netcdf_lock.h: for writers of netCDF, the lock that its readers hold. */
#pragma once
#include "archive/netcdf_lock.h"
