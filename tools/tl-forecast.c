#include "cli.h"
#include "train/forecast.h"
#include "train/settings.h"

enum { DATE, STEPS, OUTPUT, DOMAIN, REGION_ONLY };

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    tl_period date = {0};
    if (!options[DATE] || !options[OUTPUT])
        tl_fail_usage(ctx, "--%s is missing; --help says more", options[DATE] ? "output" : "date");
    else if (!tl_date_parse(options[DATE], &date) || date.last - date.first >= 86400)
        tl_fail_usage(ctx, "--date is '%s'; write it with the year first, like 2024-03-01T06", options[DATE]);
    tl_forecast_request request = {date.first, tl_whole_option(ctx, "steps", options[STEPS], 1, 100000, 1),
                                   options[OUTPUT], options[REGION_ONLY] != NULL};
    const json_t *settings = tl_settings_read(ctx, arguments->words + 1, arguments->n_words - 1);
    const tl_checkpoint *checkpoint = tl_checkpoint_open(ctx, arguments->words[0]);
    if (checkpoint && options[DOMAIN])
        settings =
            tl_choose_domain(ctx, settings, tl_json_at(checkpoint->description, "recipe"), options[DOMAIN]);
    return tl_forecast(ctx, tl_job_new(ctx, TL_FORECAST, checkpoint, settings, 0), &request);
}

static void print(FILE *out, const json_t *result)
{
    fprintf(out, "wrote %s: %d steps from %s at %d points\n", tl_json_string(result, "output", ""),
            tl_json_int(result, "steps", 0), tl_json_string(result, "date", ""),
            tl_json_int(result, "points", 0));
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-forecast",
        .usage = "CKPT SETTINGS --date T --steps N --output FILE.nc",
        .summary = "Forecasts with an Anemoi or tlkit checkpoint on its own graph, into CF netCDF.",
        .options = {[DATE] = {"date", "T", "the time of the latest input, in UTC"},
                    [STEPS] = {"steps", "N", "how many steps of the model (1)"},
                    [OUTPUT] = {"output", "FILE", "the file to write"},
                    [DOMAIN] = {"domain", "NAME", "which of several domains to forecast"},
                    [REGION_ONLY] = {"region-only", NULL,
                                     "write only the region, on its two-dimensional grid"}},
        .least_words = 1,
        .has_settings = true,
        .has_ranks = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
