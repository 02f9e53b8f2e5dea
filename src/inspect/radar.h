/* radar.h: describing radar files and looking up their values, for tl-inspect. */
#pragma once
#include "nowcast/radar/detect.h"
#include "nowcast/radar/radar.h"

/* The options of a command that has no settings. `variable` may be NULL. */
tl_radar_options tl_radar_plain(const char *variable);
/* The grid, the step, the events and a sample of the values. NULL after an error. */
json_t *tl_radar_describe(tl_ctx *ctx, const tl_radar *radar);
/* Call it with the outcome of describing a path as data: the report, or NULL and an error. If the path is no
 * dataset and holds composites without places, this returns their description with the reason, and forgets
 * the error. Otherwise it returns the report. */
json_t *tl_radar_describe_instead(tl_ctx *ctx, const char *path, json_t *report);

typedef struct {
    tl_radar_options options; /* with a variable, the value is in the file's units, and else it is the echo */
    const int64_t *time;      /* may be NULL where there is one frame */
    double latitude, longitude;
    const char *pixels; /* "3,4" or "0:10,:" in place of the latitude and longitude; or NULL */
} tl_radar_probe;

json_t *tl_radar_value(tl_ctx *ctx, const char *path, tl_radar_probe probe);
