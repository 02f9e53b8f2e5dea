/* grib_parts.h: a GRIB 2 message may hold several fields, by repeating its later sections. ecCodes splits
 * those only in the order of a file, and with state for the whole process. */
#pragma once
#include "base/ctx.h"

/* Field `part` of a message, as a message of its own; the message itself if it has one field. NULL past the
 * last. `size` is that of the message, and becomes that of the result. */
const unsigned char *tl_grib_part(tl_ctx *ctx, const unsigned char *message, size_t *size, int part);
