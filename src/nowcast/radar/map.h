/* map.h: the projections of radar composites. Angles are in degrees, and lengths in metres. */
#pragma once
#include "geo/projection.h"
#include "nowcast/radar/composite.h"

typedef struct {
    enum { TL_GEOGRAPHIC, TL_ROTATED, TL_CONE, TL_MERCATOR, TL_EQUAL_AREA } kind;
    tl_cone cone;
    double major, eccentricity;
    double latitude, longitude; /* of the origin, or of the rotated pole */
    double east, north;         /* what is added to x and y */
} tl_map_projection;

/* CF's grid mapping for a PROJ string such as "+proj=laea +lat_0=55 +lon_0=10". NULL, without an error, if it
 * has a projection or a parameter that is not known here. */
json_t *tl_proj_mapping(tl_ctx *ctx, const char *text);
/* False if the mapping is NULL, incomplete or of another kind. */
bool tl_map_new(const json_t *mapping, tl_map_projection *map);
/* Not for a rotated pole. */
void tl_map_project(const tl_map_projection *map, double latitude, double longitude, double *x, double *y);
void tl_map_place(const tl_map_projection *map, double x, double y, double *latitude, double *longitude);

/* The side of a square as large as the pixel between a place, the next to the east, and the next to the
 * south. */
double tl_pixel_km(const double latitude[3], const double longitude[3]);
/* The same in the middle of a composite's axes. NaN if they give no places. */
double tl_ground_pixel_km(const tl_composite *c);
