/* path.h: names of files, and folders. */
#pragma once
#include "base/ctx.h"

/* Whether the text is an address, such as s3://bucket/era5.zarr, and no local path. */
bool tl_path_is_address(const char *text);
/* Fails for an address. */
void tl_path_require_local(tl_ctx *ctx, const char *path);

/* These three follow links. */
bool tl_path_exists(const char *path);
bool tl_path_is_folder(const char *path);
bool tl_path_is_file(const char *path);

/* Takes a relative path from `folder`, or from the working directory if that is NULL. Expands "~/". The
 * folder may be an address, and an address stays as it is. */
char *tl_path_absolute(tl_ctx *ctx, const char *folder, const char *path);
/* Returns the absolute path without links or "..". Parts that do not exist yet are taken for plain folders.
 */
char *tl_path_resolve(tl_ctx *ctx, const char *path);
/* As dirname and basename, but on a copy. */
char *tl_path_parent(tl_ctx *ctx, const char *path);
char *tl_path_name(tl_ctx *ctx, const char *path);

typedef struct {
    char **items;
    size_t count;
} tl_paths;

/* Returns the sorted paths in the folder that match the pattern. Wildcards in the folder's own name stand for
 * themselves. */
tl_paths tl_path_glob(tl_ctx *ctx, const char *folder, const char *pattern);
/* Creates the folder and its parents, where they are missing. */
void tl_path_make_folder(tl_ctx *ctx, const char *path);
/* Waits until the file or folder is on disk. Returns false and sets errno if that fails. */
bool tl_path_sync(const char *path);
