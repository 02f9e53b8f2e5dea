#include "cli.h"

#include "base/file.h"
#include "base/text.h"
#include "forecast/inference.h"
#include "nowcast/products/options.h"
#include "nowcast/products/verify.h"

#include "recipe/command_line.h"
#include "verify/forecast/verify.h"
#include "verify/systems.h"
#include "verify/terminal.h"
#include "verify/tracking.h"

#include <limits.h>

enum {
    STEPS,
    OUTPUT,
    NAMES,
    DOMAIN,
    EVERY,
    VARIABLES,
    THRESHOLDS,
    AREAS,
    CLIMATE,
    BLOCK,
    CASE,
    PLACES,
    MEMBERS,
    PERTURBATIONS,
    BOUNDARY,
    FORECASTS,
    LEAD_EVERY,
    ACCUMULATED_OVER,
    OBSERVATIONS,
    COLUMNS,
    INTERPOLATION,
    LAPSE_RATE,
    SAMPLER,
    SAMPLER_STEPS,
    SEED,
    MLFLOW
};

/* The names of the options that only one kind of checkpoint takes. */
static const char *const only_for_nowcasters[TL_MAX_OPTIONS] = {
    [SAMPLER] = "sampler", [SAMPLER_STEPS] = "sampler-steps", [SEED] = "seed"};
static const char *const not_for_nowcasters[TL_MAX_OPTIONS] = {[STEPS] = "steps",
                                                               [VARIABLES] = "variables",
                                                               [AREAS] = "areas",
                                                               [CLIMATE] = "climate",
                                                               [BLOCK] = "block",
                                                               [PLACES] = "places",
                                                               [BOUNDARY] = "boundary",
                                                               [PERTURBATIONS] = "perturbations",
                                                               [FORECASTS] = "forecasts",
                                                               [LEAD_EVERY] = "lead-every",
                                                               [ACCUMULATED_OVER] = "accumulated-over",
                                                               [OBSERVATIONS] = "observations",
                                                               [COLUMNS] = "columns",
                                                               [INTERPOLATION] = "interpolation",
                                                               [LAPSE_RATE] = "lapse-rate"};

/* It fails if only some of the checkpoints are nowcasters. */
static bool are_nowcasters(tl_ctx *ctx, const tl_verify_request *request)
{
    const char *nowcaster = NULL, *other = NULL;
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        const char *path = request->paths[c];
        tl_check(ctx, tl_path_is_address(path) || tl_path_exists(path),
                 "cannot open %s: No such file or directory; check the path", path);
        if (tl_is_nowcaster(ctx, path))
            nowcaster = path;
        else
            other = path;
    }

    if (nowcaster && other)
        tl_fail_usage(ctx, "%s is a nowcaster, but %s is not; verify them apart", nowcaster, other);
    return nowcaster != NULL;
}

static json_t *verify_forecasts(tl_ctx *ctx, const tl_verify_request *request, const char *const *options)
{
    for (int i = 0; i < TL_MAX_OPTIONS; i++)
        if (options[i] && only_for_nowcasters[i])
            tl_fail_usage(ctx, "--%s is only for nowcasters, and %s is none; leave it out",
                          only_for_nowcasters[i],
                          request->count > 0 ? request->paths[0] : request->forecasts->name);
    return tl_ok(ctx) ? tl_verify_forecasts(ctx, request) : NULL;
}

static json_t *verify_nowcasts(tl_ctx *ctx, const tl_verify_request *request, const char *const *options)
{
    for (int i = 0; i < TL_MAX_OPTIONS; i++)
        if (options[i] && not_for_nowcasters[i])
            tl_fail_usage(ctx, "--%s is not for nowcasters, and %s is one; leave it out",
                          not_for_nowcasters[i], request->paths[0]);

    int steps = 0;
    if (options[SAMPLER_STEPS])
        steps = tl_whole_option(ctx, "sampler-steps", options[SAMPLER_STEPS], 1, TL_DIFFUSION_STEPS - 1, 1);
    int seed = tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1);
    tl_sampling sampling = tl_nowcast_options_sampling(ctx, options[SAMPLER], steps, seed);
    return tl_ok(ctx) ? tl_verify_nowcasts(ctx, request, sampling) : NULL;
}

static json_t *verify_and_log(tl_ctx *ctx, const tl_verify_request *request, const char *const *options)
{
    bool of_nowcasts = are_nowcasters(ctx, request);
    tl_tracked_runs runs = options[MLFLOW] ? tl_tracking_find_runs(ctx, request) : (tl_tracked_runs){0};
    json_t *scores =
        of_nowcasts ? verify_nowcasts(ctx, request, options) : verify_forecasts(ctx, request, options);
    if (scores && runs.count > 0)
        tl_tracking_log(ctx, &runs, request, of_nowcasts ? &tl_nowcast_scoring : &tl_forecast_scoring,
                        scores);
    return scores;
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    size_t count = 0;
    while (count < arguments->n_words && tl_command_line_names_a_base(arguments->words[count]))
        count++;
    const json_t *settings =
        tl_command_line_settings(ctx, arguments->words + count, arguments->n_words - count);
    const char **paths = TL_NEW(ctx, const char *, count);
    for (size_t c = 0; c < count; c++)
        paths[c] = tl_checkpoint_argument(ctx, arguments, arguments->words[c], settings);

    tl_verify_request request = {.paths = paths,
                                 .settings = settings,
                                 .count = (int)count,
                                 .output = options[OUTPUT] ? options[OUTPUT] : "verification",
                                 .names = options[NAMES],
                                 .domain = options[DOMAIN],
                                 .every = options[EVERY],
                                 .thresholds = options[THRESHOLDS],
                                 .shown_start = options[CASE],
                                 .overwrite = arguments->overwrite,
                                 .variables = options[VARIABLES],
                                 .areas = options[AREAS],
                                 .climate = options[CLIMATE],
                                 .block = options[BLOCK],
                                 .places = options[PLACES],
                                 .observations = arguments->files,
                                 .n_observations = (int)arguments->n_files,
                                 .stations = {.columns = options[COLUMNS],
                                              .interpolation = options[INTERPOLATION],
                                              .lapse_rate = options[LAPSE_RATE]},
                                 .boundary =
                                     tl_checkpoint_argument(ctx, arguments, options[BOUNDARY], settings),
                                 .perturbations = options[PERTURBATIONS]};

    request.steps = tl_whole_option(ctx, "steps", options[STEPS], 1, 1000, 0);
    request.lead_every = options[LEAD_EVERY];
    request.members = tl_whole_option(ctx, "members", options[MEMBERS], 1, TL_MOST_MEMBERS, 10);

    request.most_stored_members = options[MEMBERS] ? request.members : TL_MOST_MEMBERS;
    tl_request_set_forecasts(ctx, &request, options[FORECASTS], options[ACCUMULATED_OVER]);
    int models = request.count + request.n_forecasts;
    if (models < 1 || models > TL_MOST_CHECKPOINTS)
        tl_fail_usage(ctx, "give 1 to %d checkpoints, and then the settings; models in --forecasts count too",
                      TL_MOST_CHECKPOINTS);

    return tl_ok(ctx) ? verify_and_log(ctx, &request, options) : NULL;
}

static void print(FILE *out, const json_t *result)
{
    bool of_nowcasts = tl_json_at(result, "sampler") != NULL;
    tl_terminal_print_scores(out, of_nowcasts ? &tl_nowcast_scoring : &tl_forecast_scoring, result);
    const json_t *models = tl_json_at(result, "models");
    for (size_t m = 0; m < json_array_size(models); m++) {
        const json_t *model = json_array_get(models, m);
        const char *boundary = tl_json_string(model, "boundary", NULL);
        if (boundary)
            fprintf(out, "%s is a limited area, whose boundary is %s%s\n", tl_json_string(model, "name", ""),
                    tl_equal(boundary, "analyses") ? TL_ANALYSED_BOUNDARY : "the forecast of ",
                    tl_equal(boundary, "analyses") ? "" : boundary);
    }
    fprintf(out, "scores %s, %s\nreport %s\n", tl_json_string(result, "csv", ""),
            tl_json_string(result, "json", ""), tl_json_string(result, "report", ""));
    for (size_t r = 0; r < json_array_size(tl_json_at(result, "mlflow")); r++) {
        const char *url = tl_json_string(json_array_get(tl_json_at(result, "mlflow"), r), "url", NULL);
        if (url)
            fprintf(out, "mlflow %s\n", url);
    }
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-verify",
        .usage = "CKPT... SETTINGS",
        .summary = "Scores forecast models or nowcasters over split.validate, beside persistence, and writes "
                   "a report.",
        .options =
            {[STEPS] = {"steps", "N",
                        "forecast so many steps ahead (default 4, or all leads of files alone; not for "
                        "nowcasters)"},
             [OUTPUT] = {"output", "FOLDER",
                         "write the report and the scores here, or as NAME.html (default verification)"},
             [NAMES] = {"names", "A,B", "call the checkpoints by these names in the results"},
             [DOMAIN] = {"domain", "NAME", "score this domain, if there are several"},
             [EVERY] = {"every", "DURATION", "start only at multiples of this, such as 12h"},
             [VARIABLES] = {"variables", "A,B",
                            "score only these variables; 10si is the wind speed (not for nowcasters)"},
             [THRESHOLDS] = {"thresholds", "LIST",
                             "count events from these values on: tp=0.001,0.01,2t=273.15, or for radar 1,5"},
             [AREAS] = {"areas", "LIST",
                        "also score these boxes, as name=north/west/south/east (not for nowcasters)"},
             [CLIMATE] = {"climate", "FIRST,LAST",
                          "make the climatology of these dates (default all others; not for nowcasters)"},
             [BLOCK] =
                 {"block", "DURATION",
                  "resample starts in blocks this long (default 2d or the last lead; not for nowcasters)"},
             [CASE] = {"case", "T", "show this start in the report's pictures (default the middle one)"},
             [PLACES] = {"places", "LIST",
                         "draw meteograms at these places: Madrid=40.4,-3.7 (not for nowcasters)"},
             [MEMBERS] = {"members", "N", "run so many members of each ensemble or nowcaster (default 10)"},
             [PERTURBATIONS] = {"perturbations", "DATASET",
                                "perturb an ensemble's inputs with this dataset's members, or none (default "
                                "the data's own)"},
             [BOUNDARY] = {"boundary", "FORECAST",
                           "drive limited areas by these files, in which {date} stands for the start, or by "
                           "this checkpoint (default the analyses)"},
             [FORECASTS] = {"forecasts", "NAME=PATH,...",
                            "also score this model's forecasts in GRIB, netCDF or Zarr files; then no "
                            "checkpoint is needed"},
             [LEAD_EVERY] =
                 {"lead-every", "DURATION",
                  "score only leads at multiples of this, with sums over that time (not for nowcasters)"},
             [ACCUMULATED_OVER] =
                 {"accumulated-over", "NAME=PERIOD,...",
                  "give the period of sums whose files have none, such as ifs=6h or ifs=start"},
             [OBSERVATIONS] = {"observations", "FILE...",
                               "also score at the stations of these CSV, netCDF, vobs or harp files"},
             [COLUMNS] = TL_COLUMNS_OPTION,
             [INTERPOLATION] = TL_INTERPOLATION_OPTION,
             [LAPSE_RATE] = TL_LAPSE_RATE_OPTION,
             [SAMPLER] = {"sampler", "NAME",
                          "sample nowcasts with strided, or with ancestral in 1000 steps (default strided)"},
             [SAMPLER_STEPS] = {"sampler-steps", "N",
                                "give a nowcaster's strided sampler so many steps (default 25)"},
             [SEED] = {"seed", "N", "seed the noise of a nowcaster's members, as in tl-nowcast (default 1)"},
             [MLFLOW] =
                 {"mlflow", NULL,
                  "keep the scores and the report with each checkpoint's run, and send them to MLflow"}},

        .has_settings = true,
        .shown_settings = {.keys =
                               TL_FORECAST_KEYS TL_RADAR_KEYS "split.validate domains.*.validate mlflow.uri"},
        .has_ranks = true,
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
