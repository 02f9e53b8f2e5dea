#include "base/text.h"
#include "cli.h"
#include "data/simulate.h"

#include <limits.h>

enum { OUTPUT, DAYS, GRID, ROWS, COLUMNS, SEED };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (!tl_equal(arguments->words[0], "simulate"))
        tl_fail_usage(ctx, "unknown action '%s'; the one action is 'simulate'", arguments->words[0]);
    if (arguments->n_words + (options[OUTPUT] != NULL) != 2)
        tl_fail_usage(ctx, "give one folder to write into, as in: tl-dataset simulate --output data");
    tl_simulation simulation = {.days = tl_whole_option(ctx, "days", options[DAYS], 1, 36500, 120),
                                .octahedral = tl_whole_option(ctx, "grid", options[GRID], 2, 640, 24),
                                .rows = tl_whole_option(ctx, "rows", options[ROWS], 3, 2000, 25),
                                .columns = tl_whole_option(ctx, "columns", options[COLUMNS], 3, 2000, 33),
                                .seed = (uint64_t)tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1)};
    return tl_ok(ctx) ? tl_simulate(ctx, options[OUTPUT] ? options[OUTPUT] : arguments->words[1], simulation)
                      : NULL;
}

static void print(FILE *out, const json_t *result)
{
    fprintf(out, "wrote simulated data from %s to %s:\n  %s\n  %s\n", tl_json_string(result, "first", ""),
            tl_json_string(result, "last", ""), tl_json_string(result, "global", ""),
            tl_json_string(result, "region", ""));
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-dataset",
        .usage = "simulate --output FOLDER",
        .summary =
            "Simulates a small atmosphere, and writes it as global.zarr and region.zarr in Anemoi's layout.",
        .options = {[OUTPUT] = {"output", "FOLDER", "where to write"},
                    [DAYS] = {"days", "N", "days of six-hourly dates from 2001-01-01 (120)"},
                    [GRID] = {"grid", "N", "the octahedral global grid O<N> (24)"},
                    [ROWS] = {"rows", "N", "of the region, over 24 degrees of latitude (25)"},
                    [COLUMNS] = {"columns", "N", "of the region, at the same spacing (33)"},
                    [SEED] = {"seed", "N", "of the initial state (1)"}},
        .least_words = 1,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
