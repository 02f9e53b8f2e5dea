/* netcdf.h: a nowcast's members, mean and probabilities as CF netCDF. It holds sums, and no member. */
#pragma once
#include "base/lists.h"
#include "nowcast/init_times.h"

typedef struct tl_ensemble_file tl_ensemble_file;

/* `attributes` are texts and numbers for the whole file. */
tl_ensemble_file *tl_ensemble_file_create(tl_ctx *ctx, const char *path, tl_origin origin, int members,
                                          tl_named thresholds, const json_t *attributes);
/* frames: [lead, rows, columns] */
void tl_ensemble_file_add(tl_ctx *ctx, tl_ensemble_file *file, int member, const float *frames);
/* After the last member. Returns their mean. */
const float *tl_ensemble_file_publish(tl_ctx *ctx, tl_ensemble_file *file);
