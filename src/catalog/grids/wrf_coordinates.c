#include "catalog/grids/wrf_coordinates.h"

#include "base/date.h"
#include "base/text.h"
#include "catalog/cf_space.h"
#include "catalog/wrf.h"
#include "formats/overlay.h"
#include "geo/projection.h"
#include "geo/sphere.h"

#include <strings.h>

enum { Y, X };

/* The dimensions of the mass points, and those of the faces between them. */
static const char *const mass_dimensions[] = {[Y] = "south_north", [X] = "west_east"};
static const char *const face_dimensions[] = {[Y] = "south_north_stag", [X] = "west_east_stag"};

static const char *const place_names[] = {[TL_NORTH] = "latitude", [TL_EAST] = "longitude"};

bool tl_wrf_coordinates_apply(const tl_store *store)
{
    for (size_t i = 0; i < store->count; i++)
        if (tl_wrf_is_output(store, &store->arrays[i]))
            return true;
    return false;
}

/* 0 if no array has the dimension. */
static size_t length_of(const tl_store *store, const char *dimension)
{
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++)
        if (tl_array_axis(array, dimension) >= 0)
            return array->shape[tl_array_axis(array, dimension)];
    return 0;
}

static double global(const tl_store *store, const char *name)
{
    return tl_array_number(&(tl_array){.attributes = store->attributes}, name, 0, NAN);
}

static void set_attribute(tl_ctx *ctx, tl_array *array, const char *name, json_t *value)
{
    json_t *attributes =
        tl_json_own(ctx, array->attributes ? json_copy((json_t *)array->attributes) : json_object());
    json_object_set_new(attributes, name, value);
    array->attributes = attributes;
}

void tl_wrf_coordinates_label(tl_ctx *ctx, tl_store *overlay)
{
    for (tl_array *array = overlay->arrays; array < overlay->arrays + overlay->count; array++) {
        if (strncasecmp(array->name, "XLAT", 4) == 0)
            set_attribute(ctx, array, "standard_name", json_string(place_names[TL_NORTH]));
        else if (strncasecmp(array->name, "XLONG", 5) == 0)
            set_attribute(ctx, array, "standard_name", json_string(place_names[TL_EAST]));
    }

    /* These have the units of places, but are angles on the model's own sphere, which may be rotated. */
    tl_overlay_hide(overlay, "CLAT");
    tl_overlay_hide(overlay, "CLONG");
}

/* Times */

/* characters: [length], as in 2005-09-20_12:00:00. NaN if they are no date. */
static double time_of(const double *characters, size_t length)
{
    char text[20] = "";
    for (size_t i = 0; i < TL_MIN(length, sizeof text - 1); i++)
        text[i] = (char)(characters[i] > 0 && characters[i] < 128 ? characters[i] : 0);
    if (text[10] == '_')
        text[10] = 'T';
    tl_period period;
    return tl_date_parse(text, &period) ? (double)period.first : NAN;
}

/* Makes `Times` the coordinate of its dimension. Returns false if it has no date, as in geogrid's files. */
static bool add_times(tl_ctx *ctx, tl_store *store, const tl_array *texts)
{
    const double *characters = tl_store_read_all(ctx, store, texts);
    size_t count = characters ? texts->shape[0] : 0, length = texts->shape[1];
    double *times = TL_NEW(ctx, double, count);
    bool dated = false;
    for (size_t t = 0; t < count; t++) {
        times[t] = time_of(characters + t * length, length);
        dated |= !isnan(times[t]);
    }

    const char *dimension = texts->dimensions[0];
    if (dated)
        tl_overlay_set_axis(ctx, store, dimension, dimension,
                            json_pack("{ss}", "units", "seconds since 1970-01-01"), times, count);
    return dated;
}

static bool is_dated(const tl_array *array)
{
    const char *since = array ? strstr(tl_array_text(array, "units"), " since ") : NULL;
    return since && !strstr(since, "simulation");
}

/* A coordinate that a later program has added comes first, then Times, and then XTIME, which counts minutes
 * from the start in single precision. */
static void complete_times(tl_ctx *ctx, tl_store *store)
{
    const tl_array *texts = tl_store_array(store, "Times"), *minutes = tl_store_array(store, "XTIME");
    bool has_texts = texts && texts->rank == 2 && texts->type == TL_U8;
    bool has_own = is_dated(tl_store_array(store, has_texts ? texts->dimensions[0] : "Time"));
    if (!has_own && has_texts && add_times(ctx, store, texts)) {
        tl_overlay_hide(store, "XTIME");
        return;
    }
    if (!minutes || is_dated(minutes))
        return;

    double start = tl_wrf_start(ctx, store);
    const double *values =
        minutes->rank == 1 && !has_own && !isnan(start) ? tl_store_read_all(ctx, store, minutes) : NULL;
    if (values)
        tl_overlay_set_axis(
            ctx, store, minutes->dimensions[0], minutes->dimensions[0],
            json_pack("{so}", "units", json_sprintf("minutes since %s", tl_date_label((int64_t)start).text)),
            values, minutes->shape[0]);
    tl_overlay_hide(store, "XTIME");
}

/* WRF's own pressure levels are P_PL, [time, level]. */
static void complete_levels(tl_ctx *ctx, tl_store *store)
{
    const tl_array *pressures = tl_store_array(store, "P_PL");
    const double *values =
        pressures && pressures->rank == 2 ? tl_store_read_all(ctx, store, pressures) : NULL;
    if (!values)
        return;

    const char *dimension = pressures->dimensions[1];
    size_t count = pressures->shape[1];
    tl_overlay_set_axis(ctx, store, dimension, dimension, json_pack("{ss}", "units", "Pa"),
                        values + (pressures->shape[0] - 1) * count, count);
}

void tl_wrf_coordinates_mask(const tl_store *store, const tl_array *variable, double *values, size_t count)
{
    const double below_ground = -999;
    if (tl_array_axis(variable, "num_press_levels_stag") < 0 || !tl_wrf_is_output(store, variable))
        return;
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] == below_ground ? NAN : values[i];
}

/* Places */

/* NULL for a grid of latitudes and longitudes, and for an idealised case. */
static const char *proj_string_of(tl_ctx *ctx, const tl_store *store)
{
    enum { LAMBERT = 1, POLAR = 2, MERCATOR = 3 };
    double kind = global(store, "MAP_PROJ"), first = global(store, "TRUELAT1"),
           second = global(store, "TRUELAT2");
    const char *common = tl_format(ctx, "+lon_0=%.7g +R=6370000", global(store, "STAND_LON"));

    if (kind == POLAR)
        return tl_format(ctx, "+proj=stere +lat_0=%g +lat_ts=%.7g %s", copysign(90, first), first, common);
    if (kind == MERCATOR)
        return tl_format(ctx, "+proj=merc +lat_ts=%.7g %s", first, common);
    if (kind != LAMBERT)
        return NULL;

    /* WRF takes a cone for a tangent one if its parallels are this near, or if the second is unset. */
    if (!(fabs(second) <= 90) || fabs(first - second) <= 0.1)
        second = first;
    double origin = global(store, "MOAD_CEN_LAT");
    return tl_format(ctx, "+proj=lcc +lat_1=%.7g +lat_2=%.7g +lat_0=%.7g %s", first, second,
                     isnan(origin) ? first : origin, common);
}

/* The places of the mass points, or of the faces between them. */
typedef struct {
    const char *dimensions[2];
    size_t shape[2];
    double *angles[2]; /* [TL_NORTH or TL_EAST][row, column], in degrees */
} plane;

/* Without its angles. Its shape has a 0 if the file lacks such points, or if they are too many. */
static plane plane_of(const tl_store *store, const char *y, const char *x)
{
    plane p = {.dimensions = {y, x}, .shape = {length_of(store, y), length_of(store, x)}};
    if ((double)p.shape[Y] * (double)p.shape[X] > TL_MAX_LENGTH)
        p.shape[Y] = 0;
    return p;
}

static const tl_array *find_places(const tl_store *store, const plane *p, tl_direction direction)
{
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++)
        if (array->rank == 2 && tl_array_axis(array, p->dimensions[Y]) >= 0 &&
            tl_array_axis(array, p->dimensions[X]) >= 0 && tl_cf_space_is_geographic(array, direction))
            return array;
    return NULL;
}

static void make_angles(tl_ctx *ctx, plane *p)
{
    for (tl_direction direction = TL_NORTH; direction <= TL_EAST; direction++)
        p->angles[direction] = TL_NEW(ctx, double, p->shape[Y] * p->shape[X]);
}

static void add_places(tl_ctx *ctx, tl_store *store, const plane *p)
{
    for (tl_direction direction = TL_NORTH; direction <= TL_EAST; direction++) {
        const char *name = place_names[direction];
        tl_array array = {.name = tl_format(ctx, "%s of %s and %s", name, p->dimensions[Y], p->dimensions[X]),
                          .rank = 2,
                          .dimensions = {p->dimensions[Y], p->dimensions[X]},
                          .shape = {p->shape[Y], p->shape[X]},
                          .attributes = tl_json_own(ctx, json_pack("{ss}", "standard_name", name))};
        tl_overlay_set(store, array, p->angles[direction]);
    }
}

/* The attributes give the middle of the whole domain, so they cannot place a part that was cut out of it. */
static void project_mass_points(tl_ctx *ctx, tl_store *store, const char *proj_string, plane *mass)
{
    bool is_whole = global(store, "SOUTH-NORTH_GRID_DIMENSION") == (double)mass->shape[Y] + 1 &&
                    global(store, "WEST-EAST_GRID_DIMENSION") == (double)mass->shape[X] + 1;
    tl_projection *projection =
        proj_string && is_whole
            ? tl_projection_from_cf(ctx, tl_proj_string_parse(ctx, proj_string).attributes)
            : NULL;
    if (!projection)
        return;

    tl_lat_lon centre = {.latitude = global(store, "CEN_LAT"), .longitude = global(store, "CEN_LON")};
    tl_xy middle = tl_projection_forward(projection, centre),
          step = {global(store, "DX"), global(store, "DY")};
    make_angles(ctx, mass);
    for (size_t i = 0; i < mass->shape[Y] * mass->shape[X]; i++) {
        size_t row = i / mass->shape[X], column = i % mass->shape[X];
        tl_xy point = {.x = middle.x + step.x * ((double)column - (double)(mass->shape[X] - 1) / 2),
                       .y = middle.y + step.y * ((double)row - (double)(mass->shape[Y] - 1) / 2)};
        tl_lat_lon place = tl_projection_inverse(projection, point);
        mass->angles[TL_NORTH][i] = place.latitude;
        mass->angles[TL_EAST][i] = place.longitude;
    }
    add_places(ctx, store, mass);
}

/* Leaves the angles NULL unless the file has them in WRF's own order. */
static void read_mass_points(tl_ctx *ctx, tl_store *store, plane *mass)
{
    for (tl_direction direction = TL_NORTH; direction <= TL_EAST; direction++) {
        const tl_array *array = find_places(store, mass, direction);
        if (array && tl_equal(array->dimensions[0], mass->dimensions[Y]) &&
            array->shape[0] == mass->shape[Y] && array->shape[1] == mass->shape[X])
            mass->angles[direction] = tl_store_read_all(ctx, store, array);
    }
}

static tl_vec place_at(const plane *p, const size_t position[2])
{
    size_t i = position[Y] * p->shape[X] + position[X];
    return tl_unit(TL_RADIANS(p->angles[TL_NORTH][i]), TL_RADIANS(p->angles[TL_EAST][i]));
}

/* Each face lies halfway between two mass points, and the outer ones as far beyond the last. */
static void place_faces(tl_ctx *ctx, const plane *mass, int axis, plane *faces)
{
    make_angles(ctx, faces);
    for (size_t i = 0; i < faces->shape[Y] * faces->shape[X]; i++) {
        size_t position[2] = {i / faces->shape[X], i % faces->shape[X]}, face = position[axis];
        position[axis] = TL_MIN(TL_MAX(face, 1), mass->shape[axis] - 1);
        double share = (double)face - (double)position[axis] + 0.5;
        tl_vec after = place_at(mass, position);
        position[axis]--;
        tl_vec before = place_at(mass, position);

        tl_vec place = tl_along(before, share, tl_along(after, -1, before));
        faces->angles[TL_NORTH][i] = TL_DEGREES(atan2(place.z, hypot(place.x, place.y)));
        faces->angles[TL_EAST][i] = TL_DEGREES(atan2(place.y, place.x));
    }
}

static void complete_places(tl_ctx *ctx, tl_store *store)
{
    const char *proj_string = proj_string_of(ctx, store);
    if (proj_string && !tl_json_at(store->attributes, "proj4"))
        json_object_set_new((json_t *)store->attributes, "proj4", json_string(proj_string));

    plane mass = plane_of(store, mass_dimensions[Y], mass_dimensions[X]);
    if (mass.shape[Y] < 2 || mass.shape[X] < 2)
        return;
    if (!find_places(store, &mass, TL_NORTH))
        project_mass_points(ctx, store, proj_string, &mass);

    for (int axis = Y; axis <= X; axis++) {
        plane faces = plane_of(store, axis == Y ? face_dimensions[Y] : mass_dimensions[Y],
                               axis == X ? face_dimensions[X] : mass_dimensions[X]);
        if (faces.shape[axis] != mass.shape[axis] + 1 || faces.shape[Y] == 0 ||
            find_places(store, &faces, TL_NORTH))
            continue;
        if (!mass.angles[TL_NORTH])
            read_mass_points(ctx, store, &mass);
        if (mass.angles[TL_NORTH] && mass.angles[TL_EAST]) {
            place_faces(ctx, &mass, axis, &faces);
            add_places(ctx, store, &faces);
        }
    }
}

void tl_wrf_coordinates_complete(tl_ctx *ctx, tl_store *overlay)
{
    complete_times(ctx, overlay);
    complete_levels(ctx, overlay);
    complete_places(ctx, overlay);
}

char tl_wrf_coordinates_component(tl_ctx *ctx, const tl_store *store, const tl_array *variable)
{
    if (!tl_wrf_is_output(store, variable) || !tl_wrf_along_grid(ctx, variable))
        return 0;
    if (tl_among(variable->name, "U UU U_PL U_ZL UAH UZ0 U_PHY"))
        return 'x';
    return tl_among(variable->name, "V VV V_PL V_ZL VAH VZ0 V_PHY") ? 'y' : 0;
}
