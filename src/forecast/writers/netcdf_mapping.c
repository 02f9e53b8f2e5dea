#include "forecast/writers/netcdf_mapping.h"

#include "geo/projection.h"
#include "geo/sphere.h"

enum { Y, X, AXES };

typedef struct {
    tl_grid_fit fit;
    double unit; /* the metres in one of the fit's radii; 1 for a rotated grid, which is in degrees */
    tl_projection *projection; /* of the attributes that the file gets */
    double *values[AXES];      /* in metres or degrees */
} map;

/* A rotated longitude is given within 180 degrees of `near`, so that the axis has no jump. */
static void project(const map *m, tl_places places, size_t point, double near, double at[AXES])
{
    tl_lat_lon place = {places.latitudes[point], places.longitudes[point]};
    tl_xy projected = tl_projection_forward(m->projection, place);
    at[X] = projected.x;
    at[Y] = projected.y;
    if (m->fit.kind == TL_FIT_ROTATED)
        at[X] = near + remainder(at[X] - near, 360);
}

/* Spaces the axes evenly between the first point and the last. False unless every point is where they put it.
 */
static bool lay_axes(tl_ctx *ctx, map *m, tl_places places)
{
    double middle[AXES], first[AXES], last[AXES], steps[AXES], at[AXES];
    project(m, places, places.rows / 2 * places.columns + places.columns / 2, 0, middle);
    project(m, places, 0, middle[X], first);
    project(m, places, places.count - 1, middle[X], last);

    const size_t lengths[AXES] = {places.rows, places.columns};
    for (int a = 0; a < AXES; a++) {
        steps[a] = (last[a] - first[a]) / (double)(lengths[a] - 1);
        m->values[a] = TL_NEW(ctx, double, lengths[a]);
        for (size_t i = 0; i < lengths[a]; i++)
            m->values[a][i] = first[a] + (double)i * steps[a];
    }

    double tolerance = fmax(TL_SAME_PLACE, m->fit.spacing / 100);
    tolerance = m->fit.kind == TL_FIT_ROTATED ? TL_DEGREES(tolerance) : tolerance * m->unit;
    for (size_t row = 0; row < places.rows; row++) {
        for (size_t column = 0; column < places.columns; column++) {
            project(m, places, row * places.columns + column, middle[X], at);
            double shift = hypot(at[Y] - m->values[Y][row], at[X] - m->values[X][column]);
            if (!(shift <= tolerance))
                return false;
        }
    }
    return true;
}

/* The attributes of a fitted grid, which also sets the map's unit; or NULL if it is no map. */
static json_t *describe(map *m, tl_places places)
{
    tl_grid_fit *fit = &m->fit;
    double radius = tl_grid_fit_radius(fit), longitude = remainder(fit->longitude, 360);
    m->unit = radius * tl_grid_fit_scale(fit);
    switch (fit->kind) {
    case TL_FIT_LAMBERT:
        return json_pack("{ss sf sf sf sf sf sf}", "grid_mapping_name", "lambert_conformal_conic",
                         "standard_parallel", fit->latitude, "latitude_of_projection_origin", fit->latitude,
                         "longitude_of_central_meridian", longitude, "false_easting", 0.0, "false_northing",
                         0.0, "earth_radius", radius);
    case TL_FIT_POLAR:
        return json_pack("{ss sf sf sf sf sf sf}", "grid_mapping_name", "polar_stereographic",
                         "standard_parallel", copysign(TL_POLAR_PARALLEL, fit->latitude),
                         "latitude_of_projection_origin", copysign(90, fit->latitude),
                         "straight_vertical_longitude_from_pole", longitude, "false_easting", 0.0,
                         "false_northing", 0.0, "earth_radius", radius);
    case TL_FIT_MERCATOR:
        fit->longitude = round(remainder(places.longitudes[places.columns / 2], 360));
        return json_pack("{ss sf sf sf sf sf}", "grid_mapping_name", "mercator", "standard_parallel", 0.0,
                         "longitude_of_projection_origin", fit->longitude, "false_easting", 0.0,
                         "false_northing", 0.0, "earth_radius", radius);
    case TL_FIT_ROTATED:
        m->unit = 1;
        return json_pack("{ss sf sf}", "grid_mapping_name", "rotated_latitude_longitude",
                         "grid_north_pole_latitude", -fit->latitude, "grid_north_pole_longitude",
                         remainder(longitude + 180, 360));
    default:
        return NULL;
    }
}

static void add_axes(tl_ctx *ctx, const tl_netcdf *file, const map *m, const int *dimensions)
{
    static const struct {
        const char *name, *axis, *on_a_map, *if_rotated;
    } words[AXES] = {[Y] = {"y", "Y", "projection_y_coordinate", "grid_latitude"},
                     [X] = {"x", "X", "projection_x_coordinate", "grid_longitude"}};
    bool is_rotated = m->fit.kind == TL_FIT_ROTATED;
    for (int a = 0; a < AXES; a++) {
        tl_netcdf_variable axis = {words[a].name, is_rotated ? words[a].if_rotated : words[a].on_a_map,
                                   is_rotated ? "degrees" : "m", 1, &dimensions[a]};
        int id = tl_netcdf_coordinate(ctx, file, axis, m->values[a]);
        tl_netcdf_text(ctx, file, id, "axis", words[a].axis);
    }
}

void tl_netcdf_add_mapping(tl_ctx *ctx, const tl_netcdf *file, tl_places places, const int *dimensions)
{
    tl_scope scope = tl_scope_open(ctx);
    map m = {0};
    bool fitted = places.rows > 1 && places.columns > 1 && tl_grid_fit_find(ctx, places, &m.fit);
    const json_t *attributes = fitted ? tl_json_own(ctx, describe(&m, places)) : NULL;
    m.projection = tl_projection_from_cf(ctx, attributes);
    if (m.projection && lay_axes(ctx, &m, places))
        add_axes(ctx, file, &m, dimensions);
    else
        attributes = tl_json_own(ctx, json_pack("{ss}", "grid_mapping_name", "latitude_longitude"));

    tl_netcdf_variable holder = {TL_NETCDF_MAPPING, "", "", 0, NULL};
    tl_netcdf_attributes(ctx, file, tl_netcdf_coordinate(ctx, file, holder, &(double){0}), attributes);
    tl_scope_close(ctx, scope);
}
