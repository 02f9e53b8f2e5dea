/* grid_fit.h: finds the grid behind a list of points. */
#pragma once
#include "base/ctx.h"

typedef enum {
    TL_FIT_REGULAR,
    TL_FIT_GAUSSIAN,
    TL_FIT_MERCATOR,
    TL_FIT_POLAR,
    TL_FIT_LAMBERT,
    TL_FIT_ROTATED,
    TL_FIT_REDUCED /* Gaussian */
} tl_grid_fit_kind;

typedef struct {
    const double *latitudes, *longitudes; /* degrees */
    size_t count, rows, columns;          /* rows and columns are 0 if they are not known */
} tl_places;

/* Angles are in degrees. The grid's rows run along x, or eastwards. On a map they follow each other along y;
 * Gaussian rows run from north to south, and other parallels keep their order. */
typedef struct {
    tl_grid_fit_kind kind;
    /* Of a polar or Lambert map: the latitude at which it touches the Earth, and the meridian that lies along
     * y. Of a rotated grid: its south pole. */
    double latitude, longitude;
    long gaussian; /* the number of rows between a pole and the equator */
    size_t rows, columns;
    size_t *order;   /* [the grid's point]: its index in the list */
    long *row_sizes; /* [row] of a reduced grid: the number of points that its whole circle has */
    /* In degrees or, on a map, in Earth radii where the map touches the Earth. */
    double dx, dy;
    double first[2], last[2]; /* the latitude and longitude of these points; rotated ones, if the grid is */
    double spacing;           /* between two points in the middle, in Earth radii */
} tl_grid_fit;

/* The grid that suits a sample of the points best, which the caller still has to check against them all.
 * False if none is near. Maps are of a sphere. */
bool tl_grid_fit_find(tl_ctx *ctx, tl_places places, tl_grid_fit *fit);
/* The same for reduced Gaussian grids only, whole or cut to an area. */
bool tl_grid_fit_reduced(tl_ctx *ctx, tl_places places, tl_grid_fit *fit);

/* Files give a polar map as true at this latitude, which some readers take for granted. */
#define TL_POLAR_PARALLEL 60.0
/* The factor from a map's dx and dy to its spacing at the latitude at which files give it as true. */
double tl_grid_fit_scale(const tl_grid_fit *fit);
/* The points fix only the ratio of a map's spacing to the Earth's radius. This is the usual radius, in
 * metres, with which the spacing is whole metres; or else TL_USUAL_RADIUS. */
double tl_grid_fit_radius(const tl_grid_fit *fit);
#define TL_USUAL_RADIUS 6371229.0

/* 2n latitudes, from north to south. NULL unless n is from 1 to 8000. */
double *tl_gaussian_latitudes(tl_ctx *ctx, double n);
/* The row, with its fraction, in such a table. */
double tl_gaussian_row(const double *latitudes, long n, double latitude);
