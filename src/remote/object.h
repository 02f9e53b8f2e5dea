/* object.h: reading objects at bare addresses, through the cache. Any number of threads may call these, each
 * with its own context. A fault of the server or the network costs time or gives an error. */
#pragma once
#include "remote/version.h"

/* Bytes of an object. The range may reach past its end. */
typedef struct {
    const char *address;
    size_t offset, size;
} tl_object_range;

#define TL_TO_THE_END ((size_t)1 << 62)

static inline tl_object_range tl_object_whole(const char *address)
{
    return (tl_object_range){.address = address, .size = TL_TO_THE_END};
}

/* Asking whether an object is there fetches so many of its first bytes. */
enum { TL_OBJECT_HEAD = 4096 };

/* Where the bytes lie in a file of the cache, which stays until the scope closes. */
typedef struct {
    FILE *stream; /* NULL unless the object is present */
    const char *path;
    size_t offset, size;
    tl_version version;
} tl_fetched;

/* An absent object is no error. */
tl_fetched tl_object_fetch(tl_ctx *ctx, tl_object_range range);
/* For what may well be absent. A forbidden object is no error either, since S3 calls an absent one so if its
 * bucket may not be listed. */
tl_fetched tl_object_probe(tl_ctx *ctx, tl_object_range range);
/* Asks the server only if the object is not known yet. */
tl_version tl_object_version(tl_ctx *ctx, const char *address);
/* Fails unless the server says now that it has the version that is known. Returns it as it says it. */
tl_version tl_object_confirm(tl_ctx *ctx, const char *address);
/* Whether the context's error is one of fetching. It says nothing of the data, so whoever tries something and
 * goes on without it must not forget that error. */
bool tl_object_has_failed(const tl_ctx *ctx);

/* Returns the bytes that it has read, which are fewer only at the object's end. An absent object is an error.
 */
size_t tl_object_read(tl_ctx *ctx, tl_object_range range, void *bytes);
/* Returns a local path as it is. For an address, which need not be bare, it returns the path of a file with
 * the whole object, which stays until the scope closes. */
const char *tl_object_local(tl_ctx *ctx, const char *path);
/* Whether the path is a file: a local one, or an object that is neither a prefix nor the page of a folder. */
bool tl_object_is_file(tl_ctx *ctx, const char *path);
