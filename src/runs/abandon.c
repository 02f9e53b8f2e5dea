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
    int step = tl_json_int(run->record, "going_back.step", -1);
    return step >= 0 ? tl_format(ctx, "%d", step) : NULL;
}

static const char *numbered_folder(tl_ctx *ctx, const tl_run *run, int number)
{
    return tl_run_path(ctx, run, tl_format(ctx, TL_ABANDONED "/%d", number));
}

/* Notes the step and the folder, which it returns, and best weights that are about to be left behind. */
static const char *record_intent(tl_ctx *ctx, tl_run *run, int step)
{
    int unused = 1;
    while (tl_path_exists(numbered_folder(ctx, run, unused)))
        unused++;
    int number = tl_json_int(run->record, "going_back.folder", unused);
    json_object_set_new(run->record, "going_back", json_pack("{si si}", "step", step, "folder", number));

    json_t *best = tl_json_at(tl_folder_glance(ctx, tl_run_path(ctx, run, TL_BEST_FILE)), "best");
    if (tl_json_int(best, "step", -1) > step && !tl_json_at(run->record, "abandoned_best")) {
        json_object_set_new(best, "abandoned", json_integer(number));
        json_object_set(run->record, "abandoned_best", best);
    }
    tl_run_write_record(ctx, run);
    return numbered_folder(ctx, run, number);
}

/* Gives the file a second name in the folder, unless an earlier attempt has. */
static void keep_in(tl_ctx *ctx, const char *folder, const char *path)
{
    const char *kept = tl_format(ctx, "%s/%s", folder, tl_path_name(ctx, path));
    if (!tl_ok(ctx) || !tl_path_exists(path) || tl_path_exists(kept))
        return;
    tl_make_folder(ctx, folder);
    tl_check(ctx, link(path, kept) == 0 && tl_path_sync(folder) && tl_path_sync(tl_path_parent(ctx, folder)),
             "cannot write %s: %s", kept, strerror(errno));
}

const char *tl_abandon_after(tl_ctx *ctx, tl_run *run, const char *checkpoint, int step, bool rows)
{
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return NULL;
    const char *last = tl_run_checkpoint(ctx, run),
               *own = tl_run_path(ctx, run, tl_folder_step_file(ctx, step));
    tl_run_link(ctx, checkpoint, own);
    const char *folder = record_intent(ctx, run, step);

    /* Every file has its new name on disk before any loses its old one. */
    tl_paths steps = tl_run_step_files(ctx, run);
    for (size_t i = 0; i < steps.count; i++)
        if (tl_step_of(tl_path_name(ctx, steps.items[i])) > step)
            keep_in(ctx, folder, steps.items[i]);
    if (tl_json_int(tl_folder_glance(ctx, last), "step", -1) != step)
        keep_in(ctx, folder, last);
    if (tl_json_int(run->record, "abandoned_best.abandoned", 0) ==
        tl_json_int(run->record, "going_back.folder", -1))
        keep_in(ctx, folder, tl_run_path(ctx, run, TL_BEST_FILE));

    tl_run_link(ctx, own, last);
    for (size_t i = 0; i < steps.count; i++)
        if (tl_step_of(tl_path_name(ctx, steps.items[i])) > step)
            tl_check(ctx, unlink(steps.items[i]) == 0, "cannot move %s: %s", steps.items[i], strerror(errno));
    if (rows)
        tl_journal_rewind(ctx, run->folder, step, folder);

    if (!tl_ok(ctx))
        return NULL;
    json_object_del(run->record, "going_back");
    tl_run_note_last(ctx, run, tl_folder_glance(ctx, last));
    return tl_path_exists(folder) ? folder : NULL;
}
