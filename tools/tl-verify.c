#include "cli.h"

#include "train/runner.h"
#include "train/settings.h"
#include "verify/scores.h"
#include "verify/verify.h"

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
    PERTURBATIONS
};

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    size_t count = 0;
    while (count < arguments->n_words && tl_names_a_base(arguments->words[count]))
        count++;
    if (count < 1 || count > TL_MOST_CHECKPOINTS)
        tl_fail_usage(ctx, "give 1 to %d checkpoints, and then the settings", TL_MOST_CHECKPOINTS);
    tl_verification request = {arguments->words,
                               (int)count,
                               tl_settings_read(ctx, arguments->words + count, arguments->n_words - count),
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
                               options[PERTURBATIONS]};
    return tl_ok(ctx) ? tl_verify(ctx, &request) : NULL;
}

static void print(FILE *out, const json_t *result)
{
    tl_scores_table(out, result);
    fprintf(out, "scores %s, %s\nreport %s\n", tl_json_string(result, "csv", ""),
            tl_json_string(result, "json", ""), tl_json_string(result, "report", ""));
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-verify",
        .usage = "CKPT... SETTINGS",
        .summary = "Scores checkpoints over split.validate, beside persistence and climatology, and writes a "
                   "report.",
        .options = {[STEPS] = {"steps", "N", "how many steps of each forecast (4)"},
                    [OUTPUT] = {"output", "FOLDER",
                                "for report.html, scores.csv and scores.json (verification); or NAME.html"},
                    [NAMES] = {"names", "A,B", "of the checkpoints in the results"},
                    [DOMAIN] = {"domain", "NAME", "which of several domains to score"},
                    [EVERY] = {"every", "DURATION", "start only so often, such as 12h"},
                    [VARIABLES] = {"variables", "A,B", "score only these; 10si is the wind's speed"},
                    [THRESHOLDS] = {"thresholds", "LIST",
                                    "of events, in the variable's units: tp=0.001,0.01,2t=273.15"},
                    [AREAS] = {"areas", "LIST",
                               "more areas, by north, west, south and east: alps=48/5/43/17"},
                    [CLIMATE] = {"climate", "FIRST,LAST", "the dates of the climatology (all others)"},
                    [BLOCK] = {"block", "DURATION",
                               "of the starts that are resampled together (2d, or the last lead)"},
                    [CASE] = {"case", "T", "the start that maps and meteograms show (the middle one)"},
                    [PLACES] = {"places", "LIST", "of meteograms: Madrid=40.4,-3.7,Oslo=59.9,10.7"},
                    [MEMBERS] = {"members", "N", "of each checkpoint that is an ensemble (10)"},
                    [PERTURBATIONS] = {"perturbations", "DATASET",
                                       "whose members perturb their inputs (the data's own), or none"}},
        .least_words = 1,
        .has_settings = true,
        .has_ranks = true,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
