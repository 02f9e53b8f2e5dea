/* grib_store.h: a GRIB file as the CF store that would hold the same fields, for the reader of
 * nowcast/radar/cf.h. */
#pragma once
#include "formats/store.h"
#include "nowcast/radar/composite.h"

/* Opens the composite's path. The field that answers to `wanted`, which may be NULL, goes by that name.
 * Returns NULL after an error, or with the reason why the file is foreign. */
tl_store *tl_radar_grib_store(tl_ctx *ctx, tl_composite *c, const char *wanted, tl_composite_sources sources);
