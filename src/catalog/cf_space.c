#include "catalog/cf_space.h"

#include "base/file.h"
#include "base/text.h"
#include "catalog/grids/icon_lattice.h"
#include "formats/units.h"

#include <ctype.h>

bool tl_cf_space_is_geographic(const tl_array *array, tl_direction direction)
{
    static const char *const standard_names[] = {[TL_NORTH] = "latitude", [TL_EAST] = "longitude"};
    static const char *const names[] = {
        [TL_NORTH] = "lat latitude Latitude LAT LATITUDE nav_lat lats latitudes",
        [TL_EAST] = "lon longitude Longitude LON LONGITUDE nav_lon lons longitudes"};
    static const char *const units[] = {
        [TL_NORTH] = "degrees_north degree_north degrees_N degree_N degreesN degreeN",
        [TL_EAST] = "degrees_east degree_east degrees_E degree_E degreesE degreeE"};

    const char *standard_name = tl_array_text(array, "standard_name");
    if (tl_after(standard_name, "grid_") || tl_among(array->name, "rlat rlon"))
        return false;
    return tl_equal(standard_name, standard_names[direction]) ||
           tl_among(tl_array_text(array, "units"), units[direction]) ||
           (!*standard_name && tl_among(array->name, names[direction]));
}

static bool is_map_axis(const tl_array *array, tl_direction direction)
{
    static const char *const standard_names[] = {
        [TL_NORTH] = "projection_y_coordinate projection_y_angular_coordinate grid_latitude",
        [TL_EAST] = "projection_x_coordinate projection_x_angular_coordinate grid_longitude"};
    static const char *const names[] = {[TL_NORTH] = "y rlat", [TL_EAST] = "x rlon"};
    static const char *const letters[] = {[TL_NORTH] = "Y", [TL_EAST] = "X"};

    return array->rank == 1 && (tl_among(tl_array_text(array, "standard_name"), standard_names[direction]) ||
                                tl_among(array->name, names[direction]) ||
                                tl_equal(tl_array_text(array, "axis"), letters[direction]));
}

bool tl_cf_space_is_axis_name(const char *dimension, tl_direction direction)
{
    static const char *const names[] = {[TL_NORTH] = "y yc ny northing lat latitude row rows",
                                        [TL_EAST] = "x xc nx easting lon longitude col cols column columns"};
    char lower[16] = "";
    for (size_t i = 0; dimension[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)dimension[i]);
    return tl_among(lower, names[direction]);
}

static bool is_named_like_map_axis(const tl_array *array, tl_direction direction)
{
    return array->rank == 1 && tl_equal(array->name, array->dimensions[0]) &&
           tl_cf_space_is_axis_name(array->name, direction);
}

/* Whether the array has at most two axes, and the variable has them all. */
static bool lies_along(const tl_array *array, const tl_array *variable)
{
    for (int d = 0; d < array->rank; d++) {
        int axis = tl_array_axis(variable, array->dimensions[d]);
        if (axis < 0 || variable->shape[axis] != array->shape[d])
            return false;
    }
    return array != variable && array->rank <= 2;
}

/* Of several that pass the test, it takes one that the variable lists as its coordinate, or
 * else the first. */
static const tl_array *find_coordinate(const tl_store *store, const tl_array *variable,
                                       tl_direction direction, bool (*test)(const tl_array *, tl_direction))
{
    const tl_array *found = NULL;
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++) {
        if (!lies_along(array, variable) || !test(array, direction))
            continue;
        if (!found || tl_among(array->name, tl_array_text(variable, "coordinates")))
            found = array;
    }
    return found;
}

const tl_array *tl_cf_space_map_axis(const tl_store *store, const tl_array *variable, tl_direction direction)
{
    const tl_array *found = find_coordinate(store, variable, direction, is_map_axis);
    return found ? found : find_coordinate(store, variable, direction, is_named_like_map_axis);
}

/* The attribute holds a name, or CF's longer form "crs: x y". */
static const tl_array *find_mapping(const tl_store *store, const tl_array *variable)
{
    const char *attribute = tl_array_text(variable, "grid_mapping");
    const tl_array *whole = tl_store_array(store, attribute);
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(attribute, ": "), attribute);
    return whole ? whole : tl_store_array(store, name);
}

/* The PROJ string, or else the well-known text, among the attributes; "" if there is none. */
static const char *text_among(const json_t *attributes)
{
    static const char *const names[] = {"proj4",           "proj4_params", "proj4string",
                                        "proj4text",       "proj_string",  "projection",
                                        "gdal_projection", "crs_wkt",      "spatial_ref"};
    for (size_t i = 0; i < TL_COUNT(names); i++) {
        const char *text = tl_json_string(attributes, names[i], "");
        if (strpbrk(text, "=["))
            return text;
    }
    return "";
}

/* That of the variable that holds the mapping, which may be NULL, or else the file's. */
static const char *find_text(const tl_store *store, const tl_array *holder)
{
    const char *own = holder ? text_among(holder->attributes) : "";
    return *own ? own : text_among(store->attributes);
}

/* Axes with names such as "row" count only where a mapping shows that they are a map's. */
static tl_cf_space find_map(const tl_store *store, const tl_array *variable)
{
    tl_cf_space space = {.projected = true, .mapping = find_mapping(store, variable), .axes = {-1, -1}};
    if (space.mapping || *find_text(store, NULL)) {
        space.north = tl_cf_space_map_axis(store, variable, TL_NORTH);
        space.east = tl_cf_space_map_axis(store, variable, TL_EAST);
    } else {
        space.north = find_coordinate(store, variable, TL_NORTH, is_map_axis);
        space.east = find_coordinate(store, variable, TL_EAST, is_map_axis);
    }
    return space;
}

/* ICON writes its places only if it is asked to, and cfgrib never does. */
static tl_cf_space find_unstructured(const tl_store *store, const tl_array *variable)
{
    const char *uuid =
        tl_json_string(store->attributes, "uuidOfHGrid", tl_array_text(variable, "GRIB_uuidOfHGrid"));
    if (!*uuid || tl_among(variable->name, "clat clon elat elon vlat vlon"))
        return (tl_cf_space){0};

    for (int d = 0; d < variable->rank; d++)
        if (tl_after(variable->dimensions[d], "ncells") ||
            tl_among(variable->dimensions[d], "cell cells values"))
            return (tl_cf_space){.uuid = uuid, .axes = {d, -1}};
    return (tl_cf_space){0};
}

tl_cf_space tl_cf_space_find(const tl_store *store, const tl_array *variable)
{
    /* UGRID's lists of a mesh's neighbours have places, but are no fields. */
    if (strstr(tl_array_text(variable, "cf_role"), "connectivity"))
        return (tl_cf_space){0};

    tl_cf_space space = {.north = find_coordinate(store, variable, TL_NORTH, tl_cf_space_is_geographic),
                         .east = find_coordinate(store, variable, TL_EAST, tl_cf_space_is_geographic),
                         .axes = {-1, -1}};
    if (!space.north || !space.east) {
        space = find_unstructured(store, variable);
        if (space.uuid)
            return space;
        space = find_map(store, variable);
    }
    if (!space.north || !space.east || tl_cf_space_is_geographic(variable, TL_NORTH) ||
        tl_cf_space_is_geographic(variable, TL_EAST))
        return (tl_cf_space){0};

    int count = 0;
    for (int d = 0; d < variable->rank; d++) {
        const char *dimension = variable->dimensions[d];
        if (tl_array_axis(space.north, dimension) < 0 && tl_array_axis(space.east, dimension) < 0)
            continue;
        if (count == 2)
            return (tl_cf_space){0};
        space.axes[count++] = d;
    }
    return space;
}

tl_axis_units tl_cf_space_units(tl_ctx *ctx, const tl_array *coordinate)
{
    const char *units = tl_lower(ctx, tl_array_text(coordinate, "units"));
    const char *standard_name = tl_array_text(coordinate, "standard_name");
    bool rotated = tl_after(standard_name, "grid_") || tl_among(coordinate->name, "rlat rlon");

    if (tl_after(units, "rad"))
        return (tl_axis_units){TL_AXIS_ANGLE, TL_DEGREES(1)};
    if (tl_after(units, "deg") || (!*units && rotated))
        return (tl_axis_units){TL_AXIS_ANGLE, 1};
    if (!*units)
        return (tl_axis_units){tl_after(standard_name, "projection_") ? TL_AXIS_LENGTH : TL_AXIS_UNSTATED, 1};

    tl_conversion to_metres;
    if (tl_units_convert(ctx, units, "m", "", &to_metres))
        return (tl_axis_units){TL_AXIS_LENGTH, to_metres.scale};
    return (tl_axis_units){TL_AXIS_OTHER, NAN};
}

static tl_grid_mapping mapping_in_text(tl_ctx *ctx, const char *text)
{
    return strchr(text, '[') ? tl_projection_parse_wkt(ctx, text) : tl_proj_string_parse(ctx, text);
}

static const json_t *attributes_in_metres(tl_ctx *ctx, const tl_array *holder, double metres)
{
    json_t *attributes = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)holder->attributes, key, value) {
        /* These describe the file's own array, or repeat the mapping in the file's own units. */
        bool stale = *key == '_' || tl_among(key, "coordinates GeoTransform") ||
                     (metres != 1 && tl_among(key, "crs_wkt spatial_ref"));
        if (tl_after(key, "false_"))
            json_object_set_new(attributes, key, json_real(tl_array_number(holder, key, 0, 0) * metres));
        else if (!stale)
            json_object_set(attributes, key, json_array_size(value) == 1 ? json_array_get(value, 0) : value);
    }
    return attributes;
}

/* CF's attributes count before a text, unless they are incomplete or cannot say all that it does: they have
 * no scale factor for a cone, and no angle for the axes of an oblique map. */
tl_grid_mapping tl_cf_space_mapping(tl_ctx *ctx, const tl_store *store, const tl_array *variable,
                                    double metres)
{
    const tl_array *holder = find_mapping(store, variable);
    const char *text = find_text(store, holder),
               *name = holder ? tl_array_text(holder, "grid_mapping_name") : "";
    if (!*name)
        return mapping_in_text(ctx, text);

    tl_grid_mapping own = {.attributes = attributes_in_metres(ctx, holder, metres)};
    const tl_cf_map *map = tl_cf_maps_named(name);
    if (!*text || tl_among(name, TL_CF_GEOGRAPHIC " " TL_CF_ROTATED))
        return own;

    bool has_figure =
        tl_json_at(own.attributes, "semi_major_axis") || tl_json_at(own.attributes, "earth_radius");
    bool complete = map && has_figure && tl_cf_maps_definition(ctx, map, own.attributes) &&
                    !isnan(tl_cf_maps_meridian(map, own.attributes));
    if (complete && !(map->parameters & (TL_MAP_CONE | TL_MAP_AZIMUTH)))
        return own;

    tl_grid_mapping stated = mapping_in_text(ctx, text);
    bool says_more = stated.attributes && (!complete || !tl_json_at(stated.attributes, "grid_mapping_name"));
    return says_more ? stated : own;
}

tl_axis_units tl_cf_space_map_units(tl_ctx *ctx, const tl_store *store, const tl_array *variable,
                                    const tl_array *axis)
{
    tl_axis_units units = tl_cf_space_units(ctx, axis);
    if (units.kind != TL_AXIS_ANGLE)
        return units;

    const tl_array *mapping =
        &(tl_array){.attributes = tl_cf_space_mapping(ctx, store, variable, 1).attributes};
    if (!tl_equal(tl_array_text(mapping, "grid_mapping_name"), "geostationary"))
        return units;
    return (tl_axis_units){TL_AXIS_LENGTH, TL_RADIANS(units.scale) *
                                               tl_array_number(mapping, "perspective_point_height", 0, NAN)};
}

/* `x` is the variable's axis, or NULL. */
static tl_grid_mapping mapping_along(tl_ctx *ctx, const tl_store *store, const tl_array *variable,
                                     const tl_array *x)
{
    tl_axis_units units = x ? tl_cf_space_map_units(ctx, store, variable, x) : (tl_axis_units){0};
    return tl_cf_space_mapping(ctx, store, variable, units.kind == TL_AXIS_LENGTH ? units.scale : 1);
}

/* The coordinate at each of the `count` points, in degrees or metres. */
static double *spread(tl_ctx *ctx, tl_store *store, const tl_array *variable, const tl_cf_space *space,
                      const tl_array *coordinate, size_t count)
{
    size_t strides[2] = {0}; /* of the coordinate, along the variable's two axes in space */
    for (int i = 0; i < 2 && space->axes[i] >= 0; i++) {
        int axis = tl_array_axis(coordinate, variable->dimensions[space->axes[i]]);
        if (axis >= 0)
            strides[i] = axis + 1 < coordinate->rank ? coordinate->shape[1] : 1;
    }

    /* Latitudes and longitudes are degrees unless they say that they are radians. */
    tl_axis_units units = space->projected ? tl_cf_space_map_units(ctx, store, variable, coordinate)
                                           : tl_cf_space_units(ctx, coordinate);
    double scale = space->projected || units.kind == TL_AXIS_ANGLE ? units.scale : 1;

    double *values = TL_NEW(ctx, double, count);
    const double *stored = tl_store_read_all(ctx, store, coordinate);
    size_t columns = space->axes[1] >= 0 ? variable->shape[space->axes[1]] : 1;
    for (size_t i = 0; stored && i < count; i++)
        values[i] = stored[i / columns * strides[0] + i % columns * strides[1]] * scale;
    return values;
}

/* Whether the x that the lattice holds can be metres. An axis without units is taken for that, unless its
 * steps are so small that it must count kilometres or pixels. */
static bool may_be_metres(tl_axis_units units, const tl_array *x, const tl_lattice *lattice)
{
    const double least_step = 50;
    if (units.kind != TL_AXIS_UNSTATED)
        return units.kind == TL_AXIS_LENGTH;
    double extent = fabs(lattice->longitudes[lattice->count - 1] - lattice->longitudes[0]);
    return extent >= least_step * (double)(x->shape[0] - 1);
}

/* Turns the y and x that the lattice holds into latitudes and longitudes, or else sets its problem. */
static void unproject(tl_ctx *ctx, const tl_store *store, const tl_array *variable, const tl_cf_space *space,
                      tl_lattice *lattice)
{
    tl_axis_units units = tl_cf_space_map_units(ctx, store, variable, space->east);
    tl_grid_mapping mapping = mapping_along(ctx, store, variable, space->east);
    tl_projection *projection = tl_projection_from_cf(ctx, mapping.attributes);
    if (!projection) {
        lattice->problem = tl_format(ctx,
                                     "%s lies on the axes %s and %s, with no grid_mapping that fully "
                                     "describes a map of the CF conventions"
                                     "%s%s; add variables with its latitudes and longitudes",
                                     variable->name, space->north->name, space->east->name,
                                     mapping.refusal ? ": " : "", mapping.refusal ? mapping.refusal : "");
        return;
    }
    if (lattice->count > 0 && !tl_projection_is_angular(projection) &&
        !may_be_metres(units, space->east, lattice)) {
        lattice->problem =
            tl_format(ctx, "%s lies on a map whose axis %s is no length; give it units such as m or km",
                      variable->name, space->east->name);
        return;
    }

    lattice->mapping = mapping.attributes;
    for (size_t i = 0; i < lattice->count; i++) {
        tl_xy point = {.x = lattice->longitudes[i], .y = lattice->latitudes[i]};
        tl_lat_lon place = tl_projection_inverse(projection, point);
        lattice->latitudes[i] = place.latitude;
        lattice->longitudes[i] = place.longitude;
    }
}

/* Without a coordinate that says otherwise, x is the later axis and rises along it. */
static void find_x(tl_ctx *ctx, tl_store *store, const tl_array *variable, const tl_cf_space *space,
                   tl_lattice *lattice)
{
    const tl_array *x =
        space->projected ? space->east : find_coordinate(store, variable, TL_EAST, is_map_axis);
    const char *slow = variable->dimensions[space->axes[0]];
    if (!x) {
        lattice->x_is_slow = tl_among(slow, "x rlon west_east west_east_stag");
        return;
    }

    lattice->x_is_slow = tl_equal(x->dimensions[0], slow);
    const double *values = x->shape[0] > 1 ? tl_store_read_all(ctx, store, x) : NULL;
    lattice->x_falls = values && values[1] < values[0];
}

tl_lattice tl_cf_space_lattice(tl_ctx *ctx, tl_store *store, const tl_array *variable,
                               const tl_cf_space *space)
{
    size_t rows = space->axes[0] >= 0 ? variable->shape[space->axes[0]] : 1;
    size_t columns = space->axes[1] >= 0 ? variable->shape[space->axes[1]] : 1;
    if (!tl_require(ctx, (double)rows * (double)columns <= TL_MAX_LENGTH, "%s has over %d points",
                    variable->name, TL_MAX_LENGTH))
        return (tl_lattice){0};

    if (space->uuid) {
        double number =
            tl_array_number(&(tl_array){.attributes = store->attributes}, "number_of_grid_used", 0, 0);
        return tl_icon_lattice(ctx, space->uuid, number > 0 && number < 1e7 ? (long)number : 0, rows);
    }

    tl_lattice lattice = {.count = rows * columns};
    if (rows > 1 && columns > 1) {
        lattice.rows = rows;
        lattice.columns = columns;
        find_x(ctx, store, variable, space, &lattice);
        for (int i = 0; i < 2; i++)
            lattice.between_mass_points |=
                tl_among(variable->dimensions[space->axes[i]], "west_east_stag south_north_stag");
    }

    lattice.latitudes = spread(ctx, store, variable, space, space->north, lattice.count);
    lattice.longitudes = spread(ctx, store, variable, space, space->east, lattice.count);
    if (space->projected)
        unproject(ctx, store, variable, space, &lattice);
    else if (lattice.rows > 0)
        lattice.mapping =
            mapping_along(ctx, store, variable, tl_cf_space_map_axis(store, variable, TL_EAST)).attributes;

    size_t wrong = lattice.problem ? lattice.count : tl_lattice_first_misplaced(&lattice);
    if (wrong < lattice.count)
        lattice.problem = tl_format(
            ctx, "point %zu of %s lies at latitude %g, longitude %g; give each point a place in degrees",
            wrong, variable->name, lattice.latitudes[wrong], lattice.longitudes[wrong]);
    if (lattice.problem)
        lattice.latitudes = lattice.longitudes = NULL;
    return lattice;
}

const char *tl_cf_space_map_hash(tl_ctx *ctx, tl_store *store, const tl_array *variable,
                                 const tl_cf_space *space)
{
    const json_t *mapping = mapping_along(ctx, store, variable, space->east).attributes;
    const char *text = mapping ? tl_json_text(ctx, mapping, JSON_SORT_KEYS) : "";
    const tl_array *axes[] = {space->north, space->east};
    for (size_t a = 0; a < TL_COUNT(axes); a++) {
        const double *values = tl_store_read_all(ctx, store, axes[a]);
        if (!values)
            return "";
        tl_axis_units units = tl_cf_space_map_units(ctx, store, variable, axes[a]);
        bool is_slow = tl_array_axis(variable, axes[a]->dimensions[0]) == space->axes[0];
        tl_bytes bytes = {.data = (const char *)values, .size = axes[a]->shape[0] * sizeof *values};
        text = tl_format(ctx, "%s %s %d %.17g %d", text, tl_sha256(ctx, bytes), (int)units.kind, units.scale,
                         is_slow);
    }
    const char *hash = tl_sha256(ctx, (tl_bytes){.data = text, .size = strlen(text)});
    return hash ? hash : "";
}
