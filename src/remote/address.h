/* address.h: addresses such as s3://bucket/era5.zarr and https://host/base.ckpt, and their secrets.
 *
 * An address is admitted where it enters the program. Its login and its query then stay here, and all other
 * code has the bare address, which is fit to be shown and stored. */
#pragma once
#include "base/path.h"

/* Returns the bare address, without a final slash. Any other text is returned as it is. A query that does
 * more than sign may choose the object, so its hash marks the bare address: https+1a2b3c4d://host/download.
 */
const char *tl_address_admit(tl_ctx *ctx, const char *text);

/* What to ask for a bare address. */
typedef struct {
    const char *bucket, *key;    /* of an address in S3; else NULL */
    const char *url;             /* of any other, with its query */
    const char *user, *password; /* or NULL */
    bool has_query;
} tl_location;

/* An address has the secrets of the nearest admitted one that it lies below. */
tl_location tl_address_locate(tl_ctx *ctx, const char *address);
/* The part after the host or the bucket. It is empty or starts with a slash. */
const char *tl_address_path(const char *address);
/* The bytes before the slash that precedes the first name with a wildcard; all, if no name has one. */
size_t tl_address_fixed_length(const char *address);
