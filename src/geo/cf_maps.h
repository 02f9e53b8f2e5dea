/* cf_maps.h: the map projections of the CF conventions, and what PROJ calls them and their parameters. */
#pragma once
#include "base/json.h"

/* The parameters that a projection has, besides its meridian, its false origin and the Earth's figure. */
enum {
    TL_MAP_LATITUDE = 1,  /* that of its origin */
    TL_MAP_CONE = 2,      /* one or two standard parallels */
    TL_MAP_SCALE = 4,     /* a scale factor */
    TL_MAP_PARALLEL = 8,  /* a standard parallel, which may stand in place of the scale factor */
    TL_MAP_HEIGHT = 16,   /* that of a satellite */
    TL_MAP_SWEEP = 32,    /* the axis along which the satellite sweeps */
    TL_MAP_AZIMUTH = 64,  /* that of its central line */
    TL_MAP_AT_POLE = 128, /* its origin is a pole */
};

typedef struct {
    const char *cf_name, *proj_name;
    const char *meridian; /* the attribute that holds it */
    int parameters;
} tl_cf_map;

/* The values of grid_mapping_name for the two kinds of grid whose coordinates are degrees. */
#define TL_CF_GEOGRAPHIC "latitude_longitude"
#define TL_CF_ROTATED "rotated_latitude_longitude"

/* The attribute that holds a PROJ string, in a mapping for which CF has no name. */
#define TL_CF_PROJ_STRING "proj4_params"

/* The attribute of a dataset that holds the mapping of the files that it was made from. */
#define TL_MAPPING_KEY "grid_mapping"

/* Both return NULL if there is none. PROJ has one name for the polar and the oblique stereographic map. */
const tl_cf_map *tl_cf_maps_named(const char *cf_name);
const tl_cf_map *tl_cf_maps_for_proj(const char *proj_name, bool at_pole);

/* The attribute that holds the map's scale factor. */
const char *tl_cf_maps_scale_name(const tl_cf_map *map);

/* The map's PROJ definition about the prime meridian, without a false origin. It is written from the
 * mapping's numbers alone. NULL if one of them is missing. */
const char *tl_cf_maps_definition(tl_ctx *ctx, const tl_cf_map *map, const json_t *mapping);
/* The map's meridian in degrees east of Greenwich, or NaN. */
double tl_cf_maps_meridian(const tl_cf_map *map, const json_t *mapping);

/* The Earth's semi-axes, in metres. */
typedef struct {
    double major, minor;
} tl_figure;

/* A mapping without a figure lies on WGS 84. */
tl_figure tl_cf_maps_figure(const json_t *mapping);

/* These make mappings. The second returns NULL unless both angles are finite. */
json_t *tl_cf_maps_geographic(tl_ctx *ctx);
json_t *tl_cf_maps_rotated(tl_ctx *ctx, double south_pole_latitude, double south_pole_longitude);

/* A numeric attribute of a grid mapping; of a list, its first entry. */
double tl_cf_maps_number(const json_t *mapping, const char *name, double otherwise);
