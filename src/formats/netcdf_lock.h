/* netcdf_lock.h: netCDF-C and HDF5 serve one thread at a time, so every call of them holds this lock. */
#pragma once

/* A thread that holds the lock may take it again. */
void tl_netcdf_lock(void);
void tl_netcdf_unlock(void);
