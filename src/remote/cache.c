/* Whoever has an entry or a draft open holds a shared flock on it, which keeps it from being evicted. An
 * entry's time of access orders the evictions, and its time of modification holds its checksum, which any
 * write to it then spoils. The file `state` counts the bytes, and its own bytes serve as locks. */
#include "remote/cache.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

enum { NAME_DIGITS = 32, DISK_BLOCK = 4096, CRC_MASK = (1 << 30) - 1, COUNT_LOCK = 0 };
static const int64_t usual_limit = (int64_t)8 << 30;

/* The folder */

static const char *open_folder(tl_ctx *ctx)
{
    const char *parent = tl_environment("TL_CACHE_DIR");
    if (!parent)
        parent = tl_environment("TMPDIR");
    parent = tl_path_absolute(ctx, NULL, parent ? parent : "/tmp");
    const char *folder = tl_format(ctx, "%s/tlkit-cache-%ju", parent, (uintmax_t)geteuid());

    struct stat status;
    if (lstat(folder, &status) != 0) {
        tl_path_make_folder(ctx, parent);
        mkdir(folder, 0700);
        tl_check(ctx, lstat(folder, &status) == 0,
                 "cannot create the cache %s; set TL_CACHE_DIR to a folder of yours", folder);
    }
    tl_check(ctx, S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & 077) == 0,
             "the cache %s is not a folder that only you may use; remove it, or set TL_CACHE_DIR", folder);
    return folder;
}

static int64_t limit_of(tl_ctx *ctx, const char *folder)
{
    const char *given = tl_environment("TL_CACHE_SIZE");
    if (given) {
        int64_t limit = tl_bytes_parse(given);
        tl_check(ctx, limit > 0, "TL_CACHE_SIZE is '%.40s'; give a size such as 50GiB", given);
        return limit;
    }
    struct statvfs disk = {0};
    statvfs(folder, &disk);
    double quarter = (double)disk.f_blocks * (double)disk.f_frsize / 4;
    return quarter > 0 && quarter < (double)usual_limit ? (int64_t)quarter : usual_limit;
}

int64_t tl_cache_limit(tl_ctx *ctx)
{
    return limit_of(ctx, open_folder(ctx));
}

static const char *name_of(tl_ctx *ctx, const char *key)
{
    return tl_format(ctx, "%.*s", NAME_DIGITS, tl_sha256(ctx, (tl_bytes){key, strlen(key)}));
}

static uint64_t number_of(const char *name)
{
    char digits[8 + 1] = "";
    memcpy(digits, name, 8);
    return strtoull(digits, NULL, 16);
}

static void check_done(tl_ctx *ctx, const char *folder, bool done)
{
    tl_check(ctx, done, TL_CANNOT_CACHE "%s: %s; set TL_CACHE_DIR to a folder on a local disk with room",
             folder, strerror(errno));
}

/* Locks */

/* A forked process shares the descriptor, so closing it would not be enough. */
static void unlock(void *descriptor)
{
    fcntl(*(int *)descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(*(int *)descriptor);
}

/* Returns the descriptor of `state`. */
static int lock_byte(tl_ctx *ctx, const char *folder, off_t byte)
{
    int *descriptor = TL_NEW(ctx, int, 1), status = -1;
    *descriptor =
        tl_ok(ctx) ? open(tl_format(ctx, "%s/state", folder), O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (*descriptor >= 0) {
        tl_own(ctx, descriptor, unlock);
        do
            status = fcntl(*descriptor, F_OFD_SETLKW,
                           &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1});
        while (status != 0 && errno == EINTR);
    }
    check_done(ctx, folder, status == 0);
    return *descriptor;
}

void tl_cache_lock(tl_ctx *ctx, const char *key)
{
    lock_byte(ctx, open_folder(ctx), COUNT_LOCK + 1 + (off_t)number_of(name_of(ctx, key)));
}

/* Eviction */

typedef struct {
    char name[NAME_DIGITS + 1];
    int64_t size;
    double used;
} listed;

static int by_use(const void *one, const void *other)
{
    return TL_COMPARE(((const listed *)one)->used, ((const listed *)other)->used);
}

static int64_t on_disk(int64_t size)
{
    return tl_round_up(size + 1, DISK_BLOCK);
}

static bool evict(int folder, const char *name)
{
    int descriptor = openat(folder, name, O_RDWR | O_CLOEXEC);
    bool evicted =
        descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) == 0 && unlinkat(folder, name, 0) == 0;
    if (descriptor >= 0)
        close(descriptor);
    return evicted;
}

/* Removes what was used longest ago until `most` bytes are left, or only what is open. Returns those bytes.
 */
static int64_t trim(tl_ctx *ctx, const char *path, int64_t most)
{
    DIR *folder = opendir(path);
    int descriptor = folder ? dirfd(folder) : -1;
    if (descriptor < 0)
        return 0;

    listed *files = NULL;
    size_t count = 0, capacity = 0;
    int64_t total = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        struct stat status;
        if (strlen(entry->d_name) != NAME_DIGITS || fstatat(descriptor, entry->d_name, &status, 0) != 0)
            continue;
        files = tl_make_room(ctx, files, &capacity, count, sizeof *files);
        files[count] =
            (listed){.size = on_disk(status.st_size),
                     .used = (double)status.st_atim.tv_sec + 1e-9 * (double)status.st_atim.tv_nsec};
        memcpy(files[count].name, entry->d_name, NAME_DIGITS);
        total += files[count++].size;
    }

    if (count > 0)
        qsort(files, count, sizeof *files, by_use);
    for (size_t f = 0; f < count && total > most; f++)
        if (evict(descriptor, files[f].name))
            total -= files[f].size;
    closedir(folder);
    return total;
}

/* Counts more bytes, after it has made room for them. The caller holds the lock on `state`. */
static void add_to_count(tl_ctx *ctx, const char *folder, int state, int64_t bytes)
{
    int64_t limit = limit_of(ctx, folder), count = 0;
    if (!tl_ok(ctx))
        return;
    bool is_counted = pread(state, &count, sizeof count, 0) == sizeof count && count >= 0;
    if (is_counted && count <= limit && bytes == 0)
        return;

    /* A fifth is freed at once, so that the folder is seldom listed. */
    if (!is_counted || count > limit - bytes)
        count = trim(ctx, folder, limit - TL_MAX(bytes, limit / 5));
    count += bytes;
    check_done(ctx, folder, pwrite(state, &count, sizeof count, 0) == sizeof count);
}

/* Entries */

struct tl_cache_draft {
    const char *folder, *path;
    FILE *stream;
    int64_t reserved, size;
    uint32_t crc;
    bool is_entry;
};

/* What was open may have kept the cache over its limit. */
static void settle(const char *folder)
{
    tl_ctx quiet = {0};
    add_to_count(&quiet, folder, lock_byte(&quiet, folder, COUNT_LOCK), 0);
    tl_ctx_close(&quiet);
}

void tl_cache_settle(tl_ctx *ctx)
{
    const char *folder = open_folder(ctx);
    if (tl_ok(ctx))
        settle(folder);
}

static void close_file(void *object)
{
    const tl_cache_draft *file = object;
    if (!file->is_entry)
        unlink(file->path);
    fclose(file->stream);
    settle(file->folder);
}

/* The entries whose checksums this process knows to be right. Another may take an entry's slot. */
static _Atomic uint64_t checked[1 << 14];

static uint64_t identity_of(const char *name, const struct stat *status)
{
    return number_of(name) ^ (uint64_t)status->st_ino << 32 ^ (uint64_t)status->st_mtime << 16 ^
           (uint64_t)status->st_size << 24;
}

static bool is_intact(FILE *stream, const char *name, const struct stat *status)
{
    _Atomic uint64_t *slot = &checked[number_of(name) % TL_COUNT(checked)];
    if (*slot == identity_of(name, status))
        return true;

    uint32_t crc = 0;
    if (!tl_file_crc32(stream, 0, (size_t)status->st_size, &crc) ||
        (time_t)(crc & CRC_MASK) != status->st_mtime)
        return false;
    *slot = identity_of(name, status);
    return true;
}

tl_cached tl_cache_find(tl_ctx *ctx, const char *key)
{
    const char *name = name_of(ctx, key);
    tl_cache_draft *file = TL_NEW(ctx, tl_cache_draft, 1);
    *file = (tl_cache_draft){.folder = open_folder(ctx), .is_entry = true};
    file->path = tl_format(ctx, "%s/%s", file->folder, name);
    file->stream = tl_ok(ctx) ? fopen(file->path, "rbe") : NULL;
    if (!file->stream)
        return (tl_cached){0};
    tl_own(ctx, file, close_file);

    /* It may have been evicted before the lock was taken. */
    int descriptor = fileno(file->stream);
    struct stat status;
    if (flock(descriptor, LOCK_SH) != 0 || fstat(descriptor, &status) != 0 || status.st_nlink == 0 ||
        !is_intact(file->stream, name, &status))
        return (tl_cached){0};
    futimens(descriptor, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return (tl_cached){.stream = file->stream, .path = file->path};
}

/* A draft has a name like any entry's, and its full size from the start. So one that a killed process has
 * left is counted and evicted like them. */
tl_cache_draft *tl_cache_start(tl_ctx *ctx, int64_t size)
{
    tl_cache_draft *draft = TL_NEW(ctx, tl_cache_draft, 1);
    *draft = (tl_cache_draft){.folder = open_folder(ctx), .reserved = size};
    draft->path = tl_format(ctx, "%s/%s", draft->folder, name_of(ctx, tl_random_id(ctx)));

    tl_scope scope = tl_scope_open(ctx);
    add_to_count(ctx, draft->folder, lock_byte(ctx, draft->folder, COUNT_LOCK), on_disk(size));
    int descriptor = tl_ok(ctx) ? open(draft->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    draft->stream = descriptor >= 0 ? fdopen(descriptor, "w+") : NULL;
    check_done(ctx, draft->folder,
               draft->stream && flock(descriptor, LOCK_SH) == 0 && ftruncate(descriptor, size) == 0);
    tl_scope_close(ctx, scope);

    if (draft->stream)
        tl_own(ctx, draft, close_file);
    return draft;
}

void tl_cache_append(tl_ctx *ctx, tl_cache_draft *draft, const char *bytes, size_t size)
{
    for (size_t done = 0; tl_ok(ctx) && done < size;) {
        ssize_t count = pwrite(fileno(draft->stream), bytes + done, size - done, draft->size + (off_t)done);
        check_done(ctx, draft->folder, count > 0);
        done += (size_t)count;
    }
    draft->crc = (uint32_t)crc32_z(draft->crc, (const Bytef *)bytes, size);
    draft->size += (int64_t)size;
}

uint32_t tl_cache_draft_crc(const tl_cache_draft *draft)
{
    return draft->crc;
}

tl_cached tl_cache_publish(tl_ctx *ctx, tl_cache_draft *draft, const char *key)
{
    if (!tl_ok(ctx))
        return (tl_cached){0};
    const char *name = name_of(ctx, key), *path = tl_format(ctx, "%s/%s", draft->folder, name);
    const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_sec = draft->crc & CRC_MASK}};
    int descriptor = fileno(draft->stream);
    struct stat status = {0};

    /* Under the lock, no eviction can miss the entry or remove another of its name in its place. */
    tl_scope scope = tl_scope_open(ctx);
    add_to_count(ctx, draft->folder, lock_byte(ctx, draft->folder, COUNT_LOCK),
                 TL_MAX(draft->size - draft->reserved, 0));
    check_done(ctx, draft->folder,
               tl_ok(ctx) && futimens(descriptor, times) == 0 && fstat(descriptor, &status) == 0 &&
                   rename(draft->path, path) == 0);
    tl_scope_close(ctx, scope);
    if (!tl_ok(ctx))
        return (tl_cached){0};

    draft->is_entry = true;
    checked[number_of(name) % TL_COUNT(checked)] = identity_of(name, &status);
    return (tl_cached){.stream = draft->stream, .path = path};
}
