#include "cli.h"

#include "base/file.h"
#include "forecast/inference.h"
#include "nowcast/options.h"
#include "nowcast/verify.h"
#include "recipe/command_line.h"
#include "verify/scores.h"
#include "verify/forecast/verify.h"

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
    SAMPLER,
    SAMPLER_STEPS,
    SEED
};

/* Refuses a mixture, and the options of the other kind. */
static bool are_nowcasters(tl_ctx *ctx, const tl_verification *request, const char *const *options)
{
    static const char *const only[][TL_MAX_OPTIONS] = {
        {[SAMPLER] = "sampler", [SAMPLER_STEPS] = "sampler-steps", [SEED] = "seed"},
        {[STEPS] = "steps",
         [VARIABLES] = "variables",
         [AREAS] = "areas",
         [CLIMATE] = "climate",
         [BLOCK] = "block",
         [PLACES] = "places",
         [PERTURBATIONS] = "perturbations"}};
    const char *of_kind[2] = {0};
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        tl_check(ctx, tl_path_exists(request->paths[c]),
                 "cannot open %s: No such file or directory; check the path", request->paths[c]);
        of_kind[tl_is_nowcaster(ctx, request->paths[c])] = request->paths[c];
    }
    if (of_kind[false] && of_kind[true])
        tl_fail_usage(ctx, "%s is a nowcaster, but %s is not; verify them apart", of_kind[true],
                      of_kind[false]);
    bool nowcasters = of_kind[true] != NULL;
    for (int i = 0; i < TL_MAX_OPTIONS; i++)
        if (options[i] && only[nowcasters][i])
            tl_fail_usage(ctx, "--%s is %s nowcasters, and %s is %s; leave it out", only[nowcasters][i],
                          nowcasters ? "not for" : "only for", request->paths[0],
                          nowcasters ? "one" : "none");
    return nowcasters;
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    size_t count = 0;
    while (count < arguments->n_words && tl_names_a_base(arguments->words[count]))
        count++;
    if (count < 1 || count > TL_MOST_CHECKPOINTS)
        tl_fail_usage(ctx, "give 1 to %d checkpoints, and then the settings", TL_MOST_CHECKPOINTS);
    tl_verification request = {
        arguments->words,
        (int)count,
        tl_command_line_settings(ctx, arguments->words + count, arguments->n_words - count),
        tl_whole_option(ctx, "steps", options[STEPS], 1, 1000, 4),
        tl_whole_option(ctx, "members", options[MEMBERS], 1, TL_MOST_MEMBERS, 10),
        options[OUTPUT] ? options[OUTPUT] : "verification",
        options[NAMES],
        options[DOMAIN],
        options[EVERY],
        options[VARIABLES],
        options[THRESHOLDS],
        options[AREAS],
        options[CLIMATE],
        options[BLOCK],
        options[CASE],
        options[PLACES],
        options[PERTURBATIONS],
        arguments->overwrite};
    bool nowcasters = are_nowcasters(ctx, &request, options);
    const char *steps = options[SAMPLER_STEPS];
    tl_sampling sampling = tl_choose_sampling(
        ctx, options[SAMPLER],
        steps ? tl_whole_option(ctx, "sampler-steps", steps, 1, TL_DIFFUSION_STEPS - 1, 1) : 0,
        tl_whole_option(ctx, "seed", options[SEED], 0, INT_MAX, 1));
    if (!tl_ok(ctx))
        return NULL;
    return nowcasters ? tl_verify_nowcasters(ctx, &request, sampling) : tl_verify(ctx, &request);
}

static void print(FILE *out, const json_t *result)
{
    (tl_json_at(result, "sampler") ? tl_contest_table : tl_scores_table)(out, result);
    fprintf(out, "scores %s, %s\nreport %s\n", tl_json_string(result, "csv", ""),
            tl_json_string(result, "json", ""), tl_json_string(result, "report", ""));
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-verify",
        .usage = "CKPT... SETTINGS",
        .summary = "Scores forecast models or nowcasters over split.validate, beside persistence, and writes "
                   "a report.",
        .options =
            {[STEPS] = {"steps", "N", "how many steps of each forecast (4)"},
             [OUTPUT] = {"output", "FOLDER",
                         "for report.html, scores.csv and scores.json (verification); or NAME.html"},
             [NAMES] = {"names", "A,B", "of the checkpoints in the results"},
             [DOMAIN] = {"domain", "NAME", "which of several domains to score"},
             [EVERY] = {"every", "DURATION", "start only so often, such as 12h"},
             [VARIABLES] = {"variables", "A,B", "score only these; 10si is the wind's speed"},
             [THRESHOLDS] = {"thresholds", "LIST",
                             "of events, in the variable's units: tp=0.001,0.01,2t=273.15; for radar 1,5"},
             [AREAS] = {"areas", "LIST", "more areas, by north, west, south and east: alps=48/5/43/17"},
             [CLIMATE] = {"climate", "FIRST,LAST", "the dates of the climatology (all others)"},
             [BLOCK] = {"block", "DURATION",
                        "of the starts that are resampled together (2d, or the last lead)"},
             [CASE] = {"case", "T", "the start that maps and meteograms show (the middle one)"},
             [PLACES] = {"places", "LIST", "of meteograms: Madrid=40.4,-3.7,Oslo=59.9,10.7"},
             [MEMBERS] = {"members", "N", "of each checkpoint that is an ensemble (10)"},
             [PERTURBATIONS] = {"perturbations", "DATASET",
                                "whose members perturb their inputs (the data's own), or none"},
             [SAMPLER] = {"sampler", "NAME",
                          "of nowcasters: strided, or ancestral with 1000 steps (strided)"},
             [SAMPLER_STEPS] = {"sampler-steps", "N", "of the strided sampler (25)"},
             [SEED] = {"seed", "N", "of nowcasters' noise, as in tl-nowcast (1)"}},
        .least_words = 1,
        .has_settings = true,
        .has_ranks = true,
        .has_outputs = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
