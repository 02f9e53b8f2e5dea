/* grib_keys.h: reading the keys of a GRIB message. Only the GRIB files of this folder include it. */
#pragma once
#include "base/text.h"

#include <eccodes.h>

/* Fails unless the status, from ecCodes, is 0. */
static inline void check_status(tl_ctx *ctx, int status)
{
    tl_check(ctx, status == 0, "ecCodes: %s; copy the file again if it is truncated or damaged",
             codes_get_error_message(status));
}

/* This and the next return `otherwise` for a key that is absent or missing. */
static inline long key_long(const codes_handle *h, const char *key, long otherwise)
{
    long value;
    return codes_get_long(h, key, &value) == 0 && value != CODES_MISSING_LONG ? value : otherwise;
}

static inline double key_double(const codes_handle *h, const char *key, double otherwise)
{
    double value;
    return codes_get_double(h, key, &value) == 0 && value != CODES_MISSING_DOUBLE ? value : otherwise;
}

/* "" if it is unknown. */
static inline const char *key_text(tl_ctx *ctx, const codes_handle *h, const char *key)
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
    long table = key_long(h, "table2Version", FIRST_LOCAL), number = key_long(h, "indicatorOfParameter", -1);
    bool standard = key_long(h, "edition", 2) == 1 && (table < FIRST_LOCAL || table == HARMONIE);
    return standard && number < FIRST_LOCAL ? number : -1;
}

/* The parameter's numbers: "33.253" in GRIB 1, with its table, and "0.2.2" in GRIB 2. */
static inline const char *parameter_code(tl_ctx *ctx, const codes_handle *h)
{
    if (key_long(h, "edition", 2) == 1)
        return tl_format(ctx, "%ld.%ld", key_long(h, "indicatorOfParameter", 0),
                         key_long(h, "table2Version", 0));
    return tl_format(ctx, "%ld.%ld.%ld", key_long(h, "discipline", 0), key_long(h, "parameterCategory", 0),
                     key_long(h, "parameterNumber", 0));
}
