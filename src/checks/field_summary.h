/* field_summary.h: all that screening needs to know of a field, from one pass over it. */
#pragma once
#include "dataset/dataset.h"

typedef struct {
    tl_statistics values; /* of those that are not NaN; NaN if there are none */
    size_t nans, zeros;
    uint32_t checksum; /* of each value together with its place, so the order of the points does not matter */
} tl_field_summary;

/* Returns [point]: a hash of each place, for the checksum. */
const uint32_t *tl_field_summary_place_hashes(tl_ctx *ctx, const tl_dataset *dataset);
/* field, place_hashes: [count]. */
tl_field_summary tl_field_summary_of(const float *field, const uint32_t *place_hashes, size_t count);
