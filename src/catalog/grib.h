/* grib.h: the keys of a GRIB message, for the files that scan it. */
#pragma once
#include "base/text.h"
#include "catalog/scan.h"

#include <eccodes.h>

static inline void check(tl_ctx *ctx, int status)
{
    tl_check(ctx, status == 0, "ecCodes: %s; copy the file again if it is truncated or damaged",
             codes_get_error_message(status));
}

static inline long whole(const codes_handle *h, const char *key, long otherwise)
{
    long value;
    return codes_get_long(h, key, &value) == 0 && value != CODES_MISSING_LONG ? value : otherwise;
}

static inline double real(const codes_handle *h, const char *key, double otherwise)
{
    double value;
    return codes_get_double(h, key, &value) == 0 && value != CODES_MISSING_DOUBLE ? value : otherwise;
}

/* "" if it is unknown. */
static inline const char *text(tl_ctx *ctx, const codes_handle *h, const char *key)
{
    char value[256];
    size_t size = sizeof value;
    return codes_get_string(h, key, value, &size) == 0 && !tl_among(value, "unknown ~")
               ? tl_format(ctx, "%s", value)
               : "";
}

static inline void delete_handle(void *handle)
{
    codes_handle_delete(handle);
}

/* A field's parameter in WMO's table 2 of GRIB 1, or -1 if it has none there. HARMONIE's table 253 extends
 * that table. */
static inline long wmo_parameter(const codes_handle *h)
{
    enum { FIRST_LOCAL = 128, HARMONIE = 253 };
    long table = whole(h, "table2Version", FIRST_LOCAL), number = whole(h, "indicatorOfParameter", -1);
    bool standard = whole(h, "edition", 2) == 1 && (table < FIRST_LOCAL || table == HARMONIE);
    return standard && number < FIRST_LOCAL ? number : -1;
}

/* The parameter's numbers: "33.253" in GRIB 1, with its table, and "0.2.2" in GRIB 2. */
static inline const char *parameter_code(tl_ctx *ctx, const codes_handle *h)
{
    if (whole(h, "edition", 2) == 1)
        return tl_format(ctx, "%ld.%ld", whole(h, "indicatorOfParameter", 0), whole(h, "table2Version", 0));
    return tl_format(ctx, "%ld.%ld.%ld", whole(h, "discipline", 0), whole(h, "parameterCategory", 0),
                     whole(h, "parameterNumber", 0));
}

/* The index of the message's lattice in the catalog. */
int tl_grib_lattice(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h);
/* Sets the record's time, lead and span, and what the identity says of its period. accumulated_over is the
 * catalog's. */
void tl_grib_date(tl_ctx *ctx, const codes_handle *h, int64_t accumulated_over, tl_identity *identity,
                  tl_listing *record);
