/* composite.h: one open radar file, whatever its format, and what the readers of the formats share. */
#pragma once
#include "geo/proj_string.h"
#include "geo/projection.h"
#include "nowcast/radar/echo.h"
#include "nowcast/radar/options.h"

enum { TL_MAX_SIDE = 1 << 15, TL_MAX_PIXELS = 1 << 26, TL_MAX_FRAMES = 1 << 24 };

/* What a file's values are. */
typedef enum {
    TL_ECHO_ITSELF,
    TL_DECIBELS, /* reflectivity in dBZ */
    TL_FACTOR,   /* the reflectivity factor Z, in mm^6 m^-3 */
    TL_AMOUNT    /* millimetres over a period */
} tl_measure;

/* Whether a file that tlkit itself has written counts as a composite. */
typedef enum { TL_OBSERVATIONS_ONLY, TL_NOWCASTS_TOO } tl_composite_sources;

typedef struct tl_composite tl_composite;
struct tl_composite {
    const char *path, *format;
    /* NULL for a composite. For another file, which in a folder is no error, it says why that is none; it is
     * "" for a file that is no data at all. */
    const char *foreign;

    const char *variable, *units; /* as the file has them */
    tl_echo echo;
    tl_measure measure;
    double scale;      /* from the file's units to those of the measure */
    double no_echo;    /* the value that stands for no echo, or NaN */
    double tolerance;  /* how near to that a value must be to count as no echo */
    double zr_a, zr_b; /* NaN if the file has none */

    int rows, columns;
    bool x_is_slow, y_rises, x_falls; /* how the values lie in the file */
    double pixel_km;                  /* NaN if the file does not say */
    double *x, *y;                    /* [columns] from the west and [rows] from the north; NULL if unknown */
    bool angular;                     /* x and y are in degrees, and not in metres */
    tl_grid_mapping mapping;
    tl_projection *projection; /* that of the mapping, or NULL */
    tl_lat_lon corner;         /* of the north-western pixel, if the file lists its places; else NaN */

    size_t n_frames;
    int64_t *times, *periods; /* [frame], in seconds; a period is 0 if it is unknown */
    const float *energy;      /* [frame] or NULL */
    size_t event_frames; /* the frames of each of SEVIR's events, whose times count from its start; else 0 */
    const char **ids;    /* [event] or NULL */

    size_t kept_bytes; /* the memory that reading keeps for the next frame */
    void *state;       /* the reader's own */
    /* values: [pixel], in the file's units and order, with NaN where they are masked. */
    void (*read)(tl_ctx *ctx, tl_composite *composite, size_t frame, double *values);
    /* latitude, longitude: [pixel], in the file's order. NULL unless the file lists its places. */
    void (*read_places)(tl_ctx *ctx, tl_composite *composite, double *latitude, double *longitude);
};

/* Where a pixel, counted from the north-west, lies among the file's values. */
static inline size_t tl_composite_index(const tl_composite *c, int row, int column)
{
    size_t y = (size_t)(c->y_rises ? c->rows - 1 - row : row);
    size_t x = (size_t)(c->x_falls ? c->columns - 1 - column : column);
    return c->x_is_slow ? x * (size_t)c->rows + y : y * (size_t)c->columns + x;
}

static inline size_t tl_composite_pixels(const tl_composite *c)
{
    return (size_t)c->rows * (size_t)c->columns;
}

/* Whether it has x and y, and a projection that turns those into places. */
bool tl_composite_is_projected(const tl_composite *c);

/* The rest is for the readers. These two fail, and return false, if the size is over the limits. */
bool tl_composite_set_shape(tl_ctx *ctx, tl_composite *c, size_t rows, size_t columns);
bool tl_composite_set_frames(tl_ctx *ctx, tl_composite *c, size_t count);
/* Sets the measure and the scale, or returns false. Units such as "mm/5min" are a rate. */
bool tl_composite_set_units(tl_ctx *ctx, tl_composite *c, const char *units);
/* Sets the measure and the scale from the option `stored_units`, or else from `c->units`, and fails if those
 * are no radar's. Every reader of rain calls it once it has the variable, and before it uses the measure. */
void tl_composite_settle_units(tl_ctx *ctx, tl_composite *c, const tl_radar_options *options);
/* Also sets the projection. */
void tl_composite_set_mapping(tl_ctx *ctx, tl_composite *c, tl_grid_mapping mapping);
/* Lays even axes around the middle of the grid. Does nothing if a number is unknown. */
void tl_composite_set_axes(tl_ctx *ctx, tl_composite *c, tl_xy middle, tl_xy pixel_size);
/* Sets the size of a pixel to that on the ground, where the axes do not give it: in degrees, and on a
 * Mercator map, which is mostly used far from where it is true. A satellite's view, and a map that CF has no
 * name for, keep their own size if it is within a tenth of that. */
void tl_composite_measure_pixel(tl_composite *c);

/* The side of a square as large as the pixel between a place and its neighbours along the two axes. */
double tl_composite_pixel_km(tl_lat_lon place, tl_lat_lon one_neighbour, tl_lat_lon other_neighbour);
