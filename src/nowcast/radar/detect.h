/* detect.h: whether a path holds radar files and no dataset, judged by its first files. Neither function
 * fails: what is wrong with a path is for its reader to say. */
#pragma once
#include "base/ctx.h"

/* Whether it is what only the radar reader reads: KNMI's, ODIM's or SEVIR's HDF5, or
 * the N-body simulation. */
bool tl_radar_detect_format(tl_ctx *ctx, const char *path);
/* Whether it is a composite whose pixels have no places, which a dataset would need.  */
bool tl_radar_detect_unplaced(const char *path);
