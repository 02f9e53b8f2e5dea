#include "base/stamp.h"

tl_stamp tl_stamp_take(const char *path)
{
    tl_stamp stamp;
    return stat(path, &stamp) == 0 ? stamp : (tl_stamp){0};
}

bool tl_stamp_is_stale(const tl_stamp *stamp, const char *path)
{
    tl_stamp now = tl_stamp_take(path);
    if (!S_ISREG(now.st_mode) || now.st_dev != stamp->st_dev || now.st_ino != stamp->st_ino)
        return false;
    return now.st_size != stamp->st_size || now.st_mtim.tv_sec != stamp->st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != stamp->st_mtim.tv_nsec;
}
