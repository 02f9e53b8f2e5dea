/* grib_keys.h: ecCodes' messages and their keys, with errors in a context. */
#pragma once
#include "base/ctx.h"

#include <eccodes.h>

/* A GRIB2 message with tlkit's marks, which the scope owns. NULL after an error. */
codes_handle *tl_grib_keys_new(tl_ctx *ctx);
/* The same for a copy of another. */
codes_handle *tl_grib_keys_copy(tl_ctx *ctx, const codes_handle *other);
/* The same for a copy of an encoded one. */
codes_handle *tl_grib_keys_decode(tl_ctx *ctx, const void *bytes, size_t size);

/* Fails unless the status that ecCodes has returned for this key is 0. */
void tl_grib_keys_check(tl_ctx *ctx, const char *key, int status);
void tl_grib_keys_set(tl_ctx *ctx, codes_handle *message, const char *key, long value);
/* The same, in a function that has `ctx` and `message`. */
#define TL_GRIB_SET(key, value) tl_grib_keys_set(ctx, message, key, (long)(value))
