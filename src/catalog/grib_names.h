/* grib_names.h: what ecCodes calls the parameter of a GRIB field. */
#pragma once
#include "base/json.h"

#include <eccodes.h>

/* Each is "" if it is unknown. */
typedef struct {
    const char *short_name, *cf_name, *units;
} tl_grib_names;

/* ecCodes searches thousands of definitions for each name, which takes longer than decoding most fields. So
 * the object `known` remembers the names of fields whose headers differ in nothing but their dates. The texts
 * last at least as long as the current scope and that object. */
tl_grib_names tl_grib_names_read(tl_ctx *ctx, const codes_handle *h, json_t *known);
