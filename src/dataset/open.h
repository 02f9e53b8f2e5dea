/* open.h: opens a dataset of any kind. */
#pragma once
#include "dataset/dataset.h"
#include "dataset/views/definition.h"
#include "formats/overwrite.h"

/* The text is a path or an address, a name on Anemoi's search path, or a definition in flow style. A path
 * names an Anemoi dataset, zipped or not; a netCDF or GRIB file, a Zarr group, or a folder or pattern of
 * those; a file with a definition; or a YAML description like the ones in datasets/. Returns NULL after an
 * error. */
tl_dataset *tl_dataset_open(tl_ctx *ctx, const char *text);
/* Opens a definition, after tl_definition_locate has found its leaves. A lone leaf is opened as it is, and
 * anything else as a view. Returns NULL after an error. */
tl_dataset *tl_dataset_open_definition(tl_ctx *ctx, const json_t *definition, tl_search search);

/* Whether the text is a definition, or the path of a file that holds one. */
bool tl_dataset_is_defined(tl_ctx *ctx, const char *text);
/* The path that a name on Anemoi's search path stands for. An address is returned bare, and any other text as
 * it is. */
const char *tl_dataset_find(tl_ctx *ctx, const char *text);
/* Names all that the text reads as inputs, which no output may replace. The text may be NULL. */
void tl_dataset_protect(tl_ctx *ctx, tl_overwrite *overwrite, const char *text);
