/* zarr_copy.h: a netCDF file of tlkit's as a Zarr group of format 2, in the form that xarray reads. */
#pragma once
#include "formats/store.h"

/* Makes the folder, which must not exist. A chunk of a variable is that of the store, or all of it. */
void tl_zarr_copy(tl_ctx *ctx, tl_store *store, const char *folder);
/* Whether the folder is such a copy, with the files and the metadata that it was written with. */
bool tl_zarr_copy_is_intact(tl_ctx *ctx, const char *folder);
