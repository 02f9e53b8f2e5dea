/* grib_names.h: what a GRIB field is, by ecCodes's definitions and the producers' tables. */
#pragma once
#include "catalog/index.h"

#include <eccodes.h>

struct tl_grib_meaning {
    tl_field_identity identity; /* without its process and its period */
    tl_habit habit;
};

/* ecCodes searches thousands of definitions for each name, which takes longer than decoding most fields. So
 * the catalog remembers the meaning of fields whose headers differ in nothing but their dates. The texts last
 * at least as long as the current scope. */
tl_grib_meaning tl_grib_names_read(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h);
