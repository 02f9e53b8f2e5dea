/* grib_parts.h: what the parts of the GRIB writer share. */
#pragma once
#include "forecast/grib_message.h"
#include "formats/units.h"

#include <eccodes.h>

struct tl_grib_writer {
    codes_handle *blank;  /* with the grid alone */
    size_t count, *order; /* [the message's point]: its index among the caller's */
    double *values;
};

/* A message of the scope's: a copy of `other`, or a new one if that is NULL. */
codes_handle *tl_grib_writer_message(tl_ctx *ctx, const codes_handle *other);
/* Fails unless the status is 0. */
void tl_grib_writer_status(tl_ctx *ctx, const char *key, int status);
void tl_grib_writer_set(tl_ctx *ctx, codes_handle *message, const char *key, long value);
/* For a function with `ctx` and `message`. */
#define TL_GRIB_SET(key, value) tl_grib_writer_set(ctx, message, key, (long)(value))

/* Sets the parameter and the level. Returns the way to the parameter's units. */
tl_conversion tl_grib_writer_parameter(tl_ctx *ctx, codes_handle *message, const tl_variable *variable);
