/* radar.h: the composites of one radar network, as frames of one quantity that are read when they are needed.
 */
#pragma once
#include "base/date.h"
#include "base/json.h"

typedef enum {
    TL_RAIN_RATE,  /* mm/h, from rates, accumulations or reflectivity */
    TL_VIL,        /* SEVIR's vertically integrated liquid, in its own units of 0 to 255 */
    TL_BRIGHTNESS, /* of the N-body simulation, from 0 to 1 */
    TL_ECHOES
} tl_echo;

typedef struct {
    const char *name, *standard_name, *units; /* in netCDF files; the standard name may be "" */
} tl_echo_terms;
extern const tl_echo_terms tl_echoes[TL_ECHOES];

/* Frames of one place and one spell of weather, in the order of time. Some may be missing. */
typedef struct {
    size_t first, count;
    const char *name; /* SEVIR's id, or the first time */
} tl_event;

typedef struct {
    const char *variable; /* of a file that has several; or NULL */
    double zr_a, zr_b;    /* Z = a R^b; NaN for the file's own, else 200 and 1.6 */
    double pixel_km;      /* of files that do not say; or NaN */
    const char *key;      /* such as "domains.knmi", for messages that name one of these settings */
    int64_t summed_over;  /* seconds, of sums whose files do not say; or 0 */
} tl_radar_options;

typedef struct tl_radar_files tl_radar_files;

/* Row 0 is the northernmost and column 0 the westernmost, whatever the order of the files. */
typedef struct {
    const char *path, *format;
    tl_echo echo;
    int rows, columns;
    double pixel_km;
    int64_t step; /* the usual time between frames; 0 if there is only one */
    size_t n_frames, n_events;
    const int64_t *times;   /* [frame], rising within an event; an accumulation has that of its end */
    const tl_event *events; /* by their first time */
    const float *energy;    /* [frame] of the N-body simulation, of the order of 1; else NULL */
    tl_radar_files *files;
} tl_radar;

/* A file, a folder of files at any depth, or a pattern with wildcards. Reads no frame. */
tl_radar *tl_radar_open(tl_ctx *ctx, const char *path, tl_radar_options options);
/* Whether the path is what only this reads: KNMI's, ODIM's or SEVIR's HDF5, or the N-body simulation. */
bool tl_is_radar(tl_ctx *ctx, const char *path);
/* out: [rows / pooling, columns / pooling], rounded down: means of squares of pixels, or of VIL their
 * maximum. No echo is 0. NaN where over half of a square is masked. */
void tl_radar_read(tl_ctx *ctx, const tl_radar *radar, size_t frame, int pooling, float *out);
/* The frame of the event at this time, or -1. */
int64_t tl_radar_frame(const tl_radar *radar, const tl_event *event, int64_t time);

/* Of the centres of pooled pixels. What the files do not give is NULL. */
typedef struct {
    const double *x, *y;                /* [columns] and [rows], in metres of the projection */
    const double *latitude, *longitude; /* [rows, columns] */
    const json_t *mapping;              /* the attributes of CF's grid mapping */
} tl_radar_places;

tl_radar_places tl_radar_locate(tl_ctx *ctx, const tl_radar *radar, int pooling);
/* For tl-inspect. */
json_t *tl_radar_describe(tl_ctx *ctx, const tl_radar *radar);
