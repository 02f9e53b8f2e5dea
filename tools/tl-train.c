#include "api/tasks.h"
#include "cli.h"
#include "recipe/command_line.h"
#include "train/stages.h"

enum { RESUME, STEP };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    tl_query query = {.id = arguments->options[RESUME],
                      .step = tl_step_option(ctx, arguments->options[STEP])};
    if (query.step && !query.id)
        tl_fail_usage(ctx, "--step goes with --resume; for the length of a run, set train.steps");

    const json_t *settings = tl_command_line_settings(ctx, arguments->words, arguments->n_words);
    tl_train_options options = {.settings = settings, .command = arguments->command, .catches_signals = true};
    return query.id ? tl_resume(ctx, tl_tasks, query, options) : tl_train(ctx, tl_tasks, options);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-train",
        .usage = "[--resume ID] SETTINGS",
        .summary = "Trains a model from scratch, or continues a run exactly.",
        .options = {[RESUME] = {"resume", "ID",
                                "continue this run: its id, the id's first characters, or its folder"},
                    [STEP] = {"step", "N", "resume from this kept step, or from 'best'"}},
        .has_settings = true,
        .has_ranks = true,
        .run = run,
        .print = tl_summary_print,
    };
    return tl_main(&command, argc, argv);
}
