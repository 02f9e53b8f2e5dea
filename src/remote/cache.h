/* cache.h: a folder of bounded size for what has been fetched. It is private to the user, and threads and
 * processes may share it. An entry is named by a hash, appears whole or not at all, and is checked against
 * its checksum before it is used. It stays for as long as anyone has it open. */
#pragma once
#include "base/ctx.h"

/* The words of an error in writing to it. */
#define TL_CANNOT_CACHE "cannot use the cache "

/* An open entry. The scope closes it. */
typedef struct {
    FILE *stream; /* NULL if there is none */
    const char *path;
} tl_cached;

/* In bytes. */
int64_t tl_cache_limit(tl_ctx *ctx);
/* A key is any text that names one content. */
tl_cached tl_cache_find(tl_ctx *ctx, const char *key);
/* Waits until nobody else has the lock of that key, and holds it until the scope closes. */
void tl_cache_lock(tl_ctx *ctx, const char *key);

/* Brings the cache within its limit, after other processes have ended with entries open. */
void tl_cache_settle(tl_ctx *ctx);

typedef struct tl_cache_draft tl_cache_draft;

/* Starts an entry, and makes room for `size` bytes, which is 0 if they are not known. */
tl_cache_draft *tl_cache_start(tl_ctx *ctx, int64_t size);
void tl_cache_append(tl_ctx *ctx, tl_cache_draft *draft, const char *bytes, size_t size);
uint32_t tl_cache_draft_crc(const tl_cache_draft *draft);
/* The result lasts as long as the draft's scope. */
tl_cached tl_cache_publish(tl_ctx *ctx, tl_cache_draft *draft, const char *key);
