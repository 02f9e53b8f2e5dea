/* radar.h: the composites of one radar network, as frames of one quantity that are read when
 * they are needed. */
#pragma once
#include "base/date.h"
#include "base/json.h"
#include "nowcast/radar/echo.h"
#include "nowcast/radar/events.h"
#include "nowcast/radar/options.h"

/* Row 0 is the northernmost and column 0 the westernmost, whatever the order of the files. */
typedef struct {
    const char *path, *format;
    tl_echo echo;
    int rows, columns;
    double pixel_km;
    int64_t step; /* the usual seconds between frames; 0 if there is only one */
    size_t n_frames, n_events;
    const int64_t *times;   /* [frame], rising within an event; an accumulation has that of its end */
    const tl_event *events; /* by their first time */
    const float *energy;    /* [frame] of the N-body simulation, of the order of 1; else NULL */
    tl_radar_files *files;
} tl_radar;

/* The path is a file, a folder of files at any depth, or a pattern with wildcards. It reads no frame, except
 * to compare those that are found twice. NULL after an error. */
tl_radar *tl_radar_open(tl_ctx *ctx, const char *path, tl_radar_options options);
/* The same for a list of files, for which `name` stands in messages. Data that is no composite is an error.
 * If none of them is data at all, the result is NULL without an error. */
tl_radar *tl_radar_open_files(tl_ctx *ctx, const char *name, const char *const *paths, size_t count,
                              tl_radar_options options);
/* out: [rows / pooling, columns / pooling], rounded down: means of squares of pixels, or of VIL their
 * maximum. No echo is 0. NaN where over half of a square is masked. */
void tl_radar_read(tl_ctx *ctx, const tl_radar *radar, size_t frame, int pooling, float *out);
/* The frame of the event at this time, or -1. */
int64_t tl_radar_frame(const tl_radar *radar, const tl_event *event, int64_t time);

/* The centres of pooled pixels. What the files do not give is NULL. */
typedef struct {
    const double *x, *y;                /* [columns] and [rows], in metres of the projection */
    const double *latitude, *longitude; /* [rows, columns], in degrees */
    const json_t *mapping;              /* the attributes of CF's grid mapping */
} tl_radar_places;

tl_radar_places tl_radar_locate(tl_ctx *ctx, const tl_radar *radar, int pooling);
