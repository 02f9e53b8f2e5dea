/* cf_period.h: when a CF field is valid, and the period that it covers. */
#pragma once
#include "catalog/cf_axes.h"
#include "catalog/series.h"

/* What is known of a variable's times beside its coordinates. */
typedef struct {
    double start; /* of the simulation in seconds since 1970, if only an attribute gives it; or NaN */
    int64_t accumulated_over; /* the period of a sum without bounds, in the terms of that setting; or 0 */
} tl_cf_period;

/* Also sets what the identity says of the variable's process and period. `accumulated_over`
 * is the setting. */
tl_cf_period tl_cf_period_find(tl_ctx *ctx, const tl_store *store, const tl_cf_axes *axes,
                               const tl_habit *habit, int64_t accumulated_over, tl_field_identity *identity);
/* Sets the time, lead and span of the field at `index`. Returns false if its date is missing. */
bool tl_cf_period_date(const tl_cf_axes *axes, tl_cf_period period, const tl_field_identity *identity,
                       const size_t *index, tl_field_record *record);
