#include "cli.h"

#include "base/yaml.h"
#include "nowcast/checkpoint.h"
#include "nowcast/training/plan.h"
#include "plan/print.h"
#include "plan/report.h"
#include "recipe/command_line.h"
#include "recipe/recipe.h"

#include <string.h>

enum { RANKS };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    int ranks = tl_whole_option(ctx, "ranks", arguments->options[RANKS], 1, 1 << 16, 0);

    /* The first word may be a checkpoint, a YAML file that describes one, or already a part of the settings.
     */
    const char *first = arguments->n_words > 0 ? arguments->words[0] : NULL;
    bool is_checkpoint = first && tl_command_line_names_a_base(first);
    bool is_yaml = first && tl_yaml_has_suffix(first) && !strchr(first, '=');
    const json_t *described = is_yaml ? tl_command_line_described_base(ctx, first) : NULL;

    size_t n_bases = is_checkpoint || described ? 1 : 0;
    const json_t *settings =
        tl_command_line_settings(ctx, arguments->words + n_bases, arguments->n_words - n_bases);
    const char *path = is_checkpoint ? tl_checkpoint_argument(ctx, arguments, first, settings) : NULL;
    if (path ? tl_is_nowcaster(ctx, path) : !described && tl_recipe_is_of_extension(settings))
        return tl_nowcast_plan(ctx, path, settings, TL_MAX(ranks, 1));
    return tl_plan_report(ctx, path ? tl_checkpoint_open(ctx, path) : NULL, described, settings, ranks);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-plan",
        .usage = "[CKPT] SETTINGS",
        .summary =
            "Predicts the sizes, memory, work and GPU time of a training job, and what would make it fit.\n"
            "CKPT and the datasets may be descriptions, like those in checkpoints/ and datasets/. "
            "device=cuda needs no GPU.",
        .options = {[RANKS] = {"ranks", "N",
                               "plan for so many processes (by default as many as parallel.shards, or 1)"}},
        .has_settings = true,
        .shown_settings = {.keys = "global data.search domains.* graph.* model.* variables.* loss.function "
                                   "loss.parts.* loss.truncation ensemble.members "
                                   "ensemble.noise* ensemble.reference_input ensemble.truncation "
                                   "data.threads split.validate train.steps train.batch "
                                   "train.*memory_limit train.tile train.deterministic train.freeze "
                                   "train.lora_rank train.average train.rollout* train.validate_rollout "
                                   "parallel.* device precision threads stages nowcast.* evolution.* vae.* "
                                   "denoiser.* alignment.*"},
        .run = run,
        .print = tl_plan_print,
    };
    return tl_main(&command, argc, argv);
}
