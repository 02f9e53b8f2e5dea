#include "base/file.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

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

bool tl_file_read_at(FILE *stream, size_t offset, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fileno(stream), (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool tl_file_crc32(FILE *stream, size_t offset, size_t size, uint32_t *crc)
{
    Bytef block[1 << 16];
    *crc = 0;
    for (size_t done = 0; done < size; done += sizeof block) {
        size_t count = TL_MIN(size - done, sizeof block);
        if (!tl_file_read_at(stream, offset + done, block, count))
            return false;
        *crc = (uint32_t)crc32_z(*crc, block, count);
    }
    return true;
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
    tl_own(ctx, bytes, unmap);
    return *bytes;
}

void tl_file_read_numbers(const char *path, const char *label, double *numbers, int count)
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
        if (end > at)
            numbers[i] = number;
        at = end;
    }
}

static void close_descriptor(void *descriptor)
{
    close(*(int *)descriptor);
}

bool tl_file_lock(tl_ctx *ctx, const char *path)
{
    if (!tl_ok(ctx))
        return false;

    int *descriptor = TL_NEW(ctx, int, 1);
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (!tl_require(ctx, *descriptor >= 0, "cannot write %s: %s", path, strerror(errno)))
        return false;
    tl_own(ctx, descriptor, close_descriptor);

    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0)
        return true;
    tl_check(ctx, errno == EWOULDBLOCK,
             "cannot lock %s: %s; use a file system with locks (Lustre needs the mount option flock)", path,
             strerror(errno));
    return false;
}

bool tl_file_is_locked(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    bool is_locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return is_locked;
}

void tl_file_write(tl_ctx *ctx, const char *path, const void *bytes, size_t size)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_draft *draft = tl_draft_open(ctx, path);
    tl_draft_write(ctx, draft, bytes, size);
    tl_draft_publish(ctx, draft);
    tl_scope_close(ctx, scope);
}

static struct stat status_of(tl_ctx *ctx, const tl_opened *file)
{
    struct stat status = {0};
    tl_check(ctx, fstat(fileno(file->stream), &status) == 0, "cannot read %s: %s", file->path,
             strerror(errno));
    return status;
}

const tl_opened *tl_opened_new(tl_ctx *ctx, const char *path)
{
    tl_opened *file = TL_NEW(ctx, tl_opened, 1);
    file->path = tl_format(ctx, "%s", path);
    file->stream = tl_file_open(ctx, path, NULL);

    struct stat status = status_of(ctx, file);
    file->size = (size_t)status.st_size;
    file->modified = status.st_mtim;
    return file;
}

static void check_unchanged(tl_ctx *ctx, const tl_opened *file)
{
    struct stat now = status_of(ctx, file);
    bool same = (size_t)now.st_size == file->size && now.st_mtim.tv_sec == file->modified.tv_sec &&
                now.st_mtim.tv_nsec == file->modified.tv_nsec;
    tl_check(ctx, same, "%s was written to while it was read; wait until it is whole, and try again",
             file->path);
}

enum { DIGEST = 32, DIGITS = 2 * DIGEST };

static void write_digits(char hex[DIGITS + 1], const unsigned char *digest)
{
    for (size_t i = 0; i < DIGEST; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
}

char *tl_sha256(tl_ctx *ctx, tl_bytes bytes)
{
    unsigned char digest[EVP_MAX_MD_SIZE] = {0};
    tl_check(ctx, EVP_Digest(bytes.data, bytes.size, digest, NULL, EVP_sha256(), NULL),
             "cannot compute a SHA-256");

    char *hex = TL_NEW(ctx, char, DIGITS + 1);
    write_digits(hex, digest);
    return hex;
}

char *tl_opened_sha256(tl_ctx *ctx, const tl_opened *file)
{
    enum { BLOCK = 1 << 20 };
    char *hex = TL_NEW(ctx, char, DIGITS + 1);
    if (!tl_ok(ctx))
        return hex;

    tl_scope scope = tl_scope_open(ctx);
    char *block = TL_NEW(ctx, char, BLOCK);
    unsigned char digest[EVP_MAX_MD_SIZE] = {0};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool good = state && EVP_DigestInit_ex(state, EVP_sha256(), NULL);
    for (size_t done = 0; good && done < file->size;) {
        ssize_t size = pread(fileno(file->stream), block, BLOCK, (off_t)done);
        good = size > 0 && EVP_DigestUpdate(state, block, (size_t)size);
        done += (size_t)size;
    }

    check_unchanged(ctx, file);
    tl_check(ctx, good && EVP_DigestFinal_ex(state, digest, NULL), "cannot hash %s", file->path);
    EVP_MD_CTX_free(state);
    tl_scope_close(ctx, scope);

    write_digits(hex, digest);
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
