/* projection.h: between places on the Earth and the coordinates of a map, by PROJ.
 *
 * Angles are in degrees and lengths in metres. No datum is shifted: a place is on the map's own ellipsoid. */
#pragma once
#include "base/json.h"

typedef struct {
    double latitude, longitude;
} tl_lat_lon;

typedef struct {
    double x, y;
} tl_xy;

typedef enum {
    TL_GEOGRAPHIC, /* x is the longitude and y the latitude */
    TL_ROTATED_POLE,
    TL_LAMBERT_CONFORMAL,
    TL_POLAR_STEREOGRAPHIC,
    TL_MERCATOR,
    TL_LAMBERT_AZIMUTHAL,
    TL_PROJECTION_KINDS
} tl_projection_kind;

/* The value of CF's attribute grid_mapping_name for each kind. */
extern const char *const tl_projection_cf_names[TL_PROJECTION_KINDS];

/* The kinds in words, for messages. */
#define TL_PROJECTION_CHOICES                                                                                \
    "a Lambert conformal, Lambert azimuthal, polar stereographic, Mercator or rotated-pole grid"

typedef struct {
    tl_projection_kind kind;
    tl_lat_lon origin; /* of a rotated pole, the place of its north pole */
    /* The latitudes at which the map is true: two for a Lambert conformal map, which may be equal, and one
     * for a polar or Mercator map. The latter two may have NaN here, and then go by `scale`. */
    double parallels[2];
    double scale;        /* at the pole or the equator */
    double major, minor; /* the Earth's semi-axes */
    tl_xy false_origin;  /* is added to the coordinates */
} tl_projection_parameters;

/* One thread at a time may use a projection. */
typedef struct tl_projection tl_projection;

/* Returns NULL, without an error, if the parameters are incomplete or describe no map. */
tl_projection *tl_projection_new(tl_ctx *ctx, tl_projection_parameters parameters);
/* The same from the attributes of a CF grid mapping, which may be NULL. Its false easting and northing must
 * be in metres. If it does not give the Earth's figure, that is WGS 84. */
tl_projection *tl_projection_from_cf(tl_ctx *ctx, const json_t *mapping);

/* Whether x and y are degrees, and not metres. */
bool tl_projection_is_angular(const tl_projection *projection);

/* Both return NaN for what lies outside the map. Longitudes come out near the map's central meridian, so
 * that they do not jump at the date line. */
tl_xy tl_projection_forward(tl_projection *projection, tl_lat_lon place);
tl_lat_lon tl_projection_inverse(tl_projection *projection, tl_xy point);
