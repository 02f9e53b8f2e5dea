/* open.h: opens a dataset of any kind. */
#pragma once
#include "dataset/dataset.h"
#include "dataset/views/definition.h"

/* The text is a path, a name on Anemoi's search path, or a definition in flow style. A path names an Anemoi
 * dataset, zipped or not; a netCDF or GRIB file, a Zarr group, or a folder or pattern of those; a file with a
 * definition; or a YAML description like the ones in datasets/. Returns NULL after an error. */
tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *text);
/* Opens a definition, after tl_definition_locate has found its leaves. A lone leaf is opened as it is, and
 * anything else as a view. Returns NULL after an error. */
tl_dataset *tl_dataset_open_definition(tl_ctx *ctx, const json_t *definition, tl_search search);
