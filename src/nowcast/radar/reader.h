/* reader.h: opening a radar file with the reader of its format, which its content tells.
 * The caller holds the lock of formats/netcdf_lock.h, also while it reads from the result. */
#pragma once
#include "nowcast/radar/composite.h"
#include "nowcast/radar/options.h"

/* NULL after an error. A file that is no composite is no error: the result says why it is foreign. */
tl_composite *tl_radar_reader_open(tl_ctx *ctx, const char *path, const tl_radar_options *options,
                                   tl_composite_sources sources);

typedef enum {
    TL_NO_DATA,   /* not netCDF, HDF5 or Zarr */
    TL_SOME_DATA, /* one of those, which may be a dataset or a composite */
    TL_ONLY_RADAR /* KNMI's, ODIM's or SEVIR's HDF5, or the N-body simulation */
} tl_file_content;

tl_file_content tl_radar_reader_probe(tl_ctx *ctx, const char *path);
