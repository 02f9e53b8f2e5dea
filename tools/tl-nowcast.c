#include "cli.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "forecast/inference.h"
#include "nowcast/follow/follow.h"
#include "nowcast/products/options.h"
#include "recipe/command_line.h"

#include <limits.h>
#include <stdlib.h>

enum {
    OUTPUT,
    INPUT,
    STORED_UNITS,
    DOMAIN,
    DATE,
    EVENT,
    MEMBERS,
    SAMPLER,
    SAMPLER_STEPS,
    SEED,
    THRESHOLDS,
    INTENSITY,
    SIGMAS,
    CONSERVE_ENERGY,
    STRENGTH,
    PICTURE,
    ANIMATION,
    FOLLOW
};

/* NaN if the option is not given. */
static double real_option(tl_ctx *ctx, const char *name, const char *text, double low, double high)
{
    if (!text)
        return NAN;

    char *end = NULL;
    double value = strtod(text, &end);
    if (*end || !(value >= low && value <= high))
        tl_fail_usage(ctx, "--%s is '%.100s'; give a number from %g to %g", name, text, low, high);
    return value;
}

static tl_sampling sampling_of(tl_ctx *ctx, const char *const *options)
{
    int steps = 0;
    if (options[SAMPLER_STEPS])
        steps = tl_whole_option(ctx, "sampler-steps", options[SAMPLER_STEPS], 1, TL_DIFFUSION_STEPS - 1, 1);
    int seed = tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1);
    tl_sampling sampling = tl_nowcast_options_sampling(ctx, options[SAMPLER], steps, seed);

    const char *choices = "--intensity, --intensity-sigmas and --conserve-energy";
    int targets =
        (options[INTENSITY] != NULL) + (options[SIGMAS] != NULL) + (options[CONSERVE_ENERGY] != NULL);
    if (targets > 1)
        tl_fail_usage(ctx, "give only one of %s", choices);
    if (targets == 0 && options[STRENGTH])
        tl_fail_usage(ctx, "--strength needs a target; give one of %s", choices);

    if (targets > 0)
        sampling.constraint = options[CONSERVE_ENERGY] ? "energy" : "intensity";
    sampling.target = real_option(ctx, "intensity", options[INTENSITY], 0, 1000);
    sampling.strength = real_option(ctx, "strength", options[STRENGTH], 0, 1e9);
    return sampling;
}

/* The domain that --input is of, without --domain. It is the only one that the settings name, or else the
 * checkpoint's only one, whose settings then hold for the input. Failing both, it is "radar". */
static const char *domain_of_input(tl_ctx *ctx, const char *path, const json_t *settings)
{
    const json_t *names = tl_domain_names(ctx, settings);
    if (json_array_size(names) > 1)
        tl_fail_usage(ctx, "the settings have several domains; say with --domain which one --input is of");

    if (tl_ok(ctx) && json_array_size(names) == 0) {
        const json_t *description = tl_safetensors_read_description(ctx, tl_checkpoint_file(ctx, path));
        /* PreDiff's released weights have no description, and tl_nowcaster_open reports any other fault. */
        tl_recover(ctx);
        names = tl_domain_names(ctx, tl_json_at(description, "recipe"));
    }
    return json_array_size(names) == 1 ? json_string_value(json_array_get(names, 0)) : "radar";
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (!options[OUTPUT])
        tl_fail_usage(ctx, "--output is missing; --help says more");

    tl_nowcast_request request = {
        .outputs = {.netcdf = options[OUTPUT], .picture = options[PICTURE], .animation = options[ANIMATION]},
        .date = options[DATE],
        .event = options[EVENT],
        .thresholds = options[THRESHOLDS],
        .overwrite = arguments->overwrite};
    request.members = tl_whole_option(ctx, "members", options[MEMBERS], 1, TL_MOST_MEMBERS, 10);
    request.sampling = sampling_of(ctx, options);
    request.sigmas = real_option(ctx, "intensity-sigmas", options[SIGMAS], -100, 100);

    json_t *settings = tl_command_line_settings(ctx, arguments->words + 1, arguments->n_words - 1);
    const char *path = tl_checkpoint_argument(ctx, arguments, arguments->words[0], settings),
               *domain = options[DOMAIN];
    if (!domain && (options[INPUT] || options[STORED_UNITS]))
        domain = domain_of_input(ctx, path, settings);
    if (options[INPUT])
        json_object_set_new_nocheck(settings, tl_format(ctx, "domains.%s.dataset", domain),
                                    json_string_nocheck(tl_path_absolute(ctx, NULL, options[INPUT])));
    if (options[STORED_UNITS])
        json_object_set_new_nocheck(settings, tl_format(ctx, "domains.%s.stored_units", domain),
                                    json_string_nocheck(options[STORED_UNITS]));
    if (!tl_ok(ctx))
        return NULL;

    if (options[FOLLOW]) {
        const tl_nowcaster *loaded = tl_nowcaster_load(ctx, path, settings, domain);
        return loaded ? tl_follow(ctx, loaded, request) : NULL;
    }
    const tl_nowcaster *nowcaster = tl_nowcaster_open(ctx, path, settings, domain);
    return tl_ok(ctx) ? tl_nowcast(ctx, nowcaster, request) : NULL;
}

static void print_nowcast(FILE *out, const json_t *result)
{
    const json_t *intensities = tl_json_at(result, "intensities");
    double mean = 0;
    for (size_t m = 0; m < json_array_size(intensities); m++)
        mean += json_number_value(json_array_get(intensities, m)) / (double)json_array_size(intensities);

    fprintf(out, "wrote %s: %d members of %d frames from %s, sampled in %.1f s\nmean intensity %.4g",
            tl_json_string(result, "output", ""), tl_json_int(result, "members", 0),
            tl_json_int(result, "steps", 0), tl_json_string(result, "date", ""),
            tl_json_number(result, "sampling_seconds", 0), mean);
    if (tl_json_at(result, "target"))
        fprintf(out, ", guided to an %s of %.4g", tl_json_string(result, "constraint", ""),
                tl_json_number(result, "target", 0));
    fputc('\n', out);
    if (tl_json_at(result, "picture"))
        fprintf(out, "picture %s\n", tl_json_string(result, "picture", ""));
    if (tl_json_at(result, "animation"))
        fprintf(out, "animation %s\n", tl_json_string(result, "animation", ""));
}

static void print(FILE *out, const json_t *result)
{
    if (tl_json_at(result, "nowcasts"))
        fprintf(out, "stopped; nowcasts made: %d\n", tl_json_int(result, "nowcasts", 0));
    else
        print_nowcast(out, result);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-nowcast",
        .usage = "CKPT SETTINGS --output FILE.nc",
        .summary = "Makes an ensemble nowcast from the latest radar frames, into CF netCDF, a picture and an "
                   "animation.",
        .options =
            {[OUTPUT] = {"output", "FILE",
                         "write the nowcast to this .nc file; {date} in the name becomes the start"},
             [INPUT] = {"input", "PATH",
                        "read radar from this file, folder or pattern (default the checkpoint's dataset)"},
             [STORED_UNITS] = {"stored-units", "UNITS",
                               "take the radar's values to be in these units, such as mm/5min"},
             [DOMAIN] = {"domain", "NAME", "use this radar network, if there are several"},
             [DATE] = {"date", "T", "start from the frame at this time, in UTC (default latest)"},
             [EVENT] = {"event", "NAME", "start in this event of SEVIR or of the N-body simulation"},
             [MEMBERS] = {"members", "N", "make so many members (default 10)"},
             [SAMPLER] = {"sampler", "NAME",
                          "sample with strided, or with ancestral in 1000 steps (default strided)"},
             [SAMPLER_STEPS] = {"sampler-steps", "N", "give the strided sampler so many steps (default 25)"},
             [SEED] = {"seed", "N", "seed the members' noise (default 1)"},
             [THRESHOLDS] =
                 {"thresholds", "LIST",
                  "write the probabilities of reaching these values (default for rain 0.1,1,5,10 mm/h)"},
             [INTENSITY] = {"intensity", "X",
                            "guide each member to this mean intensity, in the data's units"},
             [SIGMAS] = {"intensity-sigmas", "N",
                         "guide each member to the anticipated intensity plus N standard deviations"},
             [CONSERVE_ENERGY] = {"conserve-energy", NULL,
                                  "guide each member to the energy of the N-body simulation's latest frame"},
             [STRENGTH] = {"strength", "X", "guide with this strength (default nowcast.guidance)"},
             [PICTURE] =
                 {"picture", "FILE",
                  "write the picture to this .png file, or none (default the output's name with .png)"},
             [ANIMATION] = {"animation", "FILE",
                            "write the animation to this .gif file, or none (default the output's name with "
                            ".gif, if there is a picture)"},
             [FOLLOW] = {"follow", NULL,
                         "keep running, and nowcast from each new frame that arrives in the input"}},
        .least_words = 1,
        .has_settings = true,
        .shown_settings = {.keys = TL_RADAR_KEYS "nowcast.guidance nowcast.matching"},
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
