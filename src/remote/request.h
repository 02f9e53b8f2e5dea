/* request.h: one GET of an object or a listing, and when to try it again. TLS is verified. A redirect is
 * followed, and takes no secret to another server. */
#pragma once
#include "remote/version.h"

#include <stdatomic.h>

typedef struct {
    long status;         /* 0 if no reply came */
    tl_version version;  /* of the object. Its presence is TL_UNASKED unless the reply settles that */
    int64_t first;       /* where the body lies in the object */
    int64_t length;      /* of the body, or -1 if it is not stated */
    bool is_framed;      /* a body that was cut short would be noticed */
    const char *problem; /* for a message, without secrets; NULL if all of a body came that was wanted */
    bool transient;      /* trying again may help */
    double retry_after;  /* seconds */
} tl_answer;

typedef struct {
    const char *address; /* bare */
    const char *listing; /* the escaped query of a listing of the address's bucket, or NULL */
    const char *range;   /* such as "0-99" or "100-", or NULL */
    /* Called before the body of a good reply, even an empty one. It returns whether that is wanted. */
    bool (*start)(void *payload, const tl_answer *answer);
    /* Returns whether to go on. */
    bool (*write)(void *payload, const char *bytes, size_t size);
    void *payload;
} tl_get;

/* Makes one attempt. A failure is in the answer, unless it lies in the settings. */
tl_answer tl_request_send(tl_ctx *ctx, tl_get get);
/* Counts a failure in `failures`, which starts at 0. If another attempt is due, it waits and returns true.
 * Otherwise it fails with the answer's problem. */
bool tl_request_retry(tl_ctx *ctx, const char *address, const tl_answer *answer, int *failures);

/* Makes the calling thread one that reads ahead. It gives up sooner, and at once when the flag is set. */
void tl_request_work_ahead(const atomic_bool *stop);
bool tl_request_is_ahead(void);

/* Reads a Content-Range such as "bytes 0-99/1000" into the answer. Returns false if it is malformed. */
bool tl_request_parse_range(const char *text, tl_answer *answer);
