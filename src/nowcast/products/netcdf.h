/* netcdf.h: a nowcast's members, mean and probabilities as CF netCDF. Members are written as they come, and
 * only their sums stay in memory. */
#pragma once
#include "base/lists.h"
#include "nowcast/products/init_times.h"

typedef struct tl_nowcast_netcdf tl_nowcast_netcdf;

/* `attributes` are texts and numbers for the whole file. */
tl_nowcast_netcdf *tl_nowcast_netcdf_create(tl_ctx *ctx, const char *path, tl_init_time start, int members,
                                            tl_named thresholds, const json_t *attributes);
/* frames: [lead, rows, columns] */
void tl_nowcast_netcdf_add(tl_ctx *ctx, tl_nowcast_netcdf *file, int member, const float *frames);
/* Call this after the last member. It returns their mean, [lead, rows, columns]. */
const float *tl_nowcast_netcdf_publish(tl_ctx *ctx, tl_nowcast_netcdf *file);
