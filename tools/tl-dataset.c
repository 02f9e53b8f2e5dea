#include "base/text.h"
#include "cli.h"
#include "dataset/create.h"
#include "formats/netcdf_seal.h"
#include "simulate/nbody.h"
#include "simulate/planet.h"

#include <limits.h>

/* Those of create, then those of simulate, then those of nbody. The last two share the seed. */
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
    SEED,
    RUNS,
    FRAMES,
    SIZE,
    BODIES
};

static const tl_command command;

static json_t *simulate(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (arguments->n_words + (options[OUTPUT] != NULL) != 2)
        tl_fail_usage(ctx, "give one folder to write into, as in: tl-dataset simulate --output data");
    tl_simulation simulation = {.days = tl_whole_option(ctx, "days", options[DAYS], 1, 36500, 120),
                                .octahedral = tl_whole_option(ctx, "grid", options[GRID], 2, 640, 24),
                                .rows = tl_whole_option(ctx, "rows", options[ROWS], 3, 2000, 25),
                                .columns = tl_whole_option(ctx, "columns", options[COLUMNS], 3, 2000, 33),
                                .seed = (uint64_t)tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1),
                                .overwrite = arguments->overwrite};
    return tl_ok(ctx) ? tl_simulate(ctx, options[OUTPUT] ? options[OUTPUT] : arguments->words[1], simulation)
                      : NULL;
}

static bool is_nbody(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    return tl_netcdf_seal_content(ctx, path) == TL_NETCDF_NBODY;
}

static json_t *nbody(tl_ctx *ctx, const tl_arguments *arguments)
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

static void refuse(tl_ctx *ctx, const char *const *options, int option, const char *wanted)
{
    tl_fail_usage(ctx, "--%s is '%s'; give %s", command.options[option].name, options[option], wanted);
}

static json_t *names_option(tl_ctx *ctx, const char *const *options, int option)
{
    json_t *names = options[option] ? tl_json_own(ctx, json_array()) : NULL;
    char *rest = names ? tl_format(ctx, "%s", options[option]) : NULL;
    for (const char *name; rest && (name = strtok_r(NULL, ", []", &rest));)
        json_array_append_new(names, json_string(name));
    if (names && json_array_size(names) == 0)
        refuse(ctx, options, option, "names with commas between them");
    return names;
}

static json_t *rename_option(tl_ctx *ctx, const char *const *options)
{
    json_t *rename = tl_json_own(ctx, json_object()), *pairs = names_option(ctx, options, RENAME);
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *pair = json_string_value(json_array_get(pairs, i)), *sign = strchr(pair, '=');
        if (sign && sign[1])
            json_object_setn_new(rename, pair, (size_t)(sign - pair), json_string(sign + 1));
        else
            refuse(ctx, options, RENAME, "pairs such as temp=2t,mask=lsm");
    }
    return rename;
}

/* A year, month or day starts with its first second and ends with its last. */
static const int64_t *date_option(tl_ctx *ctx, const char *const *options, int option)
{
    tl_period *period = TL_NEW(ctx, tl_period, 1);
    if (options[option] && !tl_date_parse(options[option], period))
        refuse(ctx, options, option, "a date such as 2024-03-01T06");
    return !options[option] ? NULL : option == START ? &period->first : &period->last;
}

static int64_t duration_option(tl_ctx *ctx, const char *const *options, int option)
{
    const char *text = options[option];
    if (option == ACCUMULATED_OVER && text && tl_among(text, "start day"))
        return *text == 's' ? TL_SINCE_START : TL_SINCE_MIDNIGHT;
    int64_t seconds = text ? tl_duration_parse(text) : 0;
    if (text && (seconds > INT32_MAX || (seconds == 0 && !(option == MIN_LEAD && tl_among(text, "0 0h")))))
        refuse(ctx, options, option,
               option == ACCUMULATED_OVER ? "a duration such as 1h, or start, or day"
                                          : "a duration such as 6h");
    return seconds;
}

/* 0 if it is not given, else 1 or 2. */
static int choice_option(tl_ctx *ctx, const char *const *options, int option, const char *first,
                         const char *second)
{
    if (options[option] && !tl_equal(options[option], first) && !tl_equal(options[option], second))
        refuse(ctx, options, option, tl_format(ctx, "%s or %s", first, second));
    return !options[option] ? 0 : tl_equal(options[option], first) ? 1 : 2;
}

static json_t *create(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (arguments->n_words < 2 || !options[OUTPUT])
        tl_fail_usage(ctx, "give files and --output, as in: tl-dataset create era5/*.nc --output era5.zarr");
    tl_creation creation = {arguments->words + 1, arguments->n_words - 1, options[OUTPUT],
                            .accumulated_over = duration_option(ctx, options, ACCUMULATED_OVER)};
    tl_choices *choices = &creation.choices;
    choices->variables = names_option(ctx, options, VARIABLES);
    choices->statics = names_option(ctx, options, STATIC);
    choices->rename = rename_option(ctx, options);
    choices->first = date_option(ctx, options, START);
    choices->last = date_option(ctx, options, END);
    choices->frequency = duration_option(ctx, options, FREQUENCY);
    choices->least_lead = duration_option(ctx, options, MIN_LEAD);
    choices->duplicates = (tl_duplicates)choice_option(ctx, options, DUPLICATES, "first", "last");
    choices->nearest = choice_option(ctx, options, REGRID, "none", "nearest") == 2;
    choices->grid_winds = choice_option(ctx, options, WINDS, "earth", "grid") == 2;
    choices->forcings = options[FORCINGS] != NULL;
    creation.statistics_end = date_option(ctx, options, STATISTICS_END);
    creation.jobs = options[JOBS] ? tl_whole_option(ctx, "jobs", options[JOBS], 1, 1024, 1) : 0;
    creation.overwrite = arguments->overwrite;
    return tl_ok(ctx) ? tl_create_dataset(ctx, &creation) : NULL;
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    bool creates = tl_equal(arguments->words[0], "create"), orbits = tl_equal(arguments->words[0], "nbody");
    int first = creates ? VARIABLES : orbits ? SEED : DAYS, last = creates ? JOBS : orbits ? BODIES : SEED;
    if (!creates && !orbits && !tl_equal(arguments->words[0], "simulate"))
        tl_fail_usage(ctx, "unknown action '%s'; the actions are 'create', 'simulate' and 'nbody'",
                      arguments->words[0]);
    for (int option = VARIABLES; option <= BODIES; option++)
        if (arguments->options[option] && (option < first || option > last))
            tl_fail_usage(ctx, "--%s is no option of %s; leave it out", command.options[option].name,
                          arguments->words[0]);
    return (creates ? create : orbits ? nbody : simulate)(ctx, arguments);
}

static void print(FILE *out, const json_t *result)
{
    const char *first = tl_json_string(result, "first", ""), *last = tl_json_string(result, "last", "");
    if (tl_json_at(result, "bodies"))
        fprintf(out, "wrote %s: %d runs of %d frames, with %d bodies on %d by %d pixels\n",
                tl_json_string(result, "output", ""), tl_json_int(result, "runs", 0),
                tl_json_int(result, "frames", 0), tl_json_int(result, "bodies", 0),
                tl_json_int(result, "size", 0), tl_json_int(result, "size", 0));
    else if (tl_json_at(result, "simulated"))
        fprintf(out, "wrote simulated data from %s to %s:\n  %s\n  %s\n", first, last,
                tl_json_string(result, "global", ""), tl_json_string(result, "region", ""));
    else
        fprintf(out, "wrote %s: %zu variables at %d points, from %s to %s every %s, with %d dates missing\n",
                tl_json_string(result, "output", "the dataset"),
                json_array_size(tl_json_at(result, "variables")), tl_json_int(result, "points", 0), first,
                last, tl_json_string(result, "frequency", ""), tl_json_int(result, "missing", 0));
}

static const tl_command command = {
    .name = "tl-dataset",
    .usage = "create FILE... --output DATASET.zarr | simulate --output FOLDER | nbody --output FILE.nc",
    .summary =
        "create turns netCDF, Zarr and GRIB files, or folders of them, into an Anemoi dataset. Run it again "
        "after an interruption, and it goes on.\nsimulate runs a small atmosphere, and writes it as "
        "global.zarr and region.zarr.\nnbody draws bodies that attract each other, as frames for a "
        "nowcaster.",
    .options = {[OUTPUT] = {"output", "FOLDER", "where to write"},
                [VARIABLES] = {"variables", "A,B", "only these; a parameter stands for its levels (all)"},
                [RENAME] = {"rename", "OLD=NEW", "other names for variables, with commas between the pairs"},
                [STATIC] = {"static", "A,B", "variables whose first date stands for all dates"},
                [START] = {"start", "T", "the first date"},
                [END] = {"end", "T", "the last date"},
                [FREQUENCY] = {"frequency", "6h", "the time between dates (that of the files)"},
                [ACCUMULATED_OVER] =
                    {"accumulated-over", "P",
                     "of sums whose files do not say: 1h or the like, start (of the forecast) or day"},
                [MIN_LEAD] = {"min-lead", "6h", "of forecasts, leave out the steps before this (0h)"},
                [DUPLICATES] = {"duplicates", "WHICH",
                                "first or last, where files disagree about a field (an error)"},
                [REGRID] = {"regrid", "HOW", "nearest takes fields from other grids too (none)"},
                [WINDS] = {"winds", "AXES", "grid keeps winds along the axes of their grid (earth)"},
                [FORCINGS] = {"forcings", NULL, "store the computed forcings, as anemoi-training needs"},
                [STATISTICS_END] = {"statistics-end", "T",
                                    "the last date that counts in the statistics (the last)"},
                [JOBS] = {"jobs", "N", "processes (as many as cores and memory allow)"},
                [DAYS] = {"days", "N", "simulate: days of six-hourly dates from 2001-01-01 (120)"},
                [GRID] = {"grid", "N", "simulate: the octahedral global grid O<N> (24)"},
                [ROWS] = {"rows", "N", "simulate: of the region, over 24 degrees of latitude (25)"},
                [COLUMNS] = {"columns", "N", "simulate: of the region, at the same spacing (33)"},
                [SEED] = {"seed", "N", "simulate and nbody: of the initial state (1)"},
                [RUNS] = {"runs", "N", "nbody: simulations, each an event of its own (2000)"},
                [FRAMES] = {"frames", "N", "nbody: of each run (12)"},
                [SIZE] = {"size", "PIXELS", "nbody: the side of a frame (32)"},
                [BODIES] = {"bodies", "N", "nbody: in each run (3)"}},
    .least_words = 1,
    .has_outputs = true,
    .run = run,
    .print = print,
};

int main(int argc, char **argv)
{
    return tl_main(&command, argc, argv);
}
