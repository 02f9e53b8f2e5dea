/* estimate.h: the statistics of fields whose dataset stores none. */
#pragma once
#include "dataset/dataset.h"

/* Sets the statistics of the fields from the index `first` on, from all dates of a small dataset and from a
 * sample of a large one's. Unless that is all fields, dates that cannot be read are passed over. */
void tl_estimate_statistics(tl_ctx *ctx, const tl_dataset *dataset, size_t first);
/* Returns what tl_dataset_read_wanted needs to read the fields from the index `first` on. */
const bool *tl_estimate_wanted(tl_ctx *ctx, const tl_dataset *dataset, size_t first);
