#include "base/path.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool tl_path_is_address(const char *text)
{
    size_t scheme = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-");
    return scheme > 1 && tl_after(text + scheme, "://");
}

void tl_path_require_local(tl_ctx *ctx, const char *path)
{
    if (tl_path_is_address(path))
        tl_fail_usage(ctx, "cannot write %s, since tlkit only reads from addresses; give a local path", path);
}

bool tl_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool tl_path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool tl_path_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

char *tl_path_absolute(tl_ctx *ctx, const char *folder, const char *path)
{
    const char *home = getenv("HOME");
    if (home && tl_after(path, "~/"))
        return tl_format(ctx, "%s%s", home, path + 1);
    if (path[0] == '/' || tl_path_is_address(path))
        return tl_format(ctx, "%s", path);

    bool is_remote = folder && tl_path_is_address(folder);
    char *real =
        is_remote ? tl_format(ctx, "%s", folder) : tl_own(ctx, realpath(folder ? folder : ".", NULL), free);
    if (!tl_require(ctx, real, "cannot find the folder of %s: %s", path, strerror(errno)))
        return tl_format(ctx, "%s", path);

    while (is_remote && tl_after(path, "./"))
        path += strlen("./");
    while (tl_after(path, "../")) {
        real = dirname(real);
        path += strlen("../");
    }
    return tl_format(ctx, "%s/%s", tl_equal(real, "/") ? "" : real, path);
}

char *tl_path_resolve(tl_ctx *ctx, const char *path)
{
    char *resolved = tl_path_absolute(ctx, NULL, path[0] == '/' ? "/" : ".");
    char *rest = tl_format(ctx, "%s", path);

    /* The first round resolves the starting folder itself. */
    for (const char *name = "."; name; name = strtok_r(NULL, "/", &rest)) {
        char *joined = tl_format(ctx, "%s/%s", resolved, name);
        char *real = tl_own(ctx, realpath(joined, NULL), free);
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

tl_paths tl_path_glob(tl_ctx *ctx, const char *folder, const char *pattern)
{
    char *escaped = TL_NEW(ctx, char, 2 * strlen(folder) + 1), *to = escaped;
    for (const char *c = folder; *c; c++) {
        if (strchr("*?[\\", *c))
            *to++ = '\\';
        *to++ = *c;
    }

    glob_t *found = tl_own(ctx, TL_NEW(ctx, glob_t, 1), release_glob);
    glob(tl_format(ctx, "%s/%s", escaped, pattern), 0, NULL, found);
    return (tl_paths){found->gl_pathv, found->gl_pathc};
}

void tl_path_make_folder(tl_ctx *ctx, const char *path)
{
    tl_path_require_local(ctx, path);
    char *prefix = tl_format(ctx, "%s/", path);
    for (char *end = strchr(prefix + 1, '/'); end; end = strchr(end + 1, '/')) {
        *end = '\0';
        tl_check(ctx, mkdir(prefix, 0777) == 0 || tl_path_is_folder(prefix),
                 "cannot create the folder %s: %s", prefix, strerror(errno));
        *end = '/';
    }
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
