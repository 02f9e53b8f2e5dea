#include "train/failure.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/folder.h"
#include "runs/abandon.h"

/* The journal keeps its rows, which show how the run diverged. Returns the folder of the later checkpoints,
 * or NULL if there were none. */
static const char *go_back_to_sound_weights(tl_ctx *ctx, tl_run *run)
{
    const tl_run_state *last = tl_run_state_load(ctx, tl_folder_glance(ctx, tl_run_checkpoint(ctx, run)));
    const char *sound = tl_run_path(ctx, run, tl_folder_step_file(ctx, (int)last->sound_step));
    if (last->sound_step == last->step || !tl_path_exists(sound))
        return NULL;
    return tl_abandon_after(ctx, run, sound, (int)last->sound_step, TL_CHECKPOINTS_ONLY);
}

/* The advice after a divergence. It is to fork, since a resumed run cannot change its rate. */
static const char *fork_at_lower_rate(tl_ctx *ctx, const tl_training *t)
{
    const double highest_advised = 1e-3;
    const char *output = tl_format(ctx, "output=%s", tl_path_parent(ctx, t->run->folder));
    return tl_format(ctx, "To train %s on from it at a lower rate, run: tl-fork --run-id %s %s train.lr=%g",
                     t->run->plan ? "this stage" : "the model", t->run->id, tl_shell_word(ctx, output),
                     fmin(t->job->recipe->train.lr / 10, highest_advised));
}

void tl_failure_explain(tl_ctx *ctx, const tl_training *t, bool diverged)
{
    tl_run *run = t->run;
    const char *problem = tl_recover(ctx);
    const char *set_aside = diverged ? go_back_to_sound_weights(ctx, run) : NULL;
    if (!tl_ok(ctx)) {
        const char *second = tl_recover(ctx);
        problem = tl_format(ctx, "%s. Going back to sound weights failed: %s", problem, second);
    }

    const char *kept = "The previous checkpoint is kept";
    if (set_aside)
        kept = "The last sound checkpoint is kept";
    else if (run->saved_step == t->state->step)
        kept = "The run is saved";
    const char *later = set_aside ? tl_format(ctx, "; later ones are in %s", set_aside) : "";
    const char *remedy = diverged ? fork_at_lower_rate(ctx, t)
                                  : tl_format(ctx, "Once the cause is mended, run: tl-train --resume %s",
                                              tl_shell_word(ctx, run->folder));
    tl_fail(ctx, "%s. %s: %s, of step %lld%s. %s", problem, kept, tl_run_checkpoint(ctx, run),
            (long long)run->saved_step, later, remedy);
}
