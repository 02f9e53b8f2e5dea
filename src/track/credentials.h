/* credentials.h: ~/.mlflow/credentials, read as MLflow's client reads it. Nothing of it reaches a message. */
#pragma once
#include "base/ctx.h"

/* Either may be NULL. */
typedef struct {
    const char *user, *password;
} tl_credentials;

/* Gives no credentials if the file is absent or not ours to read. Refuses a file of over 1 MiB. */
tl_credentials tl_credentials_read(tl_ctx *ctx);
