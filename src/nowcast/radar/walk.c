/* Finding radar files. Declared in files.h and radar.h. */
#include "base/file.h"
#include "base/text.h"
#include "formats/netcdf_lock.h"
#include "formats/short_names.h"
#include "nowcast/radar/files.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_DEPTH = 16 };

typedef struct {
    bool (*visit)(tl_ctx *ctx, const char *file, void *payload);
    void *payload;
} visitor;

/* Hidden files, Zarr stores and unfinished downloads in a folder do not count. */
static bool walk(tl_ctx *ctx, const char *path, int depth, const visitor *v)
{
    tl_scope scope = tl_scope_open(ctx);
    struct stat status;
    bool goes_on = true, exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode)) {
        tl_check(ctx, depth < MAX_DEPTH, "%s lies over %d folders deep; does a link lead back?", path,
                 MAX_DEPTH);
        tl_check(ctx, access(path, R_OK | X_OK) == 0, "cannot list %s; check its permissions", path);
        tl_paths entries = tl_ok(ctx) && !tl_is_zarr(path) ? tl_glob(ctx, path, "*") : (tl_paths){0};
        for (size_t i = 0; goes_on && i < entries.count; i++)
            goes_on = walk(ctx, entries.items[i], depth + 1, v);
    } else if (depth == 0 || ((!exists || S_ISREG(status.st_mode)) &&
                              !tl_among(tl_lower(ctx, tl_last_part(path)), "tmp part partial crdownload"))) {
        goes_on = v->visit(ctx, path, v->payload);
    }
    tl_scope_close(ctx, scope);
    return goes_on && tl_ok(ctx);
}

void tl_radar_walk(tl_ctx *ctx, const char *path, bool (*visit)(tl_ctx *ctx, const char *file, void *payload),
                   void *payload)
{
    visitor v = {visit, payload};
    if (tl_path_exists(path)) {
        walk(ctx, path, 0, &v);
        return;
    }
    glob_t found = {0};
    glob(path, GLOB_TILDE, NULL, &found);
    tl_check(ctx, found.gl_pathc > 0, "%s %s; check the path", path,
             strpbrk(path, "*?[") ? "matches no file" : "does not exist");
    for (size_t i = 0; i < found.gl_pathc && walk(ctx, found.gl_pathv[i], 1, &v);)
        i++;
    globfree(&found);
}

typedef struct {
    tl_probed probed;
    int patience; /* files of other kinds that may still come first */
} search;

static bool probe(tl_ctx *ctx, const char *file, void *payload)
{
    search *s = payload;
    tl_netcdf_lock();
    s->probed = tl_composite_probe(ctx, file);
    tl_netcdf_unlock();
    return s->probed != TL_ONLY_RADAR && (s->patience -= s->probed == TL_SOME_DATA ? 32 : 1) > 0;
}

bool tl_is_radar(tl_ctx *ctx, const char *path)
{
    /* What is wrong with the path is for its reader to say. */
    tl_ctx quiet = {0};
    search s = {TL_NO_DATA, 256};
    if (tl_ok(ctx))
        tl_radar_walk(&quiet, path, probe, &s);
    tl_ctx_close(&quiet);
    return s.probed == TL_ONLY_RADAR;
}
