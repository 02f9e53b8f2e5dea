#include "api/tasks.h"
#include "cli.h"
#include "recipe/command_line.h"
#include "train/stages.h"

enum { RUN_ID, STEP, SEARCH, DOMAIN };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    tl_query query = {.id = arguments->options[RUN_ID],
                      .step = arguments->options[STEP],
                      .search = arguments->options[SEARCH]};
    tl_step_option(ctx, query.step); /* refuses anything but a step */
    if (!query.id)
        tl_fail_usage(ctx, "--run-id is missing; to start from a file, use tl-warmstart");

    const json_t *settings = tl_command_line_settings(ctx, arguments->words, arguments->n_words);
    tl_train_options options = {.settings = settings,
                                .domain = arguments->options[DOMAIN],
                                .command = arguments->command,
                                .catches_signals = true};
    return tl_ok(ctx) ? tl_fork(ctx, tl_tasks, query, options) : NULL;
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-fork",
        .usage = "--run-id ID SETTINGS",
        .summary = "Starts a new run from the weights and the recipe of another, found on disk or on the "
                   "MLflow server.\n"
                   "train.keep_moments=true takes over its optimiser too.",
        .options =
            {[RUN_ID] = {"run-id", "ID",
                         "the parent run's id in tlkit, MLflow or Anemoi, or its first characters"},
             [STEP] = {"step", "N", "start from this kept step of the parent, or from 'best' or 'last'"},
             [SEARCH] = {"search", "FOLDER",
                         "look for the parent here, before the output folder and the working directory"},
             [DOMAIN] = {"domain", "NAME", "keep only this one of the parent's domains"}},
        .has_settings = true,
        .shown_settings = {.without = TL_FROM_SCRATCH},
        .has_ranks = true,
        .run = run,
        .print = tl_summary_print,
    };
    return tl_main(&command, argc, argv);
}
