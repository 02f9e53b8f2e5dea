/* cf.h: the fields of a netCDF file or Zarr store that follows the CF conventions, or the habits of the
 * Climate Data Store and of cfgrib. */
#pragma once
#include "catalog/index.h"

/* Adds the store's fields to the catalog. `input` is the store's index there. */
void tl_cf_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_store *store);
/* values: [point of the origin's lattice]. `where` is that of the field's record. */
void tl_cf_read(tl_ctx *ctx, tl_store *store, const tl_origin *origin, int64_t where, double *values);
/* Starts to fetch the chunks of that field, if the store is remote. */
void tl_cf_ahead(tl_ctx *ctx, const tl_store *store, const tl_origin *origin, int64_t where);
