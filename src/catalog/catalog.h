/* catalog.h: an index of the fields in many netCDF, Zarr and GRIB files, and their values as stored. */
#pragma once
#include "catalog/index.h"

/* Each path is a file, a ZIP file, a folder or a pattern. tlkit's own forecasts are passed over, unless there
 * is nothing else. NULL after an error. */
tl_catalog *tl_catalog_open(tl_ctx *ctx, const char *const *paths, size_t count, int64_t accumulated_over);
/* The same for files that are meant to hold forecasts, whether tlkit's or others'. */
tl_catalog *tl_catalog_open_forecasts(tl_ctx *ctx, const char *const *paths, size_t count);
/* The same for one path. The lattices of GRIB get their mappings, but not the places of their points. */
tl_catalog *tl_catalog_open_unplaced(tl_ctx *ctx, const char *path);
/* values: [point of the record's lattice], with NaN where they are missing. One thread at a time may call it.
 * The file stays open. */
void tl_catalog_read(tl_ctx *ctx, tl_catalog *catalog, const tl_field_record *record, double *values);
/* Starts to fetch what that call will need of a remote input. */
void tl_catalog_ahead(tl_ctx *ctx, tl_catalog *catalog, const tl_field_record *record);
/* Counts the record's file as read, if it is open, so that the next tl_catalog_rest leaves it open. */
void tl_catalog_keep(tl_catalog *catalog, const tl_field_record *record);
/* Closes the files that were not read since the last call. */
void tl_catalog_rest(tl_catalog *catalog);
