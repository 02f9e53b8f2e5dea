#include "api/tasks.h"
#include "cli.h"
#include "recipe/command_line.h"
#include "train/stages.h"

enum { DOMAIN };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const json_t *settings = tl_command_line_settings(ctx, arguments->words + 1, arguments->n_words - 1);
    tl_train_options options = {.settings = settings,
                                .domain = arguments->options[DOMAIN],
                                .command = arguments->command,
                                .catches_signals = true};
    return tl_warm_start(ctx, tl_tasks, arguments->words[0], options);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-warmstart",
        .usage = "CKPT SETTINGS",
        .summary = "Fine-tunes the weights of an Anemoi or tlkit checkpoint in a new run, with a new "
                   "optimiser and schedule.",
        .options = {[DOMAIN] = {"domain", "NAME", "keep only this one of the checkpoint's domains"}},
        .least_words = 1,
        .has_settings = true,
        .shown_settings = {.without = TL_FROM_SCRATCH},
        .has_ranks = true,
        .run = run,
        .print = tl_summary_print,
    };
    return tl_main(&command, argc, argv);
}
