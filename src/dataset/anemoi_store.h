/* anemoi_store.h: reads a Zarr store in the layout of anemoi-datasets. */
#pragma once
#include "dataset/dataset.h"

/* Reads the dataset's `data` array. */
extern const tl_dataset_backend tl_anemoi_store_backend;

/* Whether the path is a folder, a zip archive or an address that is meant as an Anemoi dataset, even an
 * incomplete one.
 */
bool tl_anemoi_store_recognises(tl_ctx *ctx, const char *path);
/* Returns NULL after an error. */
tl_dataset *tl_anemoi_store_open(tl_ctx *ctx, const char *path);
