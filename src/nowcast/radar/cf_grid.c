/* Where the pixels of a CF composite lie. Declared in composite.h. */
#include "base/text.h"
#include "catalog/scan.h"
#include "formats/short_names.h"
#include "nowcast/radar/map.h"

#include <math.h>

static const char *dimension(const tl_cf_radar *cf, int axis)
{
    return cf->variable->dimensions[cf->axes[axis]];
}

/* 0 or 1 for a coordinate along the slow or the fast axis; else -1. */
static int axis_of(const tl_cf_radar *cf, const tl_array *array)
{
    for (int axis = 0; array && array->rank == 1 && axis < 2; axis++)
        if (tl_equal(array->dimensions[0], dimension(cf, axis)))
            return axis;
    return -1;
}

static bool is_named(tl_ctx *ctx, const char *name, bool east)
{
    return tl_among(tl_lower(ctx, name), east ? "x xc nx easting lon longitude col cols column columns"
                                              : "y yc ny northing lat latitude row rows");
}

static const tl_array *map_axis(tl_ctx *ctx, const tl_cf_radar *cf, bool east)
{
    const tl_array *found = tl_cf_map_axis(cf->store, cf->variable, east);
    for (int axis = 0; !found && axis < 2; axis++)
        if (is_named(ctx, dimension(cf, axis), east))
            found = tl_store_array(cf->store, dimension(cf, axis));
    return axis_of(cf, found) >= 0 ? found : NULL;
}

/* NaN if it is no length. */
static double metres_of(tl_ctx *ctx, const tl_array *axis)
{
    const char *units = tl_lower(ctx, tl_array_text(axis, "units"));
    tl_conversion to;
    if (!*units)
        return tl_after(tl_array_text(axis, "standard_name"), "projection_") ? 1 : NAN;
    return tl_units_convert(ctx, units, "m", "", &to) ? to.scale : NAN;
}

/* x comes out rising and y falling. `reversed` says whether the file has it the other way. */
static double *read_axis(tl_ctx *ctx, const tl_cf_radar *cf, const tl_array *array, double scale, bool east,
                         bool wraps, bool *reversed)
{
    double *values = tl_store_read_all(ctx, cf->store, array);
    size_t count = values ? array->shape[0] : 0;
    for (size_t i = 1; wraps && i < count; i++)
        values[i] = values[i - 1] + remainder(values[i] - values[i - 1], 360);
    bool rises = count > 1 && values[1] > values[0];
    for (size_t i = 1; i < count; i++)
        tl_check(ctx,
                 isfinite(values[i] - values[i - 1]) &&
                     (rises ? values[i] > values[i - 1] : values[i] < values[i - 1]),
                 "%s neither rises nor falls throughout; sort the file by it", array->name);
    *reversed = rises != east;
    double *ordered = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++)
        ordered[i] = scale * values[*reversed ? count - 1 - i : i];
    return ordered;
}

/* With numbers in place of lists of one, and lengths in metres. */
static const json_t *read_mapping(tl_ctx *ctx, const tl_cf_radar *cf, double metres)
{
    const char *named = tl_array_text(cf->variable, "grid_mapping"), *key;
    const tl_array *array =
        tl_store_array(cf->store, tl_format(ctx, "%.*s", (int)strcspn(named, ": "), named));
    if (!array || !*tl_array_text(array, "grid_mapping_name")) {
        static const char *const names[] = {"proj4", "proj4_params", "proj4string", "projection"};
        const json_t *mapping = NULL;
        for (size_t i = 0; !mapping && i < TL_COUNT(names); i++)
            mapping = tl_proj_mapping(
                ctx, tl_json_string(array ? array->attributes : cf->store->attributes, names[i], ""));
        return mapping;
    }
    json_t *mapping = tl_json_own(ctx, json_object()), *value;
    json_object_foreach ((json_t *)array->attributes, key, value) {
        if (tl_after(key, "false_"))
            json_object_set_new(mapping, key, json_real(tl_array_number(array, key, 0, 0) * metres));
        else if (*key != '_' && (metres == 1 || !tl_among(key, "crs_wkt spatial_ref")) &&
                 !tl_among(key, "coordinates GeoTransform"))
            json_object_set(mapping, key, json_array_size(value) == 1 ? json_array_get(value, 0) : value);
    }
    return mapping;
}

static bool set_shape(tl_ctx *ctx, tl_composite *c, bool x_is_slow)
{
    const tl_cf_radar *cf = c->state;
    c->x_is_slow = x_is_slow;
    return tl_composite_shape(ctx, c, cf->variable->shape[cf->axes[x_is_slow]],
                              cf->variable->shape[cf->axes[!x_is_slow]]);
}

/* `metres` is NaN for axes that only give the order of the pixels, and 1 for degrees. */
static void use_axes(tl_ctx *ctx, tl_composite *c, const tl_array *y, const tl_array *x, double metres)
{
    const tl_cf_radar *cf = c->state;
    if (!set_shape(ctx, c, axis_of(cf, x) == 0))
        return;
    double *east = read_axis(ctx, cf, x, metres, true, c->angular, &c->x_falls),
           *north = read_axis(ctx, cf, y, c->angular ? 1 : metres_of(ctx, y), false, false, &c->y_rises);
    if (!tl_ok(ctx) || isnan(east[0] + north[0]))
        return;
    c->x = east;
    c->y = north;
    c->mapping = c->mapping ? c->mapping : read_mapping(ctx, cf, metres);
    c->pixel_km = c->angular || tl_json_has(tl_json_at(c->mapping, "grid_mapping_name"), "mercator")
                      ? tl_ground_pixel_km(c)
                      : sqrt((east[c->columns - 1] - east[0]) / (c->columns - 1) *
                             (north[0] - north[c->rows - 1]) / (c->rows - 1)) /
                            1000;
}

/* A block of the places, from a pixel on, in the order of the variable's axes. */
static void read_block(tl_ctx *ctx, const tl_cf_radar *cf, const tl_array *array, const size_t start[2],
                       const size_t count[2], double *values)
{
    bool turned = !tl_equal(array->dimensions[0], dimension(cf, 0));
    tl_scope scope = tl_scope_open(ctx);
    double *stored = TL_NEW(ctx, double, count[0] * count[1]);
    tl_slab slab = {.start = {start[turned], start[!turned]}, .count = {count[turned], count[!turned]}};
    tl_store_read(ctx, cf->store, array, &slab, stored);
    for (size_t i = 0; i < count[0] * count[1]; i++)
        values[i] = stored[turned ? i % count[1] * count[0] + i / count[1] : i];
    tl_scope_close(ctx, scope);
}

static void read_places(tl_ctx *ctx, tl_composite *c, double *latitude, double *longitude)
{
    const tl_cf_radar *cf = c->state;
    size_t all[2] = {cf->variable->shape[cf->axes[0]], cf->variable->shape[cf->axes[1]]};
    read_block(ctx, cf, cf->north, (size_t[2]){0}, all, latitude);
    read_block(ctx, cf, cf->east, (size_t[2]){0}, all, longitude);
}

/* The four pixels in the middle tell which way the grid lies. */
static void use_places(tl_ctx *ctx, tl_composite *c)
{
    const tl_cf_radar *cf = c->state;
    size_t shape[2] = {cf->variable->shape[cf->axes[0]], cf->variable->shape[cf->axes[1]]},
           middle[2] = {shape[0] / 2 - 1, shape[1] / 2 - 1};
    double latitude[4], longitude[4];
    read_block(ctx, cf, cf->north, middle, (size_t[]){2, 2}, latitude);
    read_block(ctx, cf, cf->east, middle, (size_t[]){2, 2}, longitude);
    bool x_is_slow = fabs(latitude[1] - latitude[0]) > fabs(latitude[2] - latitude[0]);
    if (!set_shape(ctx, c, x_is_slow))
        return;
    c->y_rises = latitude[x_is_slow ? 1 : 2] > latitude[0];
    c->x_falls = remainder(longitude[x_is_slow ? 2 : 1] - longitude[0], 360) < 0;
    c->pixel_km = tl_pixel_km(latitude, longitude);
    size_t first = tl_stored_at(c, 0, 0), corner[2] = {first / shape[1], first % shape[1]};
    read_block(ctx, cf, cf->north, corner, (size_t[]){1, 1}, &c->corner[0]);
    read_block(ctx, cf, cf->east, corner, (size_t[]){1, 1}, &c->corner[1]);
}

void tl_cf_radar_grid(tl_ctx *ctx, tl_composite *c)
{
    tl_cf_radar *cf = c->state;
    tl_cf_space space = tl_cf_find_space(cf->store, cf->variable);
    bool geographic =
        space.north && !space.projected && space.axes[0] == cf->axes[0] && space.axes[1] == cf->axes[1];
    const tl_array *y = map_axis(ctx, cf, false), *x = map_axis(ctx, cf, true);
    bool has_axes = x && y && axis_of(cf, x) != axis_of(cf, y);
    double metres = has_axes ? metres_of(ctx, x) : NAN;
    if (geographic && space.north->rank == 2 && space.east->rank == 2) {
        cf->north = space.north;
        cf->east = space.east;
        c->read_places = read_places;
    }
    if (geographic && space.north->rank == 1 && space.east->rank == 1 && isnan(metres)) {
        c->angular = true;
        c->mapping = tl_proj_mapping(ctx, "+proj=longlat");
        use_axes(ctx, c, space.north, space.east, 1);
    } else if (c->read_places && isnan(metres)) {
        use_places(ctx, c);
    } else if (has_axes) {
        c->angular = tl_after(tl_array_text(x, "units"), "deg");
        use_axes(ctx, c, y, x, c->angular ? 1 : metres);
    } else {
        set_shape(ctx, c, is_named(ctx, dimension(cf, 0), true) || is_named(ctx, dimension(cf, 1), false));
    }
}
