/* fractions.h: fields that run from 0 to 1 under the label of a percentage. GRIB states no units: ecCodes
 * takes them from WMO's tables, which HIRLAM and HARMONIE do not follow, and converters pass the label on. */
#pragma once
#include "base/ctx.h"

#define TL_FRACTION_UNITS "(0 - 1)"
/* No fraction is higher, not even a humidity over ice. */
#define TL_HIGHEST_FRACTION 2.0

/* A variable that is labelled as a percentage. */
typedef struct {
    const char *name;
    double maximum;   /* of its values, or of a sample of them; NaN if there are none */
    bool is_fraction; /* the result */
} tl_percentage;

bool tl_fractions_is_percent(const char *units);
/* Judges the variables of one source together, and notes those that are fractions or might be. `path` is for
 * the notes. */
void tl_fractions_find(tl_ctx *ctx, const char *path, tl_percentage *variables, size_t count);
