/* forecast_file.h: a forecast as CF netCDF, written one step at a time. */
#pragma once
#include "data/source.h"

typedef struct tl_forecast_file tl_forecast_file;

/* start: the time of the latest input. The file appears when it is published. */
tl_forecast_file *tl_forecast_file_create(tl_ctx *ctx, const char *path, const tl_source *source,
                                          int64_t start, int steps, bool region_only);
/* outputs: [point, output], normalised, for step 1 to `steps`. Where `holes` is true, the file has NaN. */
void tl_forecast_file_write(tl_ctx *ctx, tl_forecast_file *file, int step, const float *outputs,
                            const bool *holes);
void tl_forecast_file_publish(tl_ctx *ctx, tl_forecast_file *file);
