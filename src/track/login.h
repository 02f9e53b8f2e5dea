/* login.h: who we are to an MLflow server. */
#pragma once
#include "track/http.h"

typedef struct {
    tl_http *http;
    const char *token_file; /* Anemoi's, if it has a refresh token for the server and nothing else is set */
    char access_token[16384];
    double renew_at; /* by tl_clock */
} tl_login;

/* Logs in with the first of these that exists: MLFLOW_TRACKING_USERNAME and _PASSWORD, a user in the address,
 * MLflow's credentials file, MLFLOW_TRACKING_TOKEN, and Anemoi's refresh token. The file also supplies a
 * missing user or password. It names no server, so it gives way to a refresh token for this one. */
tl_login *tl_login_new(tl_ctx *ctx, tl_http *http);
/* Fetches an access token if one is due. The reply has a problem if that failed. */
tl_reply tl_login_renew(tl_ctx *ctx, tl_login *login);
