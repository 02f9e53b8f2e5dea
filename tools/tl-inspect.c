#include "base/date.h"
#include "base/path.h"
#include "base/text.h"
#include "cli.h"
#include "dataset/open.h"
#include "inspect/config.h"
#include "inspect/inspect.h"
#include "inspect/mapping.h"
#include "inspect/radar.h"
#include "inspect/runs.h"
#include "runs/find.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TENSORS, VARIABLE, DATE, AT, MEMBER, RADAR, PIXELS, STORED_UNITS, RECIPE };

/* The printer gets only the result, which always has the tensors. */
static bool list_tensors;

static void read_place(tl_ctx *ctx, const char *text, tl_inspect_query *probe)
{
    char *after_first, *end;
    probe->latitude = strtod(text, &after_first);
    const char *second = after_first + strspn(after_first, ", ");
    probe->longitude = strtod(second, &end);

    bool has_two_numbers = after_first != text && second != after_first && end != second && *end == '\0';
    if (!has_two_numbers || !(fabs(probe->latitude) <= 90 && fabs(probe->longitude) <= 360))
        tl_fail_usage(ctx, "--at is '%s'; give a latitude and a longitude in degrees, such as --at=40.4,-3.7",
                      text);
}

/* Which value is asked for, if any. */
static tl_inspect_query probe_of(tl_ctx *ctx, const char *const *options)
{
    tl_inspect_query probe = {.variable = options[VARIABLE],
                              .member = tl_whole_option(ctx, "member", options[MEMBER], 0, INT_MAX, 0)};
    if (options[AT])
        read_place(ctx, options[AT], &probe);
    if (options[DATE]) {
        tl_period *date = TL_NEW(ctx, tl_period, 1);
        if (!tl_date_parse(options[DATE], date))
            tl_fail_usage(ctx, "--date is '%s'; give a date such as 2024-03-01T06", options[DATE]);
        probe.time = &date->first;
    }
    return probe;
}

static json_t *inspect_radar(tl_ctx *ctx, const char *path, const char *const *options)
{
    bool wants_value = options[AT] || options[PIXELS];
    if (options[MEMBER] || (options[AT] && options[PIXELS]) || (options[DATE] && !wants_value))
        tl_fail_usage(ctx, "a radar's value needs either --at or --pixels, and no --member");
    tl_inspect_query probe = probe_of(ctx, options);
    if (!tl_ok(ctx))
        return NULL;

    tl_radar_options reading = tl_radar_plain(probe.variable);
    reading.stored_units = options[STORED_UNITS];
    if (wants_value)
        return tl_radar_value(ctx, path,
                              (tl_radar_probe){.options = reading,
                                               .time = probe.time,
                                               .latitude = probe.latitude,
                                               .longitude = probe.longitude,
                                               .pixels = options[PIXELS]});
    const tl_radar *radar = tl_radar_open(ctx, path, reading);
    return radar ? tl_radar_describe(ctx, radar) : NULL;
}

static json_t *inspect_other(tl_ctx *ctx, const char *path, const char *const *options)
{
    bool wants_value = options[VARIABLE] || options[DATE] || options[AT] || options[MEMBER];
    if (wants_value && !(options[VARIABLE] && options[AT]))
        tl_fail_usage(ctx, "a value needs both --variable and --at");
    tl_inspect_query probe = probe_of(ctx, options);
    if (!tl_ok(ctx))
        return NULL;

    if (wants_value)
        return tl_inspect_value(ctx, path, probe);
    /* netCDF files whose grid no dataset can have may be radar composites. */
    return tl_radar_describe_instead(ctx, path, tl_inspect(ctx, path));
}

/* A run's id stands for its folder, unless a dataset on the search path has that name. */
static const char *path_of(tl_ctx *ctx, const char *word)
{
    if (!tl_find_takes_for_id(word) || tl_path_exists(tl_dataset_find(ctx, word)))
        return word;
    tl_found found = tl_find_checkpoint(ctx, word, NULL);
    bool is_ours = found.folder && tl_path_exists(tl_format(ctx, "%s/run.json", found.folder));
    return is_ours ? found.folder : found.path;
}

static json_t *inspect_mapping(tl_ctx *ctx, const char *base, const tl_arguments *arguments)
{
    for (int option = TENSORS; option <= RECIPE; option++)
        if (arguments->options[option])
            tl_fail_usage(
                ctx, "a base and a dataset take only settings such as data.accumulated_over=1h, and --json");
    return tl_inspect_mapping(ctx, base, arguments->words + 1, arguments->n_words - 1);
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    /* The word "runs" is the usual folder of runs, unless other folders follow it. */
    const char *const *words = arguments->words;
    if (tl_equal(words[0], "runs") && arguments->n_words > 1)
        return tl_inspect_runs(ctx, words + 1, arguments->n_words - 1);
    if (tl_equal(words[0], "runs") || tl_inspect_holds_runs(ctx, words[0]))
        return tl_inspect_runs(ctx, words, arguments->n_words);

    const char *const *options = arguments->options, *path = path_of(ctx, words[0]);
    if (arguments->n_words > 1 && !options[RECIPE] && tl_inspect_takes_for_mapping(ctx, path, words[1]))
        return inspect_mapping(ctx, path, arguments);
    bool has_overrides = arguments->n_words > 1 && strchr(arguments->words[1], '=');
    if (options[RECIPE] || has_overrides || tl_inspect_takes_for_config(ctx, path))
        return tl_inspect_config(ctx, path, arguments->words + 1, arguments->n_words - 1);
    if (arguments->n_words > 1)
        tl_fail_usage(ctx, "give one file or folder, or a pattern in quotes");
    list_tensors = options[TENSORS] != NULL;

    bool is_radar =
        options[RADAR] || options[PIXELS] || options[STORED_UNITS] || tl_radar_detect_format(ctx, path);
    return is_radar ? inspect_radar(ctx, path, options) : inspect_other(ctx, path, options);
}

static void print(FILE *out, const json_t *result)
{
    if (tl_inspect_is_of_runs(result))
        tl_inspect_print_runs(out, result);
    else if (tl_inspect_is_mapping(result))
        tl_inspect_print_mapping(out, result);
    else if (tl_inspect_is_of_config(result))
        tl_inspect_print_config(out, result);
    else
        tl_inspect_print(out, result, list_tensors);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-inspect",
        .usage = "FILE [--variable NAME --date T --at=LAT,LON]",
        .summary =
            "Describes a checkpoint, a saved graph, a run folder, a dataset, or netCDF, Zarr, GRIB "
            "and radar files.\n"
            "It verifies a checkpoint's checksums. With --variable and --at, it prints the value at "
            "the nearest point.\n"
            "`tl-inspect BASE DATASET [SETTINGS]` shows how the data would feed each variable of the model.\n"
            "`tl-inspect runs [FOLDER...]` lists runs as a tree of forks.\n"
            "Of Anemoi's config, it prints the equal recipe; key=value words may follow.",
        .options =
            {[TENSORS] = {"tensors", NULL, "list where each tensor of a run came from"},
             [VARIABLE] = {"variable", "NAME",
                           "the variable to print: a short name such as 2t or t_850, or the file's own"},
             [DATE] = {"date", "T", "the time of the value to print, if the data has several"},
             [AT] = {"at", "LAT,LON", "the place of the value to print, in degrees north and east"},
             [MEMBER] = {"member", "N", "the member of an ensemble to read, counted from 0 (default 0)"},
             [RECIPE] = {"recipe", NULL,
                         "print the recipe that equals the config in a checkpoint of Anemoi's"},
             [RADAR] = {"radar", NULL, "read netCDF files as a nowcaster does"},
             [STORED_UNITS] = {"stored-units", "UNITS",
                               "take the radar's values to be in these units, such as mm/5min"},
             [PIXELS] =
                 {"pixels", "ROW,COLUMN",
                  "print these radar pixels, counted from the north-west; ranges such as 0:9,: work too"}},
        .least_words = 1,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
