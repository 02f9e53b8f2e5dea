#include "remote/version.h"

#include <openssl/sha.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* An object that was absent may have come since, as a radar's next file does. */
enum { ABSENCE_SECONDS = 60, NAME_BYTES = 16 };

typedef struct {
    unsigned char name[NAME_BYTES]; /* a hash of the address */
    tl_version version;
} entry;

static void *tree;
static size_t n_entries;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void hash(const char *text, size_t length, void *bytes, size_t size)
{
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    SHA256((const unsigned char *)text, length, digest);
    memcpy(bytes, digest, size);
}

uint64_t tl_version_tag(const char *etag)
{
    if (!etag)
        return 0;
    etag += strncmp(etag, "W/", 2) == 0 ? 2 : 0;
    etag += *etag == '"';
    size_t length = strcspn(etag, "\"");
    uint64_t tag = 0;
    if (length > 0)
        hash(etag, length, &tag, sizeof tag);
    return tag;
}

bool tl_version_is_distinct(const tl_version *version)
{
    return version->tag || (version->modified && !version->is_fresh);
}

bool tl_version_agrees(const tl_version *a, const tl_version *b)
{
    if (a->presence != b->presence || (a->size >= 0 && b->size >= 0 && a->size != b->size) ||
        (a->crc && b->crc && a->crc != b->crc))
        return false;
    if (a->tag && b->tag)
        return a->tag == b->tag;
    /* A server that makes its replies as they are asked for gives each the present time. */
    return !a->modified || !b->modified || a->modified == b->modified || (a->is_fresh && b->is_fresh);
}

static int by_name(const void *one, const void *other)
{
    return memcmp(one, other, NAME_BYTES);
}

tl_version tl_version_known(const char *address)
{
    entry sought = {0};
    hash(address, strlen(address), sought.name, NAME_BYTES);
    pthread_mutex_lock(&mutex);
    entry *const *found = tfind(&sought, &tree, by_name);
    tl_version version = found ? (*found)->version : (tl_version){0};
    pthread_mutex_unlock(&mutex);

    bool has_lapsed = version.presence != TL_PRESENT && time(NULL) > version.seen + ABSENCE_SECONDS;
    return has_lapsed ? (tl_version){0} : version;
}

tl_version tl_version_learn(const char *address, tl_version version)
{
    entry *added = tl_calloc(1, sizeof *added);
    hash(address, strlen(address), added->name, NAME_BYTES);
    pthread_mutex_lock(&mutex);
    entry *const *node = tsearch(added, &tree, by_name);
    entry *e = node ? *node : added;
    if (e->version.presence != TL_PRESENT)
        e->version = version;
    else if (!e->version.crc && tl_version_agrees(&e->version, &version))
        e->version.crc = version.crc;
    version = e->version;

    bool is_kept = node && e == added;
    n_entries += is_kept;
    pthread_mutex_unlock(&mutex);
    if (!is_kept)
        free(added);
    return version; // NOLINT(clang-analyzer-unix.Malloc): the tree keeps the entry.
}

size_t tl_version_count(void)
{
    pthread_mutex_lock(&mutex);
    size_t count = n_entries;
    pthread_mutex_unlock(&mutex);
    return count;
}
