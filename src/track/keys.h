/* keys.h: names of metrics, params and tags that MLflow accepts. */
#pragma once
#include "base/ctx.h"

/* A name that MLflow accepts is returned as it is. In any other, each character that it refuses becomes an
 * underscore, and a dash and the CRC-32 of the name follow, so that different names stay different. */
const char *tl_mlflow_key(tl_ctx *ctx, const char *name);
