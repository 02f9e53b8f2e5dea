#include "cli.h"
#include "train/inspect.h"

static bool list_tensors;

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    if (arguments->n_words > 1)
        tl_fail_usage(ctx, "give one file or folder");
    list_tensors = arguments->options[0] != NULL;
    return tl_inspect(ctx, arguments->words[0]);
}

static void print(FILE *out, const json_t *result)
{
    tl_inspect_print(out, result, list_tensors);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-inspect",
        .usage = "FILE",
        .summary = "Describes a checkpoint, a saved graph, a dataset or a run folder. Compares a "
                   "checkpoint's checksums.",
        .options = {{"tensors", NULL, "list where each tensor of a run came from"}},
        .least_words = 1,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
