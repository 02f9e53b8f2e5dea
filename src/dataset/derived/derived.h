/* derived.h: gives a dataset further fields, which are computed from its own as a date is read. */
#pragma once
#include "dataset/dataset.h"

/* Appends a field without statistics for each of the names that can be derived, and notes it. The other names
 * are passed over. The dataset keeps its address, but its fields move and a date grows, so nothing may have
 * been made ready to read it. What is added belongs to the current scope, which must last as long as the
 * dataset is used. */
void tl_derived_add(tl_ctx *ctx, const tl_dataset *dataset, const json_t *names);
