#include "base/text.h"
#include "checkpoint/collective.h"
#include "cli.h"
#include "forecast/forecast.h"
#include "forecast/inference.h"
#include "recipe/command_line.h"

enum {
    DATE,
    UNTIL,
    EVERY,
    STEPS,
    OUTPUT,
    DOMAIN,
    REGION_ONLY,
    HOLD_FORCINGS,
    BOUNDARY,
    MEMBERS,
    PERTURBATIONS,
    QUANTILES,
    THRESHOLDS,
    VARIABLES,
    CENTRE,
    PROCESS,
    PACKING,
    BITS,
    PLACES,
    COLUMNS,
    INTERPOLATION,
    LAPSE_RATE
};

/* A shell completes the name of a Zarr store with a slash. */
static const char *without_final_slash(tl_ctx *ctx, const char *path)
{
    return path && tl_has_ending(path, "zarr/") ? tl_format(ctx, "%.*s", (int)strlen(path) - 1, path) : path;
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (!options[DATE] || !options[OUTPUT])
        tl_fail_usage(ctx, "--%s is missing; --help says more", options[DATE] ? "output" : "date");

    tl_forecast_request request = {
        .starts = {.dates = options[DATE], .until = options[UNTIL], .every = options[EVERY]},
        .steps = tl_whole_option(ctx, "steps", options[STEPS], 1, 100000, 1),
        .output = without_final_slash(ctx, options[OUTPUT]),
        .variables = options[VARIABLES],
        .region_only = options[REGION_ONLY] != NULL,
        .hold_forcings = options[HOLD_FORCINGS] != NULL,

        .members = tl_whole_option(ctx, "members", options[MEMBERS], 1, TL_MOST_MEMBERS, 0),
        .perturbations = options[PERTURBATIONS],
        .quantiles = options[QUANTILES],
        .thresholds = options[THRESHOLDS],
        .grib = {.centre = options[CENTRE],
                 .packing = options[PACKING],
                 .process = tl_whole_option(ctx, "process", options[PROCESS], 0, 255, -1),
                 .bits = tl_whole_option(ctx, "bits", options[BITS], 8, 24, 0)},
        .places = options[PLACES],
        .stations = {.columns = options[COLUMNS],
                     .interpolation = options[INTERPOLATION],
                     .lapse_rate = options[LAPSE_RATE]},
        .overwrite = arguments->overwrite};
    const json_t *settings = tl_command_line_settings(ctx, arguments->words + 1, arguments->n_words - 1);
    request.boundary = tl_checkpoint_argument(ctx, arguments, options[BOUNDARY], settings);
    const char *path = tl_checkpoint_argument(ctx, arguments, arguments->words[0], settings);
    const tl_checkpoint *checkpoint = tl_checkpoint_open_collective(ctx, NULL, path, NULL);
    return tl_forecast(ctx, tl_job_for_forecast(ctx, checkpoint, settings, options[DOMAIN]), &request);
}

static void print(FILE *out, const json_t *result)
{
    const json_t *outputs = tl_json_at(result, "outputs");
    const json_t *dates = tl_json_at(result, "dates");
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const char *path = json_string_value(json_array_get(outputs, i));
        fprintf(out, "wrote %s: %d steps", path, tl_json_int(result, "steps", 0));
        /* A file of places may have several starts, or one of several variables. */
        if (!tl_among(tl_last_part(path), "csv txt sqlite") || json_array_size(dates) == 1)
            fprintf(out, " from %s",
                    json_string_value(json_array_get(dates, TL_MIN(i, json_array_size(dates) - 1))));
        fprintf(out, " at %d points\n", tl_json_int(result, "points", 0));
    }
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-forecast",
        .usage = "CKPT SETTINGS --date T --steps N --output FILE.nc",
        .summary =
            "Forecasts with an Anemoi or tlkit checkpoint on its own graph, into CF netCDF, Zarr or GRIB2.",
        .options =
            {[DATE] =
                 {"date", "T,...",
                  "the time of the latest input in UTC, or the word latest; each time starts a forecast"},
             [UNTIL] = {"until", "T", "also start at every step of the model up to this time"},
             [EVERY] = {"every", "DURATION", "with --until, start only so often, such as 12h"},
             [STEPS] = {"steps", "N", "how many steps of the model to forecast (default 1)"},
             [OUTPUT] = {"output", "FILE",
                         "FILE.nc, FILE.zarr or FILE.grib2; {date} in it stands for the start"},
             [VARIABLES] =
                 {"variables", "A,B",
                  "write only these; 10si is the wind speed, z and lsm the terrain, and all every output"},
             [PLACES] = {"places", "FILE",
                         "write only the stations of this file, as FILE.csv, FILE.nc, FILE.sqlite for harp "
                         "or FILE.txt for verif"},
             [COLUMNS] = TL_COLUMNS_OPTION,
             [INTERPOLATION] = TL_INTERPOLATION_OPTION,
             [LAPSE_RATE] = TL_LAPSE_RATE_OPTION,
             [CENTRE] = {"centre", "CODE",
                         "name this centre in GRIB, such as 233 or ecmf (by default, none)"},
             [PROCESS] = {"process", "N",
                          "give GRIB this number of the generating process (by default, none)"},
             [PACKING] = {"packing", "NAME", "pack GRIB as simple, ccsds, complex or ieee (default simple)"},
             [BITS] = {"bits", "N", "pack each value of GRIB into so many bits, from 8 to 24 (default 24)"},
             [DOMAIN] = {"domain", "NAME", "which of several domains to forecast"},
             [REGION_ONLY] = {"region-only", NULL, "write only the region, on its two-dimensional grid"},
             [HOLD_FORCINGS] = {"hold-forcings", NULL,
                                "beyond the data, keep forcings that cannot be computed as they were"},
             [BOUNDARY] = {"boundary", "FORECAST",
                           "drive a limited area by these files, in which {date} stands for the start, or by "
                           "this checkpoint (by default, by the analyses)"},
             [MEMBERS] = {"members", "N", "make an ensemble of so many members, counting the control"},
             [PERTURBATIONS] = {"perturbations", "DATASET",
                                "perturb the inputs by this dataset's members, or by none (by default, by "
                                "the data's own members)"},
             [QUANTILES] = {"quantiles", "LIST",
                            "the quantiles of the members to write (default 0.1,0.25,0.5,0.75,0.9)"},
             [THRESHOLDS] = {"thresholds", "LIST",
                             "write the probabilities of reaching these values, in the variable's units: "
                             "tp=0.001,0.01,2t=273.15"}},
        .least_words = 1,
        .has_settings = true,
        .shown_settings = {.keys = TL_FORECAST_KEYS},
        .has_ranks = true,
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
