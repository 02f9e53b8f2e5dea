/* grib_period.h: when a GRIB field is valid, and the period that it covers. */
#pragma once
#include "catalog/series.h"

#include <eccodes.h>

/* Sets the record's time, lead and span, and what the identity says of its process and period.
 * `accumulated_over` is the setting. */
void tl_grib_period_date(tl_ctx *ctx, const codes_handle *h, const tl_habit *habit, int64_t accumulated_over,
                         tl_field_identity *identity, tl_field_record *record);
