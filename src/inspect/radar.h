/* radar.h: looking up values of radar files, for tl-inspect. */
#pragma once
#include "nowcast/radar/radar.h"

typedef struct {
    const char *variable; /* for a value in the file's units; NULL gives the echo */
    const int64_t *time;  /* may be NULL where there is one frame */
    double latitude, longitude;
    const char *pixels; /* "3,4" or "0:10,:" in place of those; or NULL */
} tl_radar_probe;

/* The options of a command that has no settings. */
tl_radar_options tl_radar_plain(const char *variable);
json_t *tl_radar_value(tl_ctx *ctx, const char *path, tl_radar_probe probe);
