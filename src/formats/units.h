/* units.h: units of measure, by UDUNITS-2, and CF's units of time. */
#pragma once
#include "base/ctx.h"

/* new = old * scale + offset */
typedef struct {
    double scale, offset;
} tl_conversion;

static inline bool tl_converts(tl_conversion conversion)
{
    return conversion.scale != 1 || conversion.offset != 0;
}

/* Finds the conversion between two units. Returns false if they are unknown or measure different things. With
 * the variable's short name, which may be
 * "", a depth of water also converts to its mass per area, and a height to its geopotential. */
bool tl_units_convert(tl_ctx *ctx, const char *from, const char *to, const char *name,
                      tl_conversion *conversion);

/* Returns the units as UDUNITS-2 spells them, which is mostly as they are, or "" if it does not know them. */
const char *tl_units_standard(tl_ctx *ctx, const char *units);

/* Whether real weather can make the variable zero over a whole area, as with rain, cloud or land. */
bool tl_may_vanish(tl_ctx *ctx, const char *name, const char *units);

/* Turns values in units such as "hours since 1900-01-01" into whole seconds since 1970. */
void tl_units_decode_times(tl_ctx *ctx, const char *units, const char *calendar, double *values,
                           size_t count);
