/* grib.h: the fields of a GRIB file, by ecCodes. */
#pragma once
#include "catalog/index.h"

/* Adds the file's fields to the catalog. `input` is the file's index there. */
void tl_grib_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_open_input file);
/* values: [count], in the order of the lattice, with NaN where they are missing. */
void tl_grib_read(tl_ctx *ctx, FILE *stream, const tl_field_record *record, size_t count, double *values);
