/* draft.h: writing files so that a crash leaves the old version or the new one. */
#pragma once
#include "base/temporary.h"

/* A file or folder that is written under a temporary name beside `path`. Unless it has been published, it is
 * removed when its scope closes, or when a signal ends the process. */
typedef struct {
    const char *path, *temporary;
    FILE *stream;
} tl_draft;

/* Only chooses the temporary name. The caller creates the file or folder draft->temporary. */
tl_draft *tl_draft_name(tl_ctx *ctx, const char *path);
/* Chooses the temporary name, creates the file and opens draft->stream. */
tl_draft *tl_draft_open(tl_ctx *ctx, const char *path);
/* Opens a file beside `path` for writing and reading back. It has no name, and cannot be published. */
tl_draft *tl_draft_open_nameless(tl_ctx *ctx, const char *path);
void tl_draft_write(tl_ctx *ctx, tl_draft *draft, const void *bytes, size_t size);
/* Flushes draft->stream, and fails if any write to it has failed. */
void tl_draft_flush(tl_ctx *ctx, tl_draft *draft);
/* Finds the cause of a failed write whose errno is lost, by appending to the draft, which spoils it. Returns
 * the system's message, such as that of a full disk, or `otherwise` if appending works. */
const char *tl_draft_obstacle(const tl_draft *draft, const char *otherwise);

/* Waits until the draft is on disk, and then renames it to its path. Does nothing after an error. */
void tl_draft_publish(tl_ctx *ctx, tl_draft *draft);
/* Publishes files that belong together. None appears until all are on disk. */
void tl_draft_publish_all(tl_ctx *ctx, tl_draft *const *drafts, size_t count);
/* Publishes a folder, which takes the place of whatever is at its path. */
void tl_draft_publish_over(tl_ctx *ctx, tl_draft *draft);
