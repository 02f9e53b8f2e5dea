#include "base/opened.h"

#include "base/file.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

char *tl_opened_sha256(tl_ctx *ctx, const tl_opened *file)
{
    enum { BLOCK = 1 << 20, DIGEST = 32 };
    char *hex = TL_NEW(ctx, char, 2 * DIGEST + 1);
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

    for (size_t i = 0; i < DIGEST; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return hex;
}
