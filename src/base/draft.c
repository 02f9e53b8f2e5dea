#include "base/draft.h"

#include "base/path.h"
#include "base/random.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static void discard(void *object)
{
    tl_draft *draft = object;
    if (draft->stream)
        fclose(draft->stream);
}

tl_draft *tl_draft_name(tl_ctx *ctx, const char *path)
{
    tl_path_require_local(ctx, path);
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

tl_draft *tl_draft_open_nameless(tl_ctx *ctx, const char *path)
{
    tl_draft *draft = tl_draft_name(ctx, path);
    draft->stream = fopen(draft->temporary, "w+bxe");
    tl_check(ctx, draft->stream, "cannot write %s: %s", draft->temporary, strerror(errno));
    /* The file has no name from here on, so that not even a kill leaves it behind. */
    unlink(draft->temporary);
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

/* Closes the draft and waits until it is on disk. */
static void finish(tl_ctx *ctx, tl_draft *draft)
{
    if (draft->stream)
        tl_draft_flush(ctx, draft);
    bool closed = !draft->stream || fclose(draft->stream) == 0;
    draft->stream = NULL;
    tl_check(ctx, closed && tl_path_sync(draft->temporary), "cannot write %s: %s", draft->path,
             strerror(errno));
}

/* Keeps signals from coming between renames that belong together. Returns the mask to restore. */
static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

/* A new name is on disk only once its folder is. */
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

    /* The old version moves to another temporary name, and is removed with this scope. */
    tl_scope scope = tl_scope_open(ctx);
    const char *aside = tl_draft_name(ctx, draft->path)->temporary;

    sigset_t mask = block_signals();
    bool vacated = rename(draft->path, aside) == 0 || errno == ENOENT;
    bool published = vacated && rename(draft->temporary, draft->path) == 0;
    if (!tl_require(ctx, published, "cannot write %s: %s", draft->path, strerror(errno)))
        rename(aside, draft->path);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);

    sync_name(ctx, draft);
    tl_scope_close(ctx, scope);
}
