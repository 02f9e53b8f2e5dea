/* netcdf_lock.h: netCDF-C and HDF5 serve one thread at a time, so every call of them holds this lock. */
#pragma once

/* Recursive. */
void tl_netcdf_lock(void);
void tl_netcdf_unlock(void);
