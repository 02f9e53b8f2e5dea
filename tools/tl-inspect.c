#include "base/date.h"
#include "cli.h"
#include "inspect/inspect.h"
#include "inspect/radar.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TENSORS, VARIABLE, DATE, AT, MEMBER, RADAR, PIXELS };

static bool list_tensors;

static void read_place(tl_ctx *ctx, const char *text, tl_probe *probe)
{
    char *comma, *end;
    probe->latitude = strtod(text, &comma);
    const char *second = comma + strspn(comma, ", ");
    probe->longitude = strtod(second, &end);
    if (comma == text || second == comma || end == second || *end ||
        !(fabs(probe->latitude) <= 90 && fabs(probe->longitude) <= 360))
        tl_fail_usage(ctx, "--at is '%s'; give a latitude and a longitude in degrees, such as --at=40.4,-3.7",
                      text);
}

static json_t *as_radar(tl_ctx *ctx, const char *path, tl_probe probe, const char *const *options)
{
    if (options[AT] || options[PIXELS])
        return tl_radar_value(
            ctx, path,
            (tl_radar_probe){probe.variable, probe.time, probe.latitude, probe.longitude, options[PIXELS]});
    const tl_radar *radar = tl_radar_open(ctx, path, tl_radar_plain(probe.variable));
    return radar ? tl_radar_describe(ctx, radar) : NULL;
}

/* netCDF files whose grid no dataset can have may be radar composites. */
static json_t *as_any(tl_ctx *ctx, const char *path, tl_probe probe, const char *const *options)
{
    if (options[AT])
        return tl_inspect_value(ctx, path, probe);
    return tl_radar_describe_instead(ctx, path, tl_inspect(ctx, path));
}

static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options, *path = arguments->words[0];
    if (arguments->n_words > 1)
        tl_fail_usage(ctx, "give one file or folder, or a pattern in quotes");
    list_tensors = options[TENSORS] != NULL;
    bool radar = options[RADAR] || options[PIXELS] || tl_is_radar(ctx, path);
    tl_period date = {0};
    tl_probe probe = {options[VARIABLE], options[DATE] ? &date.first : NULL,
                      .member = tl_whole_option(ctx, "member", options[MEMBER], 0, INT_MAX, 0)};
    if (radar && (options[MEMBER] || (options[AT]       ? options[PIXELS]
                                      : options[PIXELS] ? NULL
                                                        : options[DATE])))
        tl_fail_usage(ctx, "a radar's value needs either --at or --pixels, and no --member");
    else if (options[AT] && (options[VARIABLE] || radar))
        read_place(ctx, options[AT], &probe);
    else if (!radar && (options[VARIABLE] || options[DATE] || options[AT] || options[MEMBER]))
        tl_fail_usage(ctx, "a value needs both --variable and --at");
    if (options[DATE] && !tl_date_parse(options[DATE], &date))
        tl_fail_usage(ctx, "--date is '%s'; give a date such as 2024-03-01T06", options[DATE]);
    return tl_ok(ctx) ? (radar ? as_radar : as_any)(ctx, path, probe, options) : NULL;
}

static void print(FILE *out, const json_t *result)
{
    tl_inspect_print(out, result, list_tensors);
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-inspect",
        .usage = "FILE [--variable NAME --date T --at=LAT,LON]",
        .summary =
            "Describes a checkpoint, a saved graph, a run folder, a dataset, or netCDF, Zarr, GRIB and radar "
            "files. "
            "Compares a checkpoint's checksums. With --variable, prints the value at the nearest point.",
        .options = {[TENSORS] = {"tensors", NULL, "list where each tensor of a run came from"},
                    [VARIABLE] = {"variable", "NAME", "a short name such as 2t or t_850, or the file's own"},
                    [DATE] = {"date", "T", "at which the value is valid, if there are several"},
                    [AT] = {"at", "LAT,LON", "in degrees north and east"},
                    [MEMBER] = {"member", "N", "of an ensemble, counted from 0 (0)"},
                    [RADAR] = {"radar", NULL, "read netCDF files as a nowcaster does"},
                    [PIXELS] = {"pixels", "ROW,COLUMN",
                                "of radar, from the north-west, in place of --at; or ranges such as 0:9,:"}},
        .least_words = 1,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
