#include "forecast/writers/netcdf_mapping.h"

#include "geo/projection.h"
#include "geo/sphere.h"

enum { Y, X, AXES };

typedef struct {
    const json_t *attributes;
    tl_projection *projection; /* of the attributes */
    double *values[AXES];      /* in metres or degrees */
} map;

/* A rotated longitude is given within 180 degrees of `near`, so that the axis has no jump. */
static void project(const map *m, tl_places places, size_t point, double near, double at[AXES])
{
    tl_lat_lon place = {places.latitudes[point], places.longitudes[point]};
    tl_xy projected = tl_projection_forward(m->projection, place);
    at[X] = projected.x;
    at[Y] = projected.y;
    if (tl_projection_is_angular(m->projection))
        at[X] = near + remainder(at[X] - near, 360);
}

/* Takes the axes from the middle row and the middle column. Where they are even, they lose the rounding of
 * the places. Returns how far off a point may be. */
static double lay_axes(tl_ctx *ctx, map *m, tl_places places, double near)
{
    const size_t lengths[AXES] = {places.rows, places.columns}, strides[AXES] = {places.columns, 1};
    const size_t starts[AXES] = {places.columns / 2, places.rows / 2 * places.columns};
    double steps[AXES], at[AXES];
    for (int a = 0; a < AXES; a++) {
        m->values[a] = TL_NEW(ctx, double, lengths[a]);
        for (size_t i = 0; i < lengths[a]; i++) {
            project(m, places, starts[a] + i * strides[a], near, at);
            m->values[a][i] = at[a];
        }
        steps[a] = (m->values[a][lengths[a] - 1] - m->values[a][0]) / (double)(lengths[a] - 1);
    }

    double per_radian = tl_projection_is_angular(m->projection) ? TL_DEGREES(1) : 1000 * TL_EARTH_KM;
    double tolerance = fmax(TL_SAME_PLACE * per_radian, fmin(fabs(steps[Y]), fabs(steps[X])) / 100);
    for (int a = 0; a < AXES; a++) {
        double *values = m->values[a];
        bool even = true;
        for (size_t i = 0; i < lengths[a]; i++)
            even &= fabs(values[i] - (values[0] + (double)i * steps[a])) <= tolerance;
        for (size_t i = 0; even && i < lengths[a]; i++)
            values[i] = values[0] + (double)i * steps[a];
    }
    return tolerance;
}

/* Makes the map of these attributes, which may be NULL. Returns false unless every point is where its axes
 * put it. */
static bool try_map(tl_ctx *ctx, const json_t *attributes, tl_places places, map *m)
{
    *m = (map){.attributes = attributes, .projection = tl_projection_from_cf(ctx, attributes)};
    if (!m->projection || tl_json_has(tl_json_at(attributes, "grid_mapping_name"), TL_CF_GEOGRAPHIC))
        return false;

    double middle[AXES], at[AXES];
    project(m, places, places.rows / 2 * places.columns + places.columns / 2, 0, middle);
    double tolerance = lay_axes(ctx, m, places, middle[X]);
    for (size_t i = 0; i < places.count; i++) {
        project(m, places, i, middle[X], at);
        double shift =
            hypot(at[Y] - m->values[Y][i / places.columns], at[X] - m->values[X][i % places.columns]);
        if (!(shift <= tolerance))
            return false;
    }
    return true;
}

/* A new reference to the attributes of a fitted grid, or NULL if it is no map. */
static json_t *describe(const tl_grid_fit *fit, tl_places places)
{
    double radius = tl_grid_fit_radius(fit), longitude = remainder(fit->longitude, 360);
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
        longitude = round(remainder(places.longitudes[places.columns / 2], 360));
        return json_pack("{ss sf sf sf sf sf}", "grid_mapping_name", "mercator", "standard_parallel", 0.0,
                         "longitude_of_projection_origin", longitude, "false_easting", 0.0, "false_northing",
                         0.0, "earth_radius", radius);
    case TL_FIT_ROTATED:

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
    bool is_rotated = tl_projection_is_angular(m->projection);
    for (int a = 0; a < AXES; a++) {
        tl_netcdf_variable axis = {words[a].name, is_rotated ? words[a].if_rotated : words[a].on_a_map,
                                   is_rotated ? "degrees" : "m", 1, &dimensions[a]};
        int id = tl_netcdf_coordinate(ctx, file, axis, m->values[a]);
        tl_netcdf_text(ctx, file, id, "axis", words[a].axis);
    }
}

static bool find_map(tl_ctx *ctx, tl_places places, const json_t *dataset_attributes, map *m)
{
    if (places.rows < 2 || places.columns < 2)
        return false;
    if (try_map(ctx, tl_projection_of_dataset(ctx, dataset_attributes), places, m))
        return true;
    tl_grid_fit fit;
    return tl_grid_fit_find(ctx, places, &fit) &&
           try_map(ctx, tl_json_own(ctx, describe(&fit, places)), places, m);
}

void tl_netcdf_add_mapping(tl_ctx *ctx, const tl_netcdf *file, tl_places places,
                           const json_t *dataset_attributes, const int *dimensions)
{
    tl_scope scope = tl_scope_open(ctx);
    map m;
    const json_t *attributes = tl_cf_maps_geographic(ctx);
    if (find_map(ctx, places, dataset_attributes, &m)) {
        attributes = m.attributes;
        add_axes(ctx, file, &m, dimensions);
    }

    tl_netcdf_variable holder = {TL_NETCDF_MAPPING, "", "", 0, NULL};
    tl_netcdf_attributes(ctx, file, tl_netcdf_coordinate(ctx, file, holder, &(double){0}), attributes);
    tl_scope_close(ctx, scope);
}
