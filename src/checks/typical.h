/* typical.h: what is typical of a dataset's fields, from a sample of its dates. */
#pragma once
#include "checks/summary.h"

/* Sets each field's `typical`. Statistics that damaged dates have spoilt are replaced by those of the
 * sample's sound dates. Dates that cannot be read are passed over. */
void tl_typical_measure(tl_ctx *ctx, const tl_dataset *dataset);
/* How many dates a sample has: as many as hold 2^23 values, within these limits. */
size_t tl_sample_size(double values_of_a_date, size_t fewest, size_t most);
