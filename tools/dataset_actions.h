/* dataset_actions.h: the actions of tl-dataset, from their options to the library's calls. */
#pragma once
#include "cli.h"

/* All actions have the output. Then come the options of create, of simulate and of nbody. The last two share
 * the seed. */
enum {
    OUTPUT,
    VARIABLES,
    RENAME,
    STATIC,
    START,
    END,
    FREQUENCY,
    ACCUMULATED_OVER,
    MIN_LEAD,
    DUPLICATES,
    REGRID,
    WINDS,
    FORCINGS,
    STATISTICS_END,
    JOBS,
    DAYS,
    GRID,
    ROWS,
    COLUMNS,
    LONGITUDE,
    SEED,
    RUNS,
    FRAMES,
    SIZE,
    BODIES
};

json_t *tl_run_create(tl_ctx *ctx, const tl_arguments *arguments);
void tl_print_created(FILE *out, const json_t *result);

json_t *tl_run_simulate(tl_ctx *ctx, const tl_arguments *arguments);
void tl_print_simulated(FILE *out, const json_t *result);

json_t *tl_run_nbody(tl_ctx *ctx, const tl_arguments *arguments);
void tl_print_nbody(FILE *out, const json_t *result);
