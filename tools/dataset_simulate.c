/* tl-dataset simulate and nbody. Declared in dataset_actions.h. */
#include "dataset_actions.h"

#include "formats/netcdf_seal.h"
#include "simulate/nbody.h"
#include "simulate/planet.h"

#include <limits.h>

json_t *tl_run_simulate(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (arguments->n_words + (options[OUTPUT] != NULL) != 2)
        tl_fail_usage(ctx, "give one folder to write into, as in: tl-dataset simulate --output data");

    tl_planet_options simulation = {
        .days = tl_whole_option(ctx, "days", options[DAYS], 1, 36500, 120),
        .octahedral = tl_whole_option(ctx, "grid", options[GRID], 2, 640, 24),
        .rows = tl_whole_option(ctx, "rows", options[ROWS], 3, 2000, 25),
        .columns = tl_whole_option(ctx, "columns", options[COLUMNS], 3, 2000, 33),
        .longitude = tl_whole_option(ctx, "longitude", options[LONGITUDE], 0, 359, 10),
        .seed = (uint64_t)tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1),
        .overwrite = arguments->overwrite};
    return tl_ok(ctx)
               ? tl_planet_simulate(ctx, options[OUTPUT] ? options[OUTPUT] : arguments->words[1], simulation)
               : NULL;
}

void tl_print_simulated(FILE *out, const json_t *result)
{
    fprintf(out, "wrote simulated data from %s to %s:\n  %s\n  %s\n", tl_json_string(result, "first", ""),
            tl_json_string(result, "last", ""), tl_json_string(result, "global", ""),
            tl_json_string(result, "region", ""));
}

static bool is_nbody(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    return tl_netcdf_seal_content(ctx, path) == TL_NETCDF_NBODY;
}

json_t *tl_run_nbody(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (arguments->n_words != 1 || !options[OUTPUT])
        tl_fail_usage(ctx, "give one file to write, as in: tl-dataset nbody --output nbody.nc");

    tl_nbody settings = {.runs = tl_whole_option(ctx, "runs", options[RUNS], 1, 90000, 2000),
                         .frames = tl_whole_option(ctx, "frames", options[FRAMES], 2, TL_MAX_RUN_FRAMES, 12),
                         .size = tl_whole_option(ctx, "size", options[SIZE], 16, 512, 32),
                         .bodies = tl_whole_option(ctx, "bodies", options[BODIES], 1, TL_MAX_BODIES, 3),
                         .seed = (uint64_t)tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1)};
    tl_overwrite_check(ctx, arguments->overwrite, options[OUTPUT],
                       (tl_output_kind){"a simulation", is_nbody, NULL});
    return tl_ok(ctx) ? tl_nbody_write(ctx, options[OUTPUT], settings) : NULL;
}

void tl_print_nbody(FILE *out, const json_t *result)
{
    int size = tl_json_int(result, "size", 0);
    fprintf(out, "wrote %s: %d runs of %d frames, with %d bodies on %d by %d pixels\n",
            tl_json_string(result, "output", ""), tl_json_int(result, "runs", 0),
            tl_json_int(result, "frames", 0), tl_json_int(result, "bodies", 0), size, size);
}
