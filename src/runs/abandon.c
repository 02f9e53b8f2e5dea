#include "runs/abandon.h"

#include "base/file.h"
#include "checkpoint/folder.h"
#include "parallel/comm.h"
#include "runs/find.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

const char *tl_abandon_pending(tl_ctx *ctx, const tl_run *run)
{
    return run->going_back.step >= 0 ? tl_format(ctx, "%lld", (long long)run->going_back.step) : NULL;
}

static const char *numbered_folder(tl_ctx *ctx, const tl_run *run, int number)
{
    return tl_run_path(ctx, run, tl_format(ctx, TL_ABANDONED "/%d", number));
}

static const tl_run_state *state_of(tl_ctx *ctx, const char *checkpoint)
{
    return tl_run_state_load(ctx, tl_folder_glance(ctx, checkpoint));
}

/* Writes into run.json the step to go back to, the folder for what follows it, and any best weights that are
 * about to be left behind. An attempt that was cut short has chosen the folder already. */
static void record_intent(tl_ctx *ctx, tl_run *run, int step)
{
    run->going_back.step = step;
    if (run->going_back.folder == 0) {
        run->going_back.folder = 1;
        while (tl_path_exists(numbered_folder(ctx, run, run->going_back.folder)))
            run->going_back.folder++;
    }

    tl_best best = state_of(ctx, tl_run_path(ctx, run, TL_BEST_FILE))->best;
    if (best.step > step && run->abandoned_best.step < 0) {
        run->abandoned_best = best;
        run->abandoned_best.abandoned = run->going_back.folder;
    }
    tl_run_write_record(ctx, run);
}

/* Gives the file a second name in the folder, unless an earlier attempt has. */
static void keep_in(tl_ctx *ctx, const char *folder, const char *path)
{
    const char *kept = tl_format(ctx, "%s/%s", folder, tl_path_name(ctx, path));
    if (!tl_ok(ctx) || !tl_path_exists(path) || tl_path_exists(kept))
        return;
    tl_path_make_folder(ctx, folder);
    tl_check(ctx, link(path, kept) == 0 && tl_path_sync(folder) && tl_path_sync(tl_path_parent(ctx, folder)),
             "cannot write %s: %s", kept, strerror(errno));
}

/* The paths of the checkpoints of later steps than this. */
static tl_paths later_steps(tl_ctx *ctx, const tl_run *run, int step)
{
    tl_paths all = tl_run_step_files(ctx, run);
    tl_paths later = {.items = TL_NEW(ctx, char *, all.count)};
    for (size_t i = 0; i < all.count; i++)
        if (tl_find_step_in_name(tl_path_name(ctx, all.items[i])) > step)
            later.items[later.count++] = all.items[i];
    return later;
}

const char *tl_abandon_after(tl_ctx *ctx, tl_run *run, const char *checkpoint, int step, tl_abandoned what)
{
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return NULL;
    const char *last = tl_run_checkpoint(ctx, run);
    const char *of_step = tl_run_path(ctx, run, tl_folder_step_file(ctx, step));
    tl_run_link(ctx, checkpoint, of_step);
    record_intent(ctx, run, step);
    const char *folder = numbered_folder(ctx, run, run->going_back.folder);

    /* Every file has its new name on disk before any loses its old one. */
    tl_paths later = later_steps(ctx, run, step);
    for (size_t i = 0; i < later.count; i++)
        keep_in(ctx, folder, later.items[i]);
    if (tl_json_int(tl_folder_glance(ctx, last), "step", -1) != step)
        keep_in(ctx, folder, last);
    if (run->abandoned_best.abandoned == run->going_back.folder)
        keep_in(ctx, folder, tl_run_path(ctx, run, TL_BEST_FILE));

    tl_run_link(ctx, of_step, last);
    for (size_t i = 0; i < later.count; i++)
        tl_check(ctx, unlink(later.items[i]) == 0, "cannot move %s: %s", later.items[i], strerror(errno));
    if (what == TL_CHECKPOINTS_AND_METRICS)
        tl_journal_rewind(ctx, run->folder, step, folder);
    if (!tl_ok(ctx))
        return NULL;

    run->going_back.step = -1;
    run->going_back.folder = 0;
    tl_run_note_last(ctx, run, state_of(ctx, last));
    return tl_path_exists(folder) ? folder : NULL;
}
