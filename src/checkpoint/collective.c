#include "checkpoint/collective.h"

#include "parallel/comm.h"

enum { ATTEMPTS = 20 };

/* The description has the run, the step and the loss, so it tells any two checkpoints apart. */
static bool ranks_agree(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    if (tl_comm_own().size == 1)
        return true;
    json_t *own = checkpoint ? checkpoint->description : NULL;
    const json_t *leader = tl_comm_share(ctx, own);
    return !tl_comm_any(ctx, !json_equal(own, leader));
}

tl_checkpoint *tl_checkpoint_open_collective(tl_ctx *ctx, tl_checkpoint_opener *opener, const char *path,
                                             const json_t *settings)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_checkpoint *checkpoint = opener ? opener(ctx, path, settings) : tl_checkpoint_open(ctx, path);
        if (ranks_agree(ctx, checkpoint) || !tl_ok(ctx)) {
            tl_scope_merge(ctx, scope);
            return tl_ok(ctx) ? checkpoint : NULL;
        }
        tl_scope_close(ctx, scope);
    }

    tl_fail(ctx, "the ranks read different checkpoints from %s; give all of them the same file", path);
    return NULL;
}
