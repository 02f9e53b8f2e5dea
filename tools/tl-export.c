#include "base/text.h"
#include "cli.h"
#include "export/export.h"
#include "recipe/command_line.h"

#include <strings.h>

enum { OUTPUT, TRAINING, DOMAIN };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (!options[OUTPUT]) {
        tl_fail_usage(ctx, "--output is missing; --help says more");
        return NULL;
    }
    const json_t *settings = tl_command_line_settings(ctx, arguments->words + 1, arguments->n_words - 1);
    const tl_checkpoint *checkpoint = tl_checkpoint_open_with_graphs(
        ctx, tl_checkpoint_argument(ctx, arguments, arguments->words[0], settings));

    tl_export_request request = {.kind = options[TRAINING] ? TL_FOR_TRAINING : TL_FOR_INFERENCE,
                                 .output = options[OUTPUT],
                                 .domain = options[DOMAIN],
                                 .overwrite = arguments->overwrite};
    bool is_graph =
        (checkpoint && !checkpoint->config) || strcasecmp(tl_last_part(options[OUTPUT]), "pt") == 0;
    if (is_graph && options[TRAINING])
        tl_fail_usage(
            ctx, "--training is for a model, and an output such as model.ckpt; leave it out for a graph");
    if (is_graph)
        request.kind = TL_FOR_GRAPH;
    return tl_export(ctx, checkpoint, settings, request);
}

static void print(FILE *out, const json_t *result)
{
    static const char *const others[] = {"graph", "cutout", "config"};
    fprintf(out, "wrote %s: an Anemoi %s of %d points\n", tl_json_string(result, "output", ""),
            tl_json_string(result, "kind", ""), tl_json_int(result, "points", 0));
    for (size_t i = 0; i < TL_COUNT(others); i++)
        if (tl_json_at(result, others[i]))
            fprintf(out, "wrote %s: its %s\n", tl_json_string(result, others[i], ""), others[i]);
    if (tl_json_at(result, "command"))
        fprintf(out, "continue with: %s\n", tl_json_string(result, "command", ""));
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-export",
        .usage = "CKPT [SETTINGS] --output FILE",
        .summary = "Writes a model with its graph for anemoi-inference or anemoi-training, or a graph alone.",
        .options = {[OUTPUT] = {"output", "FILE",
                                "the checkpoint to write; a name that ends in .pt gets the graph alone"},
                    [TRAINING] = {"training", NULL,
                                  "write for anemoi-training, with a graph and a config beside the file"},
                    [DOMAIN] = {"domain", "NAME", "which of several domains to export"}},
        .least_words = 1,
        .has_settings = true,
        .shown_settings = {.keys = TL_DATASET_KEYS
                           "domains.*.train domains.*.validate split.* loss.function loss.delta loss.parts.* "
                           "ensemble.members ensemble.alpha "
                           "train.steps train.batch train.lr train.min_lr train.warmup train.beta? "
                           "train.weight_decay train.clip train.rollout precision"},
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
