/* stamp.h: tells that a file has been written to in place. A library that keeps such a file open would give
 * old values from its caches beside new ones from the disk. */
#pragma once
#include <stdbool.h>
#include <sys/stat.h>

typedef struct stat tl_stamp;

/* Take it before the file is opened. It is all zeros if there is no such file. */
tl_stamp tl_stamp_take(const char *path);
/* Whether the path is still the same file, and that has changed. Another file under its name does not count,
 * since the open one stays whole. */
bool tl_stamp_is_stale(const tl_stamp *stamp, const char *path);
