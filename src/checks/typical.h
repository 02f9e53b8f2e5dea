/* typical.h: measures what is typical of a dataset's fields, on a sample of its dates. */
#pragma once
#include "dataset/dataset.h"

/* Sets each field's `typical`. Statistics that damaged dates have spoilt are replaced by those of the
 * sample's undamaged dates. Dates that cannot be read are passed over. */
void tl_typical_measure(tl_ctx *ctx, const tl_dataset *dataset);
/* The same for the fields from the index `first` on. */
void tl_typical_measure_from(tl_ctx *ctx, const tl_dataset *dataset, size_t first);
/* How many dates a check can afford to read: as many as hold 2^23 values, within the given limits. */
size_t tl_typical_sample_size(double values_of_a_date, size_t fewest, size_t most);
