/* A projection is made only from a definition that tlkit has written from numbers. So no file can have PROJ
 * open another, and PROJ needs neither its database nor its grids. */
#include "geo/projection.h"

#include "base/text.h"
#include "formats/store.h"
#include "geo/cf_maps.h"
#include "geo/sphere.h"

#include <proj.h>
#include <pthread.h>

struct tl_projection {
    bool angular;
    double meridian; /* PROJ's longitudes count from here */
    tl_xy false_origin;
    PJ *transform; /* NULL for plain latitudes and longitudes */
};

/* Each projection gets a copy of this context, which spares it reading PROJ's settings again. */
static PJ_CONTEXT *quiet_context;

static void ignore_log(void *payload, int level, const char *message)
{
    (void)payload, (void)level, (void)message;
}

static void make_quiet_context(void)
{
    quiet_context = proj_context_create();
    proj_log_func(quiet_context, NULL, ignore_log);
    proj_log_level(quiet_context, PJ_LOG_NONE);
    proj_context_set_enable_network(quiet_context, false);
}

static void destroy_context(void *context)
{
    proj_context_destroy(context);
}

static void destroy_object(void *object)
{
    proj_destroy(object);
}

static PJ_CONTEXT *new_context(tl_ctx *ctx)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_quiet_context);
    return tl_own(ctx, proj_context_clone(quiet_context), destroy_context);
}

/* Completes the projection. Returns NULL if the definition is NULL, or is no map that can be inverted. */
static tl_projection *define(tl_ctx *ctx, tl_projection projection, const char *definition)
{
    if (!definition || !isfinite(projection.meridian + projection.false_origin.x + projection.false_origin.y))
        return NULL;

    PJ *transform = tl_own(ctx, proj_create(new_context(ctx), definition), destroy_object);
    bool is_map = transform && proj_angular_input(transform, PJ_FWD) &&
                  !proj_angular_output(transform, PJ_FWD) && proj_pj_info(transform).has_inverse;
    projection.transform = transform;
    return is_map ? tl_duplicate(ctx, &projection, 1, sizeof projection) : NULL;
}

static tl_projection *rotated_pole(tl_ctx *ctx, const json_t *mapping)
{
    double latitude = tl_cf_maps_number(mapping, "grid_north_pole_latitude", NAN);
    if (!isfinite(latitude))
        return NULL;

    /* The middle of a rotated grid lies opposite its pole. */
    tl_projection projection = {
        .angular = true,
        .meridian = remainder(tl_cf_maps_number(mapping, "grid_north_pole_longitude", NAN) + 180, 360),
        .false_origin.x = tl_cf_maps_number(mapping, "north_pole_grid_longitude", 0)};

    /* On a sphere of this radius, the metres of a plate carrée are degrees. */
    return define(ctx, projection,
                  tl_format(ctx, "+proj=ob_tran +o_proj=eqc +o_lat_p=%.17g +o_lon_p=0 +R=%.17g", latitude,
                            TL_DEGREES(1)));
}

/* The definition in a mapping that CF has no name for, or NULL. */
static const char *unnamed_definition(tl_ctx *ctx, const json_t *mapping)
{
    if (tl_json_at(mapping, "grid_mapping_name"))
        return NULL;
    tl_grid_mapping checked = tl_proj_string_parse(ctx, tl_json_string(mapping, TL_CF_PROJ_STRING, ""));
    return tl_json_string(checked.attributes, TL_CF_PROJ_STRING, NULL);
}

tl_projection *tl_projection_from_cf(tl_ctx *ctx, const json_t *mapping)
{
    const char *name = tl_json_string(mapping, "grid_mapping_name", "");
    if (tl_equal(name, TL_CF_GEOGRAPHIC))
        return tl_duplicate(ctx, &(tl_projection){.angular = true}, 1, sizeof(tl_projection));
    if (tl_equal(name, TL_CF_ROTATED))
        return rotated_pole(ctx, mapping);

    const tl_cf_map *map = tl_cf_maps_named(name);
    if (!map)
        return define(ctx, (tl_projection){0}, unnamed_definition(ctx, mapping));

    tl_projection projection = {.meridian = tl_cf_maps_meridian(map, mapping),
                                .false_origin = {tl_cf_maps_number(mapping, "false_easting", 0),
                                                 tl_cf_maps_number(mapping, "false_northing", 0)}};
    const char *definition = tl_cf_maps_definition(ctx, map, mapping);
    return define(ctx, projection, definition ? tl_format(ctx, "%s +over", definition) : NULL);
}

/* PROJ would act on a PROJ string that stands in the text, and on a text that describes an operation. So it
 * gets only a reference system without such a string. */
tl_grid_mapping tl_projection_parse_wkt(tl_ctx *ctx, const char *wkt)
{
    const char *inner = strstr(wkt, "+proj=");
    if (inner)
        return tl_proj_string_parse(ctx, tl_format(ctx, "%.*s", (int)strcspn(inner, "\""), inner));

    wkt = tl_trim(ctx, wkt);
    const char *keyword = tl_lower(ctx, tl_format(ctx, "%.*s", (int)strcspn(wkt, "[( "), wkt));
    bool is_system = tl_among(keyword, "projcs projcrs projectedcrs geogcs geogcrs geographiccrs boundcrs "
                                       "compd_cs compoundcrs");
    const char *text = NULL;
    if (is_system && !strchr(wkt, '=')) {
        PJ_CONTEXT *context = new_context(ctx);
        const char *const options[] = {"STRICT=NO", NULL};
        PJ *system = tl_own(ctx, proj_create_from_wkt(context, wkt, options, NULL, NULL), destroy_object);
        text = system ? proj_as_proj_string(context, system, PJ_PROJ_4, NULL) : NULL;
    }
    return text ? tl_proj_string_parse(ctx, text)
                : (tl_grid_mapping){.refusal = "its well-known text is no map that PROJ knows"};
}

static bool netcdf_can_hold(const char *name, const json_t *value)
{
    static const char *const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    bool numbers = json_array_size(value) > 0;
    for (size_t i = 0; i < json_array_size(value); i++)
        numbers &= json_is_number(json_array_get(value, i));
    return *name && *name != '_' && !name[strspn(name, letters)] && strlen(name) < 100 &&
           (numbers || json_is_number(value) || json_is_string(value));
}

json_t *tl_projection_for_netcdf(tl_ctx *ctx, const json_t *mapping)
{
    if (!json_is_object(mapping))
        return NULL;
    json_t *copy = tl_json_own(ctx, json_object()), *value;
    const char *name;
    json_object_foreach ((json_t *)mapping, name, value)
        if (netcdf_can_hold(name, value))
            json_object_set_new(copy, name, json_deep_copy(value));

    tl_scope scope = tl_scope_open(ctx);
    const char *definition = unnamed_definition(ctx, mapping);
    if (definition) {
        PJ_CONTEXT *context = new_context(ctx);
        PJ *system =
            tl_own(ctx, proj_create(context, tl_format(ctx, "%s +type=crs", definition)), destroy_object);
        const char *const options[] = {"MULTILINE=NO", NULL};
        const char *wkt = system ? proj_as_wkt(context, system, PJ_WKT2_2019, options) : NULL;
        if (wkt)
            json_object_set_new(copy, "crs_wkt", json_string(wkt));
    }
    tl_scope_close(ctx, scope);
    return copy;
}

json_t *tl_projection_of_dataset(tl_ctx *ctx, const json_t *attributes)
{
    const json_t *mapping = tl_json_at(attributes, TL_MAPPING_KEY);
    if (!mapping)
        mapping = tl_proj_string_parse(ctx, tl_json_string(attributes, "proj_string", "")).attributes;
    return tl_projection_for_netcdf(ctx, mapping);
}

bool tl_projection_is_angular(const tl_projection *projection)
{
    return projection->angular;
}

/* PROJ marks a failure by infinities. */
static tl_xy transformed(tl_projection *projection, PJ_DIRECTION direction, double x, double y)
{
    if (!isfinite(x + y))
        return (tl_xy){NAN, NAN};
    PJ_XY result = proj_trans(projection->transform, direction, proj_coord(x, y, 0, 0)).xy;
    return isfinite(result.x + result.y) ? (tl_xy){result.x, result.y} : (tl_xy){NAN, NAN};
}

tl_xy tl_projection_forward(tl_projection *projection, tl_lat_lon place)
{
    if (!projection->transform)
        return (tl_xy){.x = place.longitude, .y = place.latitude};

    double east = remainder(place.longitude - projection->meridian, 360);
    tl_xy point = transformed(projection, PJ_FWD, TL_RADIANS(east), TL_RADIANS(place.latitude));
    return (tl_xy){point.x + projection->false_origin.x, point.y + projection->false_origin.y};
}

tl_lat_lon tl_projection_inverse(tl_projection *projection, tl_xy point)
{
    if (!projection->transform)
        return (tl_lat_lon){.latitude = point.y, .longitude = point.x};

    tl_xy angles = transformed(projection, PJ_INV, point.x - projection->false_origin.x,
                               point.y - projection->false_origin.y);
    return (tl_lat_lon){.latitude = TL_DEGREES(angles.y),
                        .longitude = projection->meridian + TL_DEGREES(angles.x)};
}
