#include "cli.h"

#include "graph/draw.h"
#include "inspect/graph_report.h"
#include "recipe/command_line.h"

enum { OUTPUT, DRAW, COMPARE };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (options[DRAW] && !tl_draw_accepts_path(options[DRAW]))
        tl_fail_usage(ctx, "--draw is '%s'; give a name that ends in .png or .svg", options[DRAW]);

    size_t n_bases = arguments->n_words > 0 && tl_command_line_names_a_base(arguments->words[0]) ? 1 : 0;
    const json_t *settings =
        tl_command_line_settings(ctx, arguments->words + n_bases, arguments->n_words - n_bases);
    tl_graph_report_request request = {
        .base = n_bases > 0 ? tl_checkpoint_argument(ctx, arguments, arguments->words[0], settings) : NULL,
        .settings = settings,
        .compare = tl_checkpoint_argument(ctx, arguments, options[COMPARE], settings),
        .output = options[OUTPUT],
        .picture = options[DRAW],
        .overwrite = arguments->overwrite};
    return tl_graph_report(ctx, &request);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-graph",
        .usage = "[CKPT] SETTINGS --output FILE",
        .summary = "Builds the graph that training would use, and compares it with the checkpoint's.\n"
                   "Without settings, it takes the graph of the checkpoint, which may be a saved graph.",
        .options = {[OUTPUT] = {"output", "FILE",
                                "save the graph for graph.file, or draw it if the name ends in .png or .svg"},
                    [DRAW] = {"draw", "FILE", "draw the graph into this .png or .svg file"},
                    [COMPARE] = {"compare", "FILE",
                                 "compare the graph with that of this checkpoint or saved graph"}},
        .has_settings = true,
        .shown_settings = {.keys =
                               "global data.search domains.*.dataset domains.*.thinning domains.*.mesh_level "
                               "domains.*.margin_km domains.*.loss_share domains.*.min_distance_km graph.* "
                               "model.processor threads"},
        .has_outputs = true,
        .run = run,
        .print = tl_graph_report_print,
    };
    return tl_main(&command, argc, argv);
}
