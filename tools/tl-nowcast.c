#include "cli.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "forecast/inference.h"
#include "nowcast/nowcast.h"
#include "nowcast/options.h"
#include "recipe/command_line.h"

#include <limits.h>
#include <stdlib.h>

enum {
    OUTPUT,
    INPUT,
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
    PICTURE
};

/* NaN if the text is NULL. */
static double real_option(tl_ctx *ctx, const char *name, const char *text, double low, double high)
{
    char *end = "";
    double value = text ? strtod(text, &end) : NAN;
    if (text && (*end || !(value >= low && value <= high)))
        tl_fail_usage(ctx, "--%s is '%.100s'; give a number from %g to %g", name, text, low, high);
    return value;
}

static tl_sampling sampling_of(tl_ctx *ctx, const char *const *options)
{
    const char *steps = options[SAMPLER_STEPS];
    tl_sampling sampling = tl_choose_sampling(
        ctx, options[SAMPLER],
        steps ? tl_whole_option(ctx, "sampler-steps", steps, 1, TL_DIFFUSION_STEPS - 1, 1) : 0,
        tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1));
    int targets = !!options[INTENSITY] + !!options[SIGMAS] + !!options[CONSERVE_ENERGY];
    if (targets > 1 || (options[STRENGTH] && targets == 0))
        tl_fail_usage(ctx, "%sgive %sone of --intensity, --intensity-sigmas and --conserve-energy",
                      targets ? "" : "--strength needs a target; ", targets ? "only " : "");
    sampling.constraint = options[CONSERVE_ENERGY] ? "energy" : targets ? "intensity" : NULL;
    sampling.target = real_option(ctx, "intensity", options[INTENSITY], 0, 1000);
    sampling.strength = real_option(ctx, "strength", options[STRENGTH], 0, 1e9);
    return sampling;
}

/* The only one that the settings name, else the checkpoint's only one, whose settings then hold for --input.
 */
static const char *domain_of_input(tl_ctx *ctx, const char *path, const json_t *settings)
{
    const json_t *names = tl_domain_names(ctx, settings);
    if (json_array_size(names) > 1)
        tl_fail_usage(ctx, "the settings have several domains; say with --domain which one --input is of");
    if (tl_ok(ctx) && json_array_size(names) == 0) {
        const json_t *description = tl_safetensors_glance(ctx, tl_checkpoint_file(ctx, path));
        /* PreDiff's released weights have none, and tl_nowcaster_open reports other faults. */
        tl_recover(ctx);
        names = tl_domain_names(ctx, tl_json_at(description, "recipe"));
    }
    return json_array_size(names) == 1 ? json_string_value(json_array_get(names, 0)) : "radar";
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options, *path = arguments->words[0], *domain = options[DOMAIN];
    if (!options[OUTPUT])
        tl_fail_usage(ctx, "--output is missing; --help says more");
    tl_nowcast_request request = {options[OUTPUT],
                                  options[PICTURE],
                                  options[DATE],
                                  options[EVENT],
                                  options[THRESHOLDS],
                                  tl_whole_option(ctx, "members", options[MEMBERS], 1, TL_MOST_MEMBERS, 10),
                                  sampling_of(ctx, options),
                                  real_option(ctx, "intensity-sigmas", options[SIGMAS], -100, 100),
                                  arguments->overwrite};
    json_t *settings = tl_command_line_settings(ctx, arguments->words + 1, arguments->n_words - 1);
    if (options[INPUT]) {
        domain = domain ? domain : domain_of_input(ctx, path, settings);
        json_object_set_new_nocheck(settings, tl_format(ctx, "domains.%s.dataset", domain),
                                    json_string_nocheck(tl_path_absolute(ctx, NULL, options[INPUT])));
    }
    const tl_nowcaster *nowcaster = tl_ok(ctx) ? tl_nowcaster_open(ctx, path, settings, domain) : NULL;
    return tl_ok(ctx) ? tl_nowcast(ctx, nowcaster, request) : NULL;
}

static void print(FILE *out, const json_t *result)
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
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-nowcast",
        .usage = "CKPT SETTINGS --output FILE.nc",
        .summary = "Makes an ensemble nowcast from the latest radar frames, into CF netCDF and a picture.",
        .options = {[OUTPUT] = {"output", "FILE", "FILE.nc; {date} in it stands for the start"},
                    [INPUT] = {"input", "PATH",
                               "radar files: one, a folder or a pattern (the checkpoint's own)"},
                    [DOMAIN] = {"domain", "NAME", "which of several radar networks"},
                    [DATE] = {"date", "T", "the time of the latest frame to use, in UTC (latest)"},
                    [EVENT] = {"event", "NAME", "which of SEVIR's or the N-body simulation's events"},
                    [MEMBERS] = {"members", "N", "of the ensemble (10)"},
                    [SAMPLER] = {"sampler", "NAME", "strided, or ancestral with 1000 steps (strided)"},
                    [SAMPLER_STEPS] = {"sampler-steps", "N", "of the strided sampler (25)"},
                    [SEED] = {"seed", "N", "of the members' noise (1)"},
                    [THRESHOLDS] = {"thresholds", "LIST", "of probabilities (for rain 0.1,1,5,10 mm/h)"},
                    [INTENSITY] = {"intensity", "X", "guide each member to this mean, in the data's units"},
                    [SIGMAS] = {"intensity-sigmas", "N", "or to the anticipated mean plus N deviations"},
                    [CONSERVE_ENERGY] = {"conserve-energy", NULL,
                                         "or to the energy of the N-body simulation's latest frame"},
                    [STRENGTH] = {"strength", "X", "of that guidance (nowcast.guidance)"},
                    [PICTURE] = {"picture", "FILE", "FILE.png, or none (beside the output)"}},
        .least_words = 1,
        .has_settings = true,
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
