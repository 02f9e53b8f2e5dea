/* open.h: opens a dataset of any kind by its path. */
#pragma once
#include "dataset/dataset.h"

/* The path names an Anemoi dataset; a netCDF or GRIB file, a Zarr group, or a folder or pattern of those; or
 * a YAML description like the ones in datasets/. Returns NULL after an error. */
tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *path);
