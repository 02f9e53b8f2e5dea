/* Where the values of a CF variable lie. Declared in scan.h. */
#include "base/text.h"
#include "catalog/scan.h"

#include <math.h>
#include <strings.h>

enum { NORTH, EAST };

static bool is_geographic(const tl_array *array, int direction)
{
    static const char *const standard[] = {"latitude", "longitude"};
    static const char *const names[] = {"lat latitude Latitude LAT LATITUDE nav_lat lats latitudes",
                                        "lon longitude Longitude LON LONGITUDE nav_lon lons longitudes"};
    static const char *const units[] = {"degrees_north degree_north degrees_N degree_N degreesN degreeN",
                                        "degrees_east degree_east degrees_E degree_E degreesE degreeE"};
    const char *name = tl_array_text(array, "standard_name");
    if (tl_after(name, "grid_") || tl_among(array->name, "rlat rlon"))
        return false;
    return tl_equal(name, standard[direction]) || tl_among(tl_array_text(array, "units"), units[direction]) ||
           (!*name && tl_among(array->name, names[direction]));
}

static bool is_projected(const tl_array *array, int direction)
{
    static const char *const standard[] = {"projection_y_coordinate grid_latitude",
                                           "projection_x_coordinate grid_longitude"};
    static const char *const names[] = {"y rlat", "x rlon"};
    return array->rank == 1 && (tl_among(tl_array_text(array, "standard_name"), standard[direction]) ||
                                tl_among(array->name, names[direction]) ||
                                tl_equal(tl_array_text(array, "axis"), direction == EAST ? "X" : "Y"));
}

/* Of several, one that the variable names as its coordinate, or else the first. */
static const tl_array *find_coordinate(const tl_store *store, const tl_array *variable, int direction,
                                       bool (*is_one)(const tl_array *, int))
{
    const tl_array *found = NULL;
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++) {
        bool fits = array != variable && array->rank <= 2;
        for (int d = 0; fits && d < array->rank; d++) {
            int axis = tl_array_axis(variable, array->dimensions[d]);
            fits = axis >= 0 && variable->shape[axis] == array->shape[d];
        }
        if (fits && is_one(array, direction) &&
            (!found || tl_among(array->name, tl_array_text(variable, "coordinates"))))
            found = array;
    }
    return found;
}

const tl_array *tl_cf_map_axis(const tl_store *store, const tl_array *variable, bool east)
{
    return find_coordinate(store, variable, east ? EAST : NORTH, is_projected);
}

tl_cf_space tl_cf_find_space(const tl_store *store, const tl_array *variable)
{
    tl_cf_space space = {find_coordinate(store, variable, NORTH, is_geographic),
                         find_coordinate(store, variable, EAST, is_geographic), .axes = {-1, -1}};
    if (!space.north || !space.east) {
        space.north = find_coordinate(store, variable, NORTH, is_projected);
        space.east = find_coordinate(store, variable, EAST, is_projected);
        space.mapping = tl_store_array(store, tl_array_text(variable, "grid_mapping"));
        space.projected = true;
    }
    if (!space.north || !space.east || is_geographic(variable, NORTH) || is_geographic(variable, EAST))
        return (tl_cf_space){0};
    int count = 0;
    for (int d = 0; d < variable->rank; d++) {
        if (tl_array_axis(space.north, variable->dimensions[d]) < 0 &&
            tl_array_axis(space.east, variable->dimensions[d]) < 0)
            continue;
        if (count == 2)
            return (tl_cf_space){0};
        space.axes[count++] = d;
    }
    return space;
}

/* The coordinate at each point, in degrees or metres. */
static double *spread(tl_ctx *ctx, tl_store *store, const tl_array *variable, const tl_cf_space *space,
                      const tl_array *coordinate, size_t count)
{
    double *values = TL_NEW(ctx, double, count);
    const double *own = tl_store_read_all(ctx, store, coordinate);
    size_t strides[2] = {0}, columns = space->axes[1] >= 0 ? variable->shape[space->axes[1]] : 1;
    for (int i = 0; i < 2 && space->axes[i] >= 0; i++) {
        int axis = tl_array_axis(coordinate, variable->dimensions[space->axes[i]]);
        strides[i] = axis < 0 ? 0 : axis + 1 < coordinate->rank ? coordinate->shape[1] : 1;
    }
    const char *units = tl_array_text(coordinate, "units");
    tl_conversion to = {tl_after(units, "rad") ? 180 / M_PI : 1, 0};
    if (space->projected && *units && !tl_after(units, "deg") && !tl_units_convert(ctx, units, "m", "", &to))
        to.scale = NAN;
    for (size_t i = 0; own && i < count; i++)
        values[i] = own[i / columns * strides[0] + i % columns * strides[1]] * to.scale;
    return values;
}

static double mapping_number(const tl_array *mapping, const char *name, double otherwise)
{
    return tl_array_number(mapping, name, 0, otherwise);
}

void tl_cf_figure(const tl_array *mapping, double *major, double *minor)
{
    double given = mapping_number(mapping, "semi_major_axis", mapping_number(mapping, "earth_radius", NAN)),
           inverse = mapping_number(mapping, "inverse_flattening", isnan(given) ? 298.257223563 : 0);
    *major = isnan(given) ? 6378137 : given;
    *minor = mapping_number(mapping, "semi_minor_axis", inverse > 0 ? *major * (1 - 1 / inverse) : *major);
}

tl_cone tl_cf_cone(const tl_array *mapping, bool polar)
{
    double major, minor, first = mapping_number(mapping, "standard_parallel", NAN);
    tl_cf_figure(mapping, &major, &minor);
    if (!polar)
        return tl_cone_new(major, minor,
                           (double[]){first, tl_array_number(mapping, "standard_parallel", 1, first)},
                           mapping_number(mapping, "longitude_of_central_meridian", NAN), NAN);
    double pole = mapping_number(mapping, "latitude_of_projection_origin", NAN),
           meridian = mapping_number(mapping, "straight_vertical_longitude_from_pole",
                                     mapping_number(mapping, "longitude_of_projection_origin", NAN));
    tl_cone cone = tl_cone_new(major, minor, (double[]){pole, pole}, meridian, first);
    cone.radius *= isnan(first) ? mapping_number(mapping, "scale_factor_at_projection_origin", 1) : 1;
    return cone;
}

/* The lattice holds y and x. False if the mapping is of no known kind. */
static bool unproject(tl_ctx *ctx, const tl_cf_space *space, tl_lattice *lattice)
{
    const tl_array *mapping = space->mapping;
    const char *kind = mapping ? tl_array_text(mapping, "grid_mapping_name") : "";
    double *y = lattice->latitudes, *x = lattice->longitudes;
    if (tl_equal(kind, "rotated_latitude_longitude")) {
        double latitude = mapping_number(mapping, "grid_north_pole_latitude", NAN),
               longitude = mapping_number(mapping, "grid_north_pole_longitude", NAN),
               turn = mapping_number(mapping, "north_pole_grid_longitude", 0);
        for (size_t i = 0; i < lattice->count; i++) {
            x[i] -= turn;
            tl_unrotate(latitude, longitude, &y[i], &x[i]);
        }
        return true;
    }
    if (!tl_among(kind, "lambert_conformal_conic polar_stereographic"))
        return tl_equal(kind, "latitude_longitude");
    tl_cone cone = tl_cf_cone(mapping, *kind == 'p');
    double east, north;
    tl_conversion unit; /* of the false easting and northing */
    tl_units_convert(ctx, tl_array_text(space->east, "units"), "m", "", &unit);
    tl_cone_project(&cone, mapping_number(mapping, "latitude_of_projection_origin", NAN), cone.meridian,
                    &east, &north);
    east -= mapping_number(mapping, "false_easting", 0) * unit.scale;
    north -= mapping_number(mapping, "false_northing", 0) * unit.scale;
    for (size_t i = 0; i < lattice->count; i++)
        tl_cone_place(&cone, x[i] + east, y[i] + north, &y[i], &x[i]);
    return true;
}

/* Without a coordinate that says otherwise, x is the later axis and rises along it. */
static void find_x(tl_ctx *ctx, tl_store *store, const tl_array *variable, const tl_cf_space *space,
                   tl_lattice *lattice)
{
    const tl_array *x = find_coordinate(store, variable, EAST, is_projected);
    const char *slow = variable->dimensions[space->axes[0]];
    lattice->x_is_slow =
        x ? tl_equal(x->dimensions[0], slow) : tl_among(slow, "x rlon west_east west_east_stag");
    const double *values = x && x->shape[0] > 1 ? tl_store_read_all(ctx, store, x) : NULL;
    lattice->x_falls = values && values[1] < values[0];
}

tl_lattice tl_cf_lattice(tl_ctx *ctx, tl_store *store, const tl_array *variable, const tl_cf_space *space)
{
    size_t rows = space->axes[0] >= 0 ? variable->shape[space->axes[0]] : 1,
           columns = space->axes[1] >= 0 ? variable->shape[space->axes[1]] : 1;
    if (!tl_require(ctx, (double)rows * (double)columns <= TL_MAX_LENGTH, "%s has over %d points",
                    variable->name, TL_MAX_LENGTH))
        return (tl_lattice){0};
    tl_lattice lattice = {.count = rows * columns};
    if (rows > 1 && columns > 1) {
        lattice.rows = rows;
        lattice.columns = columns;
        find_x(ctx, store, variable, space, &lattice);
    }
    lattice.latitudes = spread(ctx, store, variable, space, space->north, lattice.count);
    lattice.longitudes = spread(ctx, store, variable, space, space->east, lattice.count);
    if (space->projected && !unproject(ctx, space, &lattice))
        lattice.problem =
            tl_format(ctx,
                      "%s lies on the axes %s and %s, with no grid_mapping that is Lambert conformal, polar "
                      "stereographic or a rotated pole; add variables with its latitudes and longitudes",
                      variable->name, space->north->name, space->east->name);
    for (size_t i = 0; !lattice.problem && i < lattice.count; i++)
        if (!(fabs(lattice.latitudes[i]) <= 90.0001 && fabs(lattice.longitudes[i]) <= 720))
            lattice.problem = tl_format(
                ctx, "point %zu of %s lies at latitude %g, longitude %g; give each point a place in degrees",
                i, variable->name, lattice.latitudes[i], lattice.longitudes[i]);
    if (lattice.problem)
        lattice.latitudes = lattice.longitudes = NULL;
    return lattice;
}
