/* aws.h: the settings of S3, as AWS's own tools find them in the environment and in ~/.aws. They are read
 * anew for each request, so that renewed keys count. No service is asked for keys, and no program is run. */
#pragma once
#include "base/ctx.h"

typedef struct {
    const char *key_id, *secret,
        *token; /* NULL for a request that is not signed; the token may be NULL anyway */
    const char *region;
    const char *url;         /* of the bucket, without a final slash */
    const char *authorities; /* a file of certificates, or NULL */
} tl_aws;

tl_aws tl_aws_settings(tl_ctx *ctx, const char *bucket);
/* Notes the region that a server has named for the bucket. Returns false if that is no region's name. */
bool tl_aws_learn_region(const char *bucket, const char *region);
