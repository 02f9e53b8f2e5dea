/* digest.h: one pass over a field, for all that screening needs of it. */
#pragma once
#include "dataset/dataset.h"

typedef struct {
    tl_statistics values; /* of those that are not NaN; NaN if there are none */
    size_t nans, zeros;
    uint32_t checksum; /* of each value with its place, whatever the order of the points */
} tl_digest;

/* [point], for tl_digest_of: a hash of the place. */
const uint32_t *tl_place_keys(tl_ctx *ctx, const tl_dataset *dataset);
tl_digest tl_digest_of(const float *field, const uint32_t *keys, size_t count);
