#include "dataset_actions.h"

static const tl_action actions[] = {
    {.name = "create",
     .usage = "FILE... --output DATASET.zarr",
     .summary = "Turns netCDF, Zarr and GRIB files, folders of them, or a definition, into an Anemoi "
                "dataset. Run it again after an interruption, and it goes on.",
     .options = TL_OPTION_BITS(OUTPUT, JOBS),
     .run = tl_run_create,
     .print = tl_print_created},
    {.name = "simulate",
     .usage = "--output FOLDER",
     .summary = "Runs a small atmosphere, and writes it as global.zarr and region.zarr.",
     .options = 1U << OUTPUT | TL_OPTION_BITS(DAYS, SEED),
     .run = tl_run_simulate,
     .print = tl_print_simulated},
    {.name = "nbody",
     .usage = "--output FILE.nc",
     .summary = "Draws bodies that attract each other, as frames for a nowcaster.",
     .options = 1U << OUTPUT | TL_OPTION_BITS(SEED, BODIES),
     .run = tl_run_nbody,
     .print = tl_print_nbody}};

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-dataset",
        .usage = "create FILE... --output DATASET.zarr | simulate --output FOLDER | nbody --output FILE.nc",
        .summary = "Makes a dataset from weather files, or from a simulation.",
        .options =
            {[OUTPUT] = {"output", "PATH", "where to write"},
             [VARIABLES] = {"variables", "A,B",
                            "take only these variables; q stands for all its levels (default all)"},
             [RENAME] = {"rename", "OLD=NEW", "give variables other names, with commas between the pairs"},
             [STATIC] = {"static", "A,B", "variables whose first date stands for all dates"},
             [START] = {"start", "T", "the first date to take"},
             [END] = {"end", "T", "the last date to take"},
             [FREQUENCY] = {"frequency", "6h", "the time between dates (by default that of the files)"},
             [ACCUMULATED_OVER] = {"accumulated-over", "P",
                                   "what sums cover where their files do not say: a duration such as 1h, "
                                   "start (since the forecast's start) or day (since midnight)"},
             [MIN_LEAD] = {"min-lead", "6h", "leave out forecast steps before this lead time (default 0h)"},
             [DUPLICATES] = {"duplicates", "WHICH",
                             "take the first or the last of files that disagree about a field (by default "
                             "neither: that is an error)"},
             [REGRID] =
                 {"regrid", "HOW",
                  "nearest also takes fields from other grids, by their nearest points (default none)"},
             [WINDS] = {"winds", "AXES",
                        "earth turns winds to east and north; grid leaves them as stored (default earth)"},
             [FORCINGS] = {"forcings", NULL, "store the computed forcings too, as anemoi-training needs"},
             [STATISTICS_END] = {"statistics-end", "T",
                                 "the last date that counts in the statistics (by default the last)"},
             [JOBS] = {"jobs", "N",
                       "how many processes share the work (by default as many as cores and memory allow)"},
             [DAYS] = {"days", "N", "how many days of six-hourly dates, from 2001-01-01 (default 120)"},
             [GRID] = {"grid", "N", "the size of the octahedral global grid, as in O24 (default 24)"},
             [ROWS] = {"rows", "N", "the region's rows, which span 24 degrees of latitude (default 25)"},
             [COLUMNS] = {"columns", "N", "the region's columns, as far apart as its rows (default 33)"},
             [LONGITUDE] = {"longitude", "N",
                            "the centre of the region, in degrees east, at 47 N (default 10)"},
             [SEED] = {"seed", "N", "the seed of the random initial state (default 1)"},
             [RUNS] = {"runs", "N", "how many simulations, each an event of its own (default 2000)"},
             [FRAMES] = {"frames", "N", "how many frames each simulation has (default 12)"},
             [SIZE] = {"size", "PIXELS", "the side of a frame (default 32)"},
             [BODIES] = {"bodies", "N", "how many bodies each simulation has (default 3)"}},
        .least_words = 1,
        .has_outputs = true,
        .actions = actions,
        .n_actions = TL_COUNT(actions),
    };
    return tl_main(&command, argc, argv);
}
