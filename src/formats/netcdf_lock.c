#include "formats/netcdf_lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void tl_netcdf_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void tl_netcdf_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}
