/* projection.h: between places on the Earth and the coordinates of a map, by PROJ.
 *
 * Angles are in degrees and lengths in metres. No datum is shifted: a place is on the map's own ellipsoid. */
#pragma once
#include "geo/cf_maps.h"
#include "geo/proj_string.h"

typedef struct {
    double latitude, longitude;
} tl_lat_lon;

typedef struct {
    double x, y;
} tl_xy;

/* One thread at a time may use a projection. */
typedef struct tl_projection tl_projection;

/* From the attributes of a CF grid mapping, which may be NULL, or from those that geo/proj_string.h gives.
 * The false easting and northing must be in metres. If the Earth's figure is not given, it is WGS 84. Returns
 * NULL, without an error, if the attributes are incomplete or describe no map. */
tl_projection *tl_projection_from_cf(tl_ctx *ctx, const json_t *mapping);

/* The mapping of a coordinate reference system in the well-known text of OGC, version 1 or 2. */
tl_grid_mapping tl_projection_parse_wkt(tl_ctx *ctx, const char *wkt);
/* A copy of a mapping, or NULL, with the attributes that netCDF can hold. One that CF has no name for gets
 * its well-known text too, which is what other programs read. */
json_t *tl_projection_for_netcdf(tl_ctx *ctx, const json_t *mapping);

/* The same for the mapping among a dataset's attributes, or for the PROJ string that anemoi-datasets keeps
 * there. */
json_t *tl_projection_of_dataset(tl_ctx *ctx, const json_t *attributes);

/* Whether x and y are degrees, and not metres. */
bool tl_projection_is_angular(const tl_projection *projection);

/* Both return NaN for what lies outside the map. On one of CF's maps, longitudes come out near the central
 * meridian, so that they do not jump at the date line. */
tl_xy tl_projection_forward(tl_projection *projection, tl_lat_lon place);
tl_lat_lon tl_projection_inverse(tl_projection *projection, tl_xy point);
