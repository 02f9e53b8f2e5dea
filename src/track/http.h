/* http.h: requests to one server, over libcurl. TLS is verified, and redirects are not followed. */
#pragma once
#include "base/json.h"

#include <stdatomic.h>

/* Lets another thread end requests and pauses. Times are those of tl_clock; 0 is never. */
typedef struct {
    _Atomic double deadline;
    /* Each good reply moves a deadline to `grace` seconds after it, but not past `limit`. */
    _Atomic double grace, limit;
} tl_patience;

typedef struct {
    const char *address; /* without user, password, query or final slash: fit to be shown and stored */
    const char *user, *password; /* from the address, or NULL */
} tl_address;

/* Its error message does not repeat the text, which may hold a password. */
tl_address tl_address_parse(tl_ctx *ctx, const char *text);

typedef struct {
    tl_address where;
    const char *bearer;    /* used if there is no user */
    tl_patience *patience; /* may be NULL */
    void *curl;
} tl_http;

tl_http *tl_http_new(tl_ctx *ctx, tl_address where, tl_patience *patience);

typedef struct {
    const char *path;         /* after the address; already escaped */
    const json_t *body;       /* makes it a POST */
    const char *content_type; /* by default JSON's */
    FILE *upload;             /* makes it a PUT of `size` bytes */
    FILE *download;           /* takes the reply, of at most `size` bytes */
    int64_t size;
    bool anonymous; /* sends no login */
} tl_request;

typedef struct {
    long status;         /* 0 if no whole reply came */
    json_t *json;        /* NULL if the reply is not JSON */
    const char *problem; /* for a message, without secrets; NULL if the status is 200 */
    bool transient;      /* trying again may help */
    bool in_flight;      /* we gave up waiting, so the server may still carry it out */
    double retry_after;  /* seconds */
} tl_reply;

/* Makes one attempt. A failure is in the reply, not in the context. */
tl_reply tl_http_send(tl_ctx *ctx, tl_http *http, tl_request request);
/* Waits for so many seconds. Fails if the patience's deadline passes meanwhile. */
void tl_http_pause(tl_ctx *ctx, const tl_http *http, double seconds);
/* Escapes each part of a relative path. Fails if the path climbs out of its folder. */
const char *tl_http_escape_path(tl_ctx *ctx, const char *path);
