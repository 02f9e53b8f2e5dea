/* composite.h: one open radar file, whatever its format. */
#pragma once
#include "formats/store.h"
#include "nowcast/radar/radar.h"

enum { TL_MAX_SIDE = 1 << 15, TL_MAX_PIXELS = 1 << 26, TL_MAX_FRAMES = 1 << 24 };

/* What a file's values are: the echo itself, dBZ, Z in mm^6 m^-3, or millimetres over a period. */
typedef enum { TL_ECHO_ITSELF, TL_DECIBELS, TL_FACTOR, TL_AMOUNT } tl_measure;

typedef struct tl_composite tl_composite;
struct tl_composite {
    const char *path, *format;
    const char *foreign; /* why this is no radar composite, which in a folder is no error; else NULL */
    const char *variable, *units;
    tl_echo echo;
    tl_measure measure;
    double scale;              /* from its units to those of the measure */
    double no_echo, tolerance; /* the value that stands for it, or NaN; and how near counts */
    double zr_a, zr_b;         /* NaN if it has none */

    int rows, columns;
    bool x_is_slow, y_rises, x_falls; /* how the values lie in the file */
    double pixel_km;                  /* NaN if it does not say */
    double *x, *y;                    /* west to east and north to south; NULL if unknown */
    bool angular;                     /* they are in degrees, not metres */
    const json_t *mapping;
    double corner[2]; /* latitude and longitude of the first pixel where it lists them, else NaN */

    size_t n_frames;
    int64_t *times, *periods; /* [frame]; periods are 0 if unknown */
    const float *energy;      /* [frame] or NULL */
    size_t event_frames;      /* of SEVIR, whose times count from the start of each event; else 0 */
    const char **ids;         /* [event] or NULL */

    size_t kept_bytes; /* that reading keeps for the next frame */
    void *state;
    /* In the file's units and order, NaN where it is masked. */
    void (*read)(tl_ctx *ctx, tl_composite *composite, size_t frame, double *values);
    /* In the file's order. NULL unless it lists the places of its pixels. */
    void (*read_places)(tl_ctx *ctx, tl_composite *composite, double *latitude, double *longitude);
};

/* Where a pixel, counted from the north-west, lies among the file's values. */
static inline size_t tl_stored_at(const tl_composite *c, int row, int column)
{
    size_t y = (size_t)(c->y_rises ? c->rows - 1 - row : row),
           x = (size_t)(c->x_falls ? c->columns - 1 - column : column);
    return c->x_is_slow ? x * (size_t)c->rows + y : y * (size_t)c->columns + x;
}

static inline size_t tl_composite_pixels(const tl_composite *c)
{
    return (size_t)c->rows * (size_t)c->columns;
}

/* NULL after an error. Hold formats/netcdf_lock.h's lock for this, and while reading from the result. Unless
 * it takes nowcasts, tlkit's own are foreign. */
tl_composite *tl_composite_open(tl_ctx *ctx, const char *path, const tl_radar_options *options,
                                bool takes_nowcasts);

/* For the readers of the formats. */
bool tl_composite_shape(tl_ctx *ctx, tl_composite *c, size_t rows, size_t columns);
bool tl_composite_frames(tl_ctx *ctx, tl_composite *c, size_t count);
/* Even axes around the middle of the grid. */
void tl_composite_axes(tl_ctx *ctx, tl_composite *c, double x, double y, double width, double height);
/* How a message names a setting. */
const char *tl_radar_setting(tl_ctx *ctx, const tl_radar_options *options, const char *name);

void tl_knmi_open(tl_ctx *ctx, tl_composite *c, int64_t file, const tl_radar_options *options);
void tl_odim_open(tl_ctx *ctx, tl_composite *c, int64_t file, const tl_radar_options *options);
void tl_sevir_open(tl_ctx *ctx, tl_composite *c, int64_t file, const tl_radar_options *options);
void tl_cf_radar_open(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options, bool takes_nowcasts);

/* The state of a CF file, for the two files that read it. */
typedef struct {
    tl_store *store;
    tl_array *variable;
    int axes[2], time_axis;       /* of the variable: those in space, rising; that of time, or -1 */
    const tl_array *north, *east; /* latitudes and longitudes of two dimensions, or NULL */
    double valid[2];
} tl_cf_radar;

void tl_cf_radar_grid(tl_ctx *ctx, tl_composite *c);

/* "GEO=0.01*PV+0.0" */
bool tl_knmi_formula(const char *text, double *gain, double *offset);
/* "26-AUG-2010;04:00:00.000" */
bool tl_knmi_time(const char *text, int64_t *time);
/* Sets the measure and the scale. Units such as "mm/5min" are a rate. */
bool tl_radar_units(tl_ctx *ctx, const char *units, tl_composite *c);
