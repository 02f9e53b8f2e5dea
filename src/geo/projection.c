/* PROJ gets only definitions that this file writes from numbers. So no text from a user's file reaches it,
 * and it needs neither its database nor its grids. */
#include "geo/projection.h"

#include "base/text.h"
#include "formats/store.h"
#include "geo/sphere.h"

#include <proj.h>
#include <pthread.h>

struct tl_projection {
    tl_projection_kind kind;
    double meridian; /* PROJ's longitudes count from here */
    tl_xy false_origin;
    PJ_CONTEXT *context;
    PJ *transform; /* NULL for plain latitudes and longitudes */
};

const char *const tl_projection_cf_names[TL_PROJECTION_KINDS] = {
    [TL_GEOGRAPHIC] = "latitude_longitude",
    [TL_ROTATED_POLE] = "rotated_latitude_longitude",
    [TL_LAMBERT_CONFORMAL] = "lambert_conformal_conic",
    [TL_POLAR_STEREOGRAPHIC] = "polar_stereographic",
    [TL_MERCATOR] = "mercator",
    [TL_LAMBERT_AZIMUTHAL] = "lambert_azimuthal_equal_area"};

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

static PJ_CONTEXT *new_context(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_quiet_context);
    return proj_context_clone(quiet_context);
}

static void release(void *object)
{
    tl_projection *projection = object;
    proj_destroy(projection->transform);
    proj_context_destroy(projection->context);
}

static bool is_pole(double latitude)
{
    return fabs(fabs(latitude) - 90) < 1e-5;
}

/* The rest of a definition, after its name: where a polar or Mercator map is true. */
static const char *true_scale(tl_ctx *ctx, const tl_projection_parameters *p)
{
    if (isnan(p->parallels[0]))
        return tl_format(ctx, "+k_0=%.17g", p->scale);
    return tl_format(ctx, "+lat_ts=%.17g", fabs(p->parallels[0]));
}

/* The projection in PROJ's terms, about the prime meridian and without the Earth's figure; or NULL. */
static const char *shape_of(tl_ctx *ctx, const tl_projection_parameters *p)
{
    double latitude = p->origin.latitude;
    switch (p->kind) {
    case TL_LAMBERT_CONFORMAL:
        return tl_format(ctx, "+proj=lcc +lat_0=%.17g +lat_1=%.17g +lat_2=%.17g", latitude, p->parallels[0],
                         p->parallels[1]);
    case TL_POLAR_STEREOGRAPHIC:
        if (!is_pole(latitude))
            return NULL;
        return tl_format(ctx, "+proj=stere +lat_0=%g %s", copysign(90, latitude), true_scale(ctx, p));
    case TL_MERCATOR:
        return tl_format(ctx, "+proj=merc %s", true_scale(ctx, p));
    case TL_LAMBERT_AZIMUTHAL:
        return tl_format(ctx, "+proj=laea +lat_0=%.17g", latitude);
    default:
        return NULL;
    }
}

/* NULL if there is none. */
static const char *definition_of(tl_ctx *ctx, const tl_projection_parameters *p)
{
    /* On a sphere of this radius, the metres of a plate carrée are degrees. */
    if (p->kind == TL_ROTATED_POLE)
        return tl_format(ctx, "+proj=ob_tran +o_proj=eqc +o_lat_p=%.17g +o_lon_p=0 +R=%.17g",
                         p->origin.latitude, TL_DEGREES(1));

    const char *shape = shape_of(ctx, p);
    bool has_figure = p->minor > 0 && p->minor <= p->major && isfinite(p->major);
    if (!shape || !has_figure)
        return NULL;
    return tl_format(ctx, "%s +a=%.17g +b=%.17g +over", shape, p->major, p->minor);
}

/* PROJ would read "nan" as a number. */
static bool is_complete(const tl_projection_parameters *p)
{
    double sum = p->origin.latitude + p->origin.longitude + p->false_origin.x + p->false_origin.y;
    if (p->kind == TL_LAMBERT_CONFORMAL)
        sum += p->parallels[0] + p->parallels[1];
    if (p->kind == TL_POLAR_STEREOGRAPHIC || p->kind == TL_MERCATOR)
        sum += isnan(p->parallels[0]) ? p->scale : p->parallels[0];
    return isfinite(sum);
}

tl_projection *tl_projection_new(tl_ctx *ctx, tl_projection_parameters parameters)
{
    tl_projection_parameters *p = &parameters;
    tl_projection *projection = TL_NEW(ctx, tl_projection, 1);
    if (p->kind == TL_GEOGRAPHIC)
        return projection;
    if (!is_complete(p))
        return NULL;

    /* A cone that touches the Earth at a pole is the polar map, and PROJ takes it only as that. */
    if (p->kind == TL_LAMBERT_CONFORMAL && is_pole(p->parallels[0]) && p->parallels[0] == p->parallels[1])
        p->kind = TL_POLAR_STEREOGRAPHIC;
    const char *definition = definition_of(ctx, p);
    if (!definition)
        return NULL;

    /* The middle of a rotated grid lies opposite its pole. */
    bool rotated = p->kind == TL_ROTATED_POLE;
    projection->meridian = rotated ? remainder(p->origin.longitude + 180, 360) : p->origin.longitude;
    projection->kind = p->kind;
    projection->false_origin = p->false_origin;
    projection->context = new_context();
    projection->transform = proj_create(projection->context, definition);
    tl_own(ctx, projection, release);
    return projection->transform ? projection : NULL;
}

static double number(const tl_array *mapping, const char *name, double otherwise)
{
    return tl_array_number(mapping, name, 0, otherwise);
}

static void read_figure(const tl_array *mapping, tl_projection_parameters *p)
{
    const double wgs84_major = 6378137, wgs84_inverse_flattening = 298.257223563;
    double stated = number(mapping, "semi_major_axis", number(mapping, "earth_radius", NAN));
    double inverse_flattening =
        number(mapping, "inverse_flattening", isnan(stated) ? wgs84_inverse_flattening : 0);
    double flattening = inverse_flattening > 0 ? 1 / inverse_flattening : 0;

    p->major = isnan(stated) ? wgs84_major : stated;
    p->minor = number(mapping, "semi_minor_axis", p->major * (1 - flattening));
}

/* CF has other names for the origin in each kind of mapping. */
static void read_origin(const tl_array *mapping, tl_projection_parameters *p)
{
    p->origin.latitude = number(mapping, "latitude_of_projection_origin", NAN);
    p->origin.longitude = number(mapping, "longitude_of_projection_origin", NAN);
    p->false_origin = (tl_xy){number(mapping, "false_easting", 0), number(mapping, "false_northing", 0)};

    if (p->kind == TL_LAMBERT_CONFORMAL) {
        p->origin.longitude = number(mapping, "longitude_of_central_meridian", NAN);
    } else if (p->kind == TL_POLAR_STEREOGRAPHIC) {
        p->origin.longitude = number(mapping, "straight_vertical_longitude_from_pole", p->origin.longitude);
    } else if (p->kind == TL_MERCATOR) {
        p->origin.latitude = 0;
    } else if (p->kind == TL_ROTATED_POLE) {
        p->origin.latitude = number(mapping, "grid_north_pole_latitude", NAN);
        p->origin.longitude = number(mapping, "grid_north_pole_longitude", NAN);
        p->false_origin = (tl_xy){.x = number(mapping, "north_pole_grid_longitude", 0)};
    }
}

tl_projection *tl_projection_from_cf(tl_ctx *ctx, const json_t *mapping)
{
    const tl_array *attributes = &(tl_array){.attributes = mapping};
    const char *name = tl_array_text(attributes, "grid_mapping_name");
    tl_projection_parameters p = {0};
    while (p.kind < TL_PROJECTION_KINDS && !tl_equal(name, tl_projection_cf_names[p.kind]))
        p.kind++;
    if (p.kind == TL_PROJECTION_KINDS)
        return NULL;

    read_figure(attributes, &p);
    read_origin(attributes, &p);
    p.parallels[0] = number(attributes, "standard_parallel", NAN);
    p.parallels[1] = tl_array_number(attributes, "standard_parallel", 1, p.parallels[0]);
    p.scale = number(attributes, "scale_factor_at_projection_origin", 1);

    /* A Mercator map that gives both goes by its scale, and a polar one by its parallel. */
    if (p.kind == TL_MERCATOR && tl_json_at(mapping, "scale_factor_at_projection_origin"))
        p.parallels[0] = NAN;
    return tl_projection_new(ctx, p);
}

bool tl_projection_is_angular(const tl_projection *projection)
{
    return projection->kind == TL_GEOGRAPHIC || projection->kind == TL_ROTATED_POLE;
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
    if (projection->kind == TL_GEOGRAPHIC)
        return (tl_xy){.x = place.longitude, .y = place.latitude};

    double east = remainder(place.longitude - projection->meridian, 360);
    tl_xy point = transformed(projection, PJ_FWD, TL_RADIANS(east), TL_RADIANS(place.latitude));
    return (tl_xy){point.x + projection->false_origin.x, point.y + projection->false_origin.y};
}

tl_lat_lon tl_projection_inverse(tl_projection *projection, tl_xy point)
{
    if (projection->kind == TL_GEOGRAPHIC)
        return (tl_lat_lon){.latitude = point.y, .longitude = point.x};

    tl_xy angles = transformed(projection, PJ_INV, point.x - projection->false_origin.x,
                               point.y - projection->false_origin.y);
    return (tl_lat_lon){.latitude = TL_DEGREES(angles.y),
                        .longitude = projection->meridian + TL_DEGREES(angles.x)};
}
