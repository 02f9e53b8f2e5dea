#include "formats/netcdf_lock.h"

#include <hdf5.h>
#include <pthread.h>
#include <stdbool.h>

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void tl_netcdf_lock(void)
{
    pthread_mutex_lock(&mutex);

    /* netCDF keeps HDF5 from printing its errors only on the thread that calls it first. */
    static _Thread_local bool silenced;
    if (!silenced)
        H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    silenced = true;
}

void tl_netcdf_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}
