/* scan.h: listing the frames of radar files, which must be of one grid and one quantity. */
#pragma once
#include "nowcast/radar/files.h"

/* Adds the frames of all composites under the path, in the order in which they are found. Fails if there are
 * none. */
void tl_radar_scan(tl_ctx *ctx, tl_radar_files *files, const char *path);
/* The same for these files, which may hold no frame at all. Data that is no composite is an error. */
void tl_radar_scan_files(tl_ctx *ctx, tl_radar_files *files, const char *const *paths, size_t count);
