#include "base/file.h"

#include "base/opened.h"
#include "base/random.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <openssl/evp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void close_stream(void *stream)
{
    fclose(stream);
}

FILE *tl_file_open(tl_ctx *ctx, const char *path, size_t *size)
{
    struct stat status;
    if (!tl_require(ctx, stat(path, &status) == 0, "cannot open %s: %s; check the path", path,
                    strerror(errno)) ||
        !tl_require(ctx, S_ISREG(status.st_mode), "%s is not a file; check the path", path))
        return NULL;
    FILE *stream = tl_own(ctx, fopen(path, "rbe"), close_stream);
    tl_check(ctx, stream, "cannot open %s: %s; check its permissions", path, strerror(errno));
    if (size)
        *size = (size_t)status.st_size;
    return stream;
}

char *tl_file_read(tl_ctx *ctx, const char *path, size_t limit, size_t *size)
{
    *size = 0;
    tl_scope scope = tl_scope_open(ctx);
    FILE *stream = tl_file_open(ctx, path, size);
    char *content = NULL;
    if (stream &&
        tl_require(ctx, *size <= limit, "%s has %zu bytes, over the limit of %zu", path, *size, limit)) {
        content = tl_calloc(*size + 1, 1);
        tl_check(ctx, fread(content, 1, *size, stream) == *size, "cannot read %s: %s", path, strerror(errno));
    }
    tl_scope_close(ctx, scope);
    tl_own(ctx, content, free);
    return tl_ok(ctx) ? content : NULL;
}

static void unmap(void *object)
{
    const tl_bytes *bytes = object;
    munmap((void *)bytes->data, bytes->size);
}

tl_bytes tl_file_map(tl_ctx *ctx, const char *path)
{
    size_t size = 0;
    FILE *stream = tl_file_open(ctx, path, &size);
    if (!stream || size == 0)
        return (tl_bytes){"", 0};
    const char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fileno(stream), 0);
    if (!tl_require(ctx, data != MAP_FAILED, "cannot read %s: %s", path, strerror(errno)))
        return (tl_bytes){"", 0};

    tl_bytes *bytes = TL_NEW(ctx, tl_bytes, 1);
    *bytes = (tl_bytes){data, size};
    return *(tl_bytes *)tl_own(ctx, bytes, unmap);
}

void tl_read_numbers(const char *path, const char *label, double *numbers, int count)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return;
    char line[512];
    const char *at = NULL;
    while (!at && fgets(line, sizeof line, stream))
        at = tl_after(line, label);
    fclose(stream);
    for (int i = 0; at && i < count; i++) {
        char *end;
        double number = strtod(at, &end);
        numbers[i] = end > at ? number : numbers[i];
        at = end;
    }
}

enum { DIGEST = 32, DIGITS = 2 * DIGEST };

char *tl_sha256(tl_ctx *ctx, tl_bytes bytes)
{
    unsigned char digest[EVP_MAX_MD_SIZE] = {0};
    tl_check(ctx, EVP_Digest(bytes.data, bytes.size, digest, NULL, EVP_sha256(), NULL),
             "cannot compute a SHA-256");

    char *hex = TL_NEW(ctx, char, DIGITS + 1);
    for (size_t i = 0; i < DIGEST; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return hex;
}

char *tl_file_sha256(tl_ctx *ctx, const char *path)
{
    char *hex = TL_NEW(ctx, char, DIGITS + 1);
    tl_scope scope = tl_scope_open(ctx);
    memcpy(hex, tl_opened_sha256(ctx, tl_opened_new(ctx, path)), DIGITS + 1);
    tl_scope_close(ctx, scope);
    return hex;
}

bool tl_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool tl_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool tl_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

char *tl_path_absolute(tl_ctx *ctx, const char *folder, const char *path)
{
    const char *home = getenv("HOME");
    if (home && strncmp(path, "~/", 2) == 0)
        return tl_format(ctx, "%s%s", home, path + 1);
    if (path[0] == '/')
        return tl_format(ctx, "%s", path);
    char *real = tl_own(ctx, realpath(folder ? folder : ".", NULL), free);
    if (!tl_require(ctx, real, "cannot find the folder of %s: %s", path, strerror(errno)))
        return tl_format(ctx, "%s", path);
    for (; strncmp(path, "../", 3) == 0; path += 3)
        real = dirname(real);
    return tl_format(ctx, "%s/%s", real[1] ? real : "", path);
}

char *tl_path_resolve(tl_ctx *ctx, const char *path)
{
    char *resolved = tl_path_absolute(ctx, NULL, path[0] == '/' ? "/" : "."),
         *rest = tl_format(ctx, "%s", path);
    for (const char *name = "."; name; name = strtok_r(NULL, "/", &rest)) {
        char *joined = tl_format(ctx, "%s/%s", resolved, name),
             *real = tl_own(ctx, realpath(joined, NULL), free);
        if (real)
            resolved = real;
        else if (tl_equal(name, ".."))
            resolved = tl_path_parent(ctx, resolved);
        else if (!tl_equal(name, "."))
            resolved = tl_equal(resolved, "/") ? joined + 1 : joined;
    }
    return resolved;
}

char *tl_path_parent(tl_ctx *ctx, const char *path)
{
    return dirname(tl_format(ctx, "%s", path));
}

char *tl_path_name(tl_ctx *ctx, const char *path)
{
    return basename(tl_format(ctx, "%s", path));
}

static void release_glob(void *found)
{
    globfree(found);
}

tl_paths tl_glob(tl_ctx *ctx, const char *folder, const char *pattern)
{
    char *escaped = TL_NEW(ctx, char, 2 * strlen(folder) + 1), *to = escaped;
    for (const char *c = folder; *c; *to++ = *c++)
        if (strchr("*?[\\", *c))
            *to++ = '\\';
    glob_t *found = tl_own(ctx, TL_NEW(ctx, glob_t, 1), release_glob);
    glob(tl_format(ctx, "%s/%s", escaped, pattern), 0, NULL, found);
    return (tl_paths){found->gl_pathv, found->gl_pathc};
}

static void close_descriptor(void *descriptor)
{
    close(*(int *)descriptor);
}

bool tl_file_lock(tl_ctx *ctx, const char *path)
{
    int *descriptor = TL_NEW(ctx, int, 1);
    if (!tl_require(ctx, (*descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) >= 0,
                    "cannot write %s: %s", path, strerror(errno)))
        return false;
    tl_own(ctx, descriptor, close_descriptor);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0)
        return true;
    tl_check(ctx, errno == EWOULDBLOCK,
             "cannot lock %s: %s; use a file system with locks (Lustre needs the mount option flock)", path,
             strerror(errno));
    return false;
}

void tl_make_folder(tl_ctx *ctx, const char *path)
{
    char *prefix = tl_format(ctx, "%s/", path);
    for (char *end = strchr(prefix + 1, '/'); end; end = strchr(end + 1, '/')) {
        *end = '\0';
        tl_check(ctx, mkdir(prefix, 0777) == 0 || tl_is_folder(prefix), "cannot create the folder %s: %s",
                 prefix, strerror(errno));
        *end = '/';
    }
}

static void discard(void *object)
{
    tl_draft *draft = object;
    if (draft->stream)
        fclose(draft->stream);
}

tl_draft *tl_draft_name(tl_ctx *ctx, const char *path)
{
    tl_draft *draft = TL_NEW(ctx, tl_draft, 1);
    draft->path = tl_format(ctx, "%s", path);
    draft->temporary = tl_format(ctx, "%s/.%s.%.8s.part", tl_path_parent(ctx, path), tl_path_name(ctx, path),
                                 tl_random_id(ctx));
    tl_temporary_own(ctx, draft->temporary);
    return tl_own(ctx, draft, discard);
}

tl_draft *tl_draft_open(tl_ctx *ctx, const char *path)
{
    tl_draft *draft = tl_draft_name(ctx, path);
    if (tl_ok(ctx))
        draft->stream = fopen(draft->temporary, "wbxe");
    tl_check(ctx, draft->stream, "cannot write %s: %s", path, strerror(errno));
    return draft;
}

void tl_draft_write(tl_ctx *ctx, tl_draft *draft, const void *bytes, size_t size)
{
    tl_check(ctx, size == 0 || fwrite(bytes, 1, size, draft->stream) == size, "cannot write %s: %s",
             draft->path, strerror(errno));
}

void tl_draft_flush(tl_ctx *ctx, tl_draft *draft)
{
    tl_check(ctx, fflush(draft->stream) == 0, "cannot write %s: %s", draft->path, strerror(errno));
    if (tl_ok(ctx) && ferror(draft->stream))
        tl_fail(ctx, "cannot write %s: %s", draft->path, tl_draft_obstacle(draft, "a write failed"));
}

const char *tl_draft_obstacle(const tl_draft *draft, const char *otherwise)
{
    enum { BLOCKS = 16 };
    static const char block[1 << 12];
    int descriptor = open(draft->temporary, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    bool written = descriptor >= 0;
    for (int b = 0; written && b < BLOCKS; b++)
        written = write(descriptor, block, sizeof block) >= 0;

    const char *obstacle = written && fsync(descriptor) == 0 ? otherwise : strerror(errno);
    if (descriptor >= 0)
        close(descriptor);
    return obstacle;
}

bool tl_path_sync(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    /* EINVAL: the file system has nothing to sync, as some network ones say of folders. */
    bool synced = fsync(descriptor) == 0 || errno == EINVAL;
    close(descriptor);
    return synced;
}

static void finish(tl_ctx *ctx, tl_draft *draft)
{
    if (draft->stream)
        tl_draft_flush(ctx, draft);
    bool closed = !draft->stream || fclose(draft->stream) == 0;
    draft->stream = NULL;
    tl_check(ctx, closed && tl_path_sync(draft->temporary), "cannot write %s: %s", draft->path,
             strerror(errno));
}

/* For renames that a signal must not part. Returns the mask to restore. */
static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

static void sync_name(tl_ctx *ctx, const tl_draft *draft)
{
    tl_check(ctx, tl_path_sync(tl_path_parent(ctx, draft->path)), "cannot write %s: %s", draft->path,
             strerror(errno));
}

void tl_draft_publish_all(tl_ctx *ctx, tl_draft *const *drafts, size_t count)
{
    for (size_t d = 0; d < count; d++)
        finish(ctx, drafts[d]);

    sigset_t mask = block_signals();
    for (size_t d = 0; d < count; d++)
        tl_check(ctx, rename(drafts[d]->temporary, drafts[d]->path) == 0, "cannot write %s: %s",
                 drafts[d]->path, strerror(errno));
    pthread_sigmask(SIG_SETMASK, &mask, NULL);

    for (size_t d = 0; d < count; d++)
        sync_name(ctx, drafts[d]);
}

void tl_draft_publish(tl_ctx *ctx, tl_draft *draft)
{
    tl_draft_publish_all(ctx, &draft, 1);
}

void tl_draft_publish_over(tl_ctx *ctx, tl_draft *draft)
{
    finish(ctx, draft);
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    const char *aside = tl_draft_name(ctx, draft->path)->temporary;

    sigset_t mask = block_signals();
    bool clear = rename(draft->path, aside) == 0 || errno == ENOENT;
    if (!tl_require(ctx, clear && rename(draft->temporary, draft->path) == 0, "cannot write %s: %s",
                    draft->path, strerror(errno)))
        rename(aside, draft->path);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);

    sync_name(ctx, draft);
    tl_scope_close(ctx, scope);
}

void tl_file_write(tl_ctx *ctx, const char *path, const void *bytes, size_t size)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_draft *draft = tl_draft_open(ctx, path);
    tl_draft_write(ctx, draft, bytes, size);
    tl_draft_publish(ctx, draft);
    tl_scope_close(ctx, scope);
}
