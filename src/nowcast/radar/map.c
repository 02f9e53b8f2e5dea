/* Mercator's and the azimuthal equal-area map follow Snyder, Map Projections: A Working Manual, chapters 7
 * and 24. */
#include "nowcast/radar/map.h"

#include "base/text.h"
#include "catalog/scan.h"
#include "geo/sphere.h"

/* Snyder's q, which grows as the area between the equator and the parallel. */
static double zone(double e, double sine)
{
    return e == 0 ? 2 * sine : (1 - e * e) * (sine / (1 - e * e * sine * sine) + atanh(e * sine) / e);
}

static double authalic(double e, double latitude)
{
    return asin(fmax(fmin(zone(e, sin(latitude)) / zone(e, 1), 1), -1));
}

static double from_authalic(double e, double beta)
{
    double latitude = beta;
    for (int i = 0; i < 5; i++)
        latitude += beta - authalic(e, latitude);
    return latitude;
}

static double parallel_radius(double e, double latitude)
{
    return cos(latitude) / sqrt(1 - pow(e * sin(latitude), 2));
}

/* The latitude of the origin on the sphere of equal area, that sphere's radius, and Snyder's D. */
typedef struct {
    double origin, radius, stretch;
} equal_sphere;

static equal_sphere equal_sphere_of(const tl_map_projection *map)
{
    double e = map->eccentricity, latitude = TL_RADIANS(map->latitude), origin = authalic(e, latitude),
           ratio = sqrt(zone(e, 1) / 2);
    return (equal_sphere){
        origin, map->major * ratio,
        fabs(map->latitude) > 89.999 ? 1 : parallel_radius(e, latitude) / (ratio * cos(origin))};
}

static double number(const tl_array *mapping, const char *name, double otherwise)
{
    return tl_array_number(mapping, name, 0, otherwise);
}

bool tl_map_new(const json_t *attributes, tl_map_projection *map)
{
    const tl_array *mapping = &(tl_array){.attributes = attributes};
    const char *kind = tl_array_text(mapping, "grid_mapping_name");
    double minor;
    *map = (tl_map_projection){.latitude = number(mapping, "latitude_of_projection_origin", NAN),
                               .longitude = number(mapping, "longitude_of_projection_origin", NAN),
                               .east = number(mapping, "false_easting", 0),
                               .north = number(mapping, "false_northing", 0)};
    tl_cf_figure(mapping, &map->major, &minor);
    map->eccentricity = sqrt(1 - pow(minor / map->major, 2));
    if (tl_among(kind, "polar_stereographic lambert_conformal_conic")) {
        double x, y;
        map->kind = TL_CONE;
        map->cone = tl_cf_cone(mapping, *kind == 'p');
        map->longitude = map->cone.meridian;
        tl_cone_project(&map->cone, map->latitude, map->longitude, &x, &y);
        map->north -= y;
    } else if (tl_equal(kind, "mercator")) {
        map->kind = TL_MERCATOR;
        map->latitude = 0;
        map->major *=
            number(mapping, "scale_factor_at_projection_origin",
                   parallel_radius(map->eccentricity, TL_RADIANS(number(mapping, "standard_parallel", 0))));
    } else if (tl_equal(kind, "lambert_azimuthal_equal_area")) {
        map->kind = TL_EQUAL_AREA;
    } else if (tl_equal(kind, "rotated_latitude_longitude")) {
        map->kind = TL_ROTATED;
        map->latitude = number(mapping, "grid_north_pole_latitude", NAN);
        map->longitude = number(mapping, "grid_north_pole_longitude", NAN);
        map->east = number(mapping, "north_pole_grid_longitude", 0);
    } else {
        *map = (tl_map_projection){.kind = TL_GEOGRAPHIC};
        return tl_equal(kind, "latitude_longitude");
    }
    return isfinite(map->latitude + map->longitude + map->east + map->north + map->major + map->eccentricity);
}

void tl_map_project(const tl_map_projection *map, double latitude, double longitude, double *x, double *y)
{
    double e = map->eccentricity, phi = TL_RADIANS(latitude),
           lambda = TL_RADIANS(remainder(longitude - map->longitude, 360));
    *x = longitude;
    *y = latitude;
    if (map->kind == TL_CONE) {
        tl_cone_project(&map->cone, latitude, longitude, x, y);
    } else if (map->kind == TL_MERCATOR) {
        *x = map->major * lambda;
        *y = map->major * (atanh(sin(phi)) - e * atanh(e * sin(phi)));
    } else if (map->kind == TL_EQUAL_AREA) {
        equal_sphere s = equal_sphere_of(map);
        double beta = authalic(e, phi),
               b = s.radius *
                   sqrt(2 / (1 + sin(s.origin) * sin(beta) + cos(s.origin) * cos(beta) * cos(lambda)));
        *x = b * s.stretch * cos(beta) * sin(lambda);
        *y = b / s.stretch * (cos(s.origin) * sin(beta) - sin(s.origin) * cos(beta) * cos(lambda));
    }
    *x += map->east;
    *y += map->north;
}

void tl_map_place(const tl_map_projection *map, double x, double y, double *latitude, double *longitude)
{
    double e = map->eccentricity;
    *longitude = x -= map->east;
    *latitude = y -= map->north;
    if (map->kind == TL_ROTATED) {
        tl_unrotate(map->latitude, map->longitude, latitude, longitude);
    } else if (map->kind == TL_CONE) {
        tl_cone_place(&map->cone, x, y, latitude, longitude);
    } else if (map->kind == TL_MERCATOR) {
        double sine = tanh(y / map->major);
        for (int i = 0; i < 6; i++)
            sine = tanh(y / map->major + e * atanh(e * sine));
        *latitude = TL_DEGREES(asin(sine));
        *longitude = map->longitude + TL_DEGREES(x / map->major);
    } else if (map->kind == TL_EQUAL_AREA) {
        equal_sphere s = equal_sphere_of(map);
        x /= s.stretch * s.radius;
        y *= s.stretch / s.radius;
        /* The place on the unit sphere, with the origin's own axes: outward, eastward and northward. */
        double outward = 1 - (x * x + y * y) / 2, shrink = sqrt((1 + outward) / 2),
               up = outward * sin(s.origin) + y * shrink * cos(s.origin),
               front = outward * cos(s.origin) - y * shrink * sin(s.origin);
        *latitude = TL_DEGREES(from_authalic(e, atan2(up, hypot(front, x * shrink))));
        *longitude = map->longitude + TL_DEGREES(atan2(x * shrink, front));
    }
}

double tl_pixel_km(const double latitude[3], const double longitude[3])
{
    tl_vec p[3];
    for (int i = 0; i < 3; i++)
        p[i] = tl_unit(TL_RADIANS(latitude[i]), TL_RADIANS(longitude[i]));
    return TL_EARTH_KM * sqrt(tl_length(tl_cross(tl_along(p[1], -1, p[0]), tl_along(p[2], -1, p[0]))));
}

double tl_ground_pixel_km(const tl_composite *c)
{
    tl_map_projection map;
    if (!c->x || c->rows < 2 || c->columns < 2 || !tl_map_new(c->mapping, &map))
        return NAN;
    double latitude[3], longitude[3];
    for (int i = 0; i < 3; i++)
        tl_map_place(&map, c->x[c->columns / 2 - (i != 1)], c->y[c->rows / 2 - (i != 2)], &latitude[i],
                     &longitude[i]);
    return tl_pixel_km(latitude, longitude);
}
