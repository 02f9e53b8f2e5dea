/* create.h: makes an Anemoi dataset from netCDF, Zarr and GRIB files, or from a definition, for tl-dataset
 * create. */
#pragma once
#include "dataset/from_files.h"
#include "formats/overwrite.h"

typedef struct {
    const char *const *inputs; /* files, folders or patterns; or one definition */
    size_t n_inputs;
    const char *output;
    tl_from_files_options choices;
    int64_t accumulated_over;      /* the period of sums whose files give none, as tl_catalog_open takes it */
    const int64_t *statistics_end; /* the last date that counts in the statistics; NULL for all dates */
    int jobs;                      /* 0 for as many as cores and memory allow */
    tl_overwrite *overwrite;
} tl_create_options;

/* Works in a hidden folder beside the output, and goes on from there if it was interrupted. The jobs are
 * processes, since netCDF decodes on one thread at a time, so call this before other threads start. Returns
 * the report that --json prints. */
json_t *tl_create_dataset(tl_ctx *ctx, const tl_create_options *creation);
