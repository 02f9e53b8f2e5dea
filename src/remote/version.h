/* version.h: what the process has learned of each object. The first word on an object stands, so that no
 * value comes from two versions of it. */
#pragma once
#include "base/ctx.h"

/* The words of every error that comes from a server or the network. */
#define TL_CANNOT_FETCH "cannot fetch "

typedef enum { TL_UNASKED, TL_PRESENT, TL_ABSENT, TL_FORBIDDEN } tl_presence;

typedef struct {
    tl_presence presence;
    bool is_page;     /* it is HTML, such as the index of a folder */
    bool is_fresh;    /* it was modified just now, so its time may not tell it from its next version */
    int64_t size;     /* -1 until a reply that states none has ended */
    uint64_t tag;     /* a hash of its ETag; 0 if it has none */
    int64_t modified; /* in seconds since 1970, by the server's clock; 0 if it is not known */
    int64_t seen;     /* when that was learned */
    uint32_t crc;     /* of its whole content, once that has been fetched; else 0 */
} tl_version;

/* The hash of an ETag, quoted or not. 0 for NULL. */
uint64_t tl_version_tag(const char *etag);
/* Whether another version of the same size would be told from this one. */
bool tl_version_is_distinct(const tl_version *version);
/* Whether the two may be the same version. */
bool tl_version_agrees(const tl_version *a, const tl_version *b);

tl_version tl_version_known(const char *address);
/* Records the version, unless one is known to be present. Returns the one that stands. */
tl_version tl_version_learn(const char *address, tl_version version);
/* How many objects are known. */
size_t tl_version_count(void);

/* Whether the process reads anything remote. */
static inline bool tl_version_any(void)
{
    return tl_version_count() > 0;
}
