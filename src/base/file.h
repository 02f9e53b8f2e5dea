/* file.h: reading files, and writing them so that a crash leaves the old version or the new one. */
#pragma once
#include "base/temporary.h"

typedef struct {
    const char *data;
    size_t size;
} tl_bytes;

/* A regular file. `size` may be NULL. */
FILE *tl_file_open(tl_ctx *ctx, const char *path, size_t *size);
/* The content, followed by a NUL. Files over `limit` bytes are refused. */
char *tl_file_read(tl_ctx *ctx, const char *path, size_t limit, size_t *size);
/* The content of a regular file, which is read only as it is used. Empty after an error. */
tl_bytes tl_file_map(tl_ctx *ctx, const char *path);
/* Of a file of /proc or /sys: the numbers after the label at the start of a line. Any that are not there keep
 * their values. */
void tl_read_numbers(const char *path, const char *label, double *numbers, int count);
/* 64 hexadecimal digits. */
char *tl_file_sha256(tl_ctx *ctx, const char *path);
char *tl_sha256(tl_ctx *ctx, tl_bytes bytes);
bool tl_path_exists(const char *path);
bool tl_is_folder(const char *path);
bool tl_is_file(const char *path);
/* A relative path is taken from `folder`, or from the working directory if that is NULL. Expands "~/". */
char *tl_path_absolute(tl_ctx *ctx, const char *folder, const char *path);
/* Absolute, and without links or "..": where the path leads once its folders have been made. */
char *tl_path_resolve(tl_ctx *ctx, const char *path);
char *tl_path_parent(tl_ctx *ctx, const char *path);
char *tl_path_name(tl_ctx *ctx, const char *path);

typedef struct {
    char **items;
    size_t count;
} tl_paths;

/* Sorted. Wildcards in the folder's own name stand for themselves. */
tl_paths tl_glob(tl_ctx *ctx, const char *folder, const char *pattern);
/* Held until the scope closes or the process ends. False, without an error, if another holds it. */
bool tl_file_lock(tl_ctx *ctx, const char *path);
/* Waits until the file or folder is on disk. Sets errno if that fails. */
bool tl_path_sync(const char *path);
/* With its parents. */
void tl_make_folder(tl_ctx *ctx, const char *path);

/* A file or folder under a temporary name. Unless it has been published, it is removed with its scope, or
 * when a signal ends the process. */
typedef struct {
    const char *path, *temporary;
    FILE *stream;
} tl_draft;

/* Only chooses the name: the caller creates draft->temporary. */
tl_draft *tl_draft_name(tl_ctx *ctx, const char *path);
/* Also opens draft->stream. */
tl_draft *tl_draft_open(tl_ctx *ctx, const char *path);
void tl_draft_write(tl_ctx *ctx, tl_draft *draft, const void *bytes, size_t size);
/* Fails if any write to draft->stream has failed. */
void tl_draft_flush(tl_ctx *ctx, tl_draft *draft);
/* After a failed write whose cause is lost: what stops more from being written, such as a full disk, or else
 * `otherwise`. It spoils the draft. */
const char *tl_draft_obstacle(const tl_draft *draft, const char *otherwise);
/* Syncs, then renames. Does nothing after an error. */
void tl_draft_publish(tl_ctx *ctx, tl_draft *draft);
/* The same for files that belong together: none appears until all are on disk. */
void tl_draft_publish_all(tl_ctx *ctx, tl_draft *const *drafts, size_t count);
/* The same for a folder, which takes the place of whatever is there. */
void tl_draft_publish_over(tl_ctx *ctx, tl_draft *draft);
void tl_file_write(tl_ctx *ctx, const char *path, const void *bytes, size_t size);
