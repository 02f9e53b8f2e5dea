#include "geo/cf_maps.h"

#include "base/text.h"
#include "formats/store.h"

#include <math.h>
#include <strings.h>

#define ORIGIN "longitude_of_projection_origin"
#define CENTRAL "longitude_of_central_meridian"

/* Appendix F of the CF conventions. */
static const tl_cf_map maps[] = {
    {"albers_conical_equal_area", "aea", CENTRAL, TL_MAP_LATITUDE | TL_MAP_CONE},
    {"azimuthal_equidistant", "aeqd", ORIGIN, TL_MAP_LATITUDE},
    {"geostationary", "geos", ORIGIN, TL_MAP_HEIGHT | TL_MAP_SWEEP},
    {"lambert_azimuthal_equal_area", "laea", ORIGIN, TL_MAP_LATITUDE},
    {"lambert_conformal_conic", "lcc", CENTRAL, TL_MAP_LATITUDE | TL_MAP_CONE},
    {"lambert_cylindrical_equal_area", "cea", CENTRAL, TL_MAP_SCALE | TL_MAP_PARALLEL},
    {"mercator", "merc", ORIGIN, TL_MAP_SCALE | TL_MAP_PARALLEL},
    {"oblique_mercator", "omerc", ORIGIN, TL_MAP_LATITUDE | TL_MAP_SCALE | TL_MAP_AZIMUTH},
    {"orthographic", "ortho", ORIGIN, TL_MAP_LATITUDE},
    {"polar_stereographic", "stere", "straight_vertical_longitude_from_pole",
     TL_MAP_LATITUDE | TL_MAP_SCALE | TL_MAP_PARALLEL | TL_MAP_AT_POLE},
    {"sinusoidal", "sinu", ORIGIN, 0},
    {"stereographic", "stere", ORIGIN, TL_MAP_LATITUDE | TL_MAP_SCALE},
    {"transverse_mercator", "tmerc", CENTRAL, TL_MAP_LATITUDE | TL_MAP_SCALE},
    {"vertical_perspective", "nsper", ORIGIN, TL_MAP_LATITUDE | TL_MAP_HEIGHT}};

const tl_cf_map *tl_cf_maps_named(const char *cf_name)
{
    for (const tl_cf_map *map = maps; map < maps + TL_COUNT(maps); map++)
        if (tl_equal(map->cf_name, cf_name))
            return map;
    return NULL;
}

const tl_cf_map *tl_cf_maps_for_proj(const char *proj_name, bool at_pole)
{
    for (const tl_cf_map *map = maps; map < maps + TL_COUNT(maps); map++)
        if (tl_equal(map->proj_name, proj_name) && (at_pole || !(map->parameters & TL_MAP_AT_POLE)))
            return map;
    return NULL;
}

const char *tl_cf_maps_scale_name(const tl_cf_map *map)
{
    return tl_equal(map->proj_name, "tmerc") ? "scale_factor_at_central_meridian"
                                             : "scale_factor_at_projection_origin";
}

double tl_cf_maps_number(const json_t *mapping, const char *name, double otherwise)
{
    return tl_array_number(&(tl_array){.attributes = mapping}, name, 0, otherwise);
}

/* Files mix up the two usual names. */
double tl_cf_maps_meridian(const tl_cf_map *map, const json_t *mapping)
{
    double meridian = tl_cf_maps_number(
        mapping, map->meridian, tl_cf_maps_number(mapping, ORIGIN, tl_cf_maps_number(mapping, CENTRAL, NAN)));
    return meridian + tl_cf_maps_number(mapping, "longitude_of_prime_meridian", 0);
}

/* The numbers of a mapping. Those that it does not give are NaN. */
typedef struct {
    const char *proj_name;
    int parameters;
    double latitude, parallels[2], scale;
} shape;

static bool is_pole(double latitude)
{
    return fabs(fabs(latitude) - 90) < 1e-5;
}

static shape shape_of(const tl_cf_map *map, const json_t *mapping)
{
    shape s = {.proj_name = map->proj_name,
               .parameters = map->parameters,
               .latitude = tl_cf_maps_number(mapping, "latitude_of_projection_origin", NAN),
               .parallels = {tl_cf_maps_number(mapping, "standard_parallel", NAN)},
               .scale =
                   tl_cf_maps_number(mapping, tl_cf_maps_scale_name(map),
                                     tl_cf_maps_number(mapping, "scale_factor_at_projection_origin", NAN))};
    s.parallels[1] =
        tl_array_number(&(tl_array){.attributes = mapping}, "standard_parallel", 1, s.parallels[0]);

    /* A cone that touches the Earth at a pole is the polar map, and PROJ takes it only as that. */
    if (tl_equal(s.proj_name, "lcc") && is_pole(s.parallels[0]) && s.parallels[0] == s.parallels[1]) {
        s.proj_name = "stere";
        s.parameters = tl_cf_maps_for_proj("stere", true)->parameters;
    }

    if (s.parameters & TL_MAP_AT_POLE) {
        /* pyproj leaves out the pole of a map that has a standard parallel. */
        if (isnan(s.latitude) && !isnan(s.parallels[0]))
            s.latitude = copysign(90, s.parallels[0]);
        s.latitude = is_pole(s.latitude) ? copysign(90, s.latitude) : NAN;
    } else if ((s.parameters & TL_MAP_PARALLEL) && !isnan(s.scale)) {
        /* A cylinder that gives both goes by its scale, and a polar map by its parallel. */
        s.parallels[0] = NAN;
    }
    return s;
}

/* Returns NULL if the definition is, or if the value is no number, since PROJ would read "nan" as one. */
static const char *with(tl_ctx *ctx, const char *definition, const char *name, double value)
{
    return definition && isfinite(value) ? tl_format(ctx, "%s +%s=%.17g", definition, name, value) : NULL;
}

tl_figure tl_cf_maps_figure(const json_t *mapping)
{
    const double wgs84_major = 6378137, wgs84_inverse_flattening = 298.257223563;
    double stated =
        tl_cf_maps_number(mapping, "semi_major_axis", tl_cf_maps_number(mapping, "earth_radius", NAN));
    double inverse_flattening =
        tl_cf_maps_number(mapping, "inverse_flattening", isnan(stated) ? wgs84_inverse_flattening : 0);
    double flattening = inverse_flattening > 0 ? 1 / inverse_flattening : 0;

    double major = isnan(stated) ? wgs84_major : stated;
    return (tl_figure){.major = major,
                       .minor = tl_cf_maps_number(mapping, "semi_minor_axis", major * (1 - flattening))};
}

static const char *with_figure(tl_ctx *ctx, const char *definition, const json_t *mapping)
{
    tl_figure figure = tl_cf_maps_figure(mapping);
    if (!(figure.minor > 0 && figure.minor <= figure.major))
        return NULL;
    return with(ctx, with(ctx, definition, "a", figure.major), "b", figure.minor);
}

/* A mapping names the axis that sweeps, or the other one, which is fixed. */
static const char *with_sweep(tl_ctx *ctx, const char *definition, const json_t *mapping)
{
    const char *sweep = tl_json_string(mapping, "sweep_angle_axis", "");
    const char *fixed = tl_json_string(mapping, "fixed_angle_axis", "");
    bool along_x = strcasecmp(sweep, "x") == 0 || strcasecmp(fixed, "y") == 0;
    bool along_y = strcasecmp(sweep, "y") == 0 || strcasecmp(fixed, "x") == 0;
    if (!definition || along_x == along_y)
        return NULL;
    return tl_format(ctx, "%s +sweep=%s", definition, along_x ? "x" : "y");
}

const char *tl_cf_maps_definition(tl_ctx *ctx, const tl_cf_map *map, const json_t *mapping)
{
    shape s = shape_of(map, mapping);
    double azimuth = tl_cf_maps_number(mapping, "azimuth_of_central_line", NAN);

    /* PROJ has a name of its own for a central line that runs due east, as in Switzerland and Hungary. */
    bool is_swiss = (s.parameters & TL_MAP_AZIMUTH) && azimuth == 90;
    const char *text = tl_format(ctx, "+proj=%s", is_swiss ? "somerc" : s.proj_name);
    if ((s.parameters & TL_MAP_AZIMUTH) && !is_swiss)
        text = with(ctx, with(ctx, text, "lonc", 0), "alpha", azimuth);

    if (s.parameters & TL_MAP_LATITUDE)
        text = with(ctx, text, "lat_0", s.latitude);
    if (s.parameters & TL_MAP_CONE)
        text = with(ctx, with(ctx, text, "lat_1", s.parallels[0]), "lat_2", s.parallels[1]);
    if ((s.parameters & TL_MAP_PARALLEL) && !isnan(s.parallels[0]))
        text = with(ctx, text, "lat_ts", fabs(s.parallels[0]));
    else if (s.parameters & TL_MAP_SCALE)
        text = with(ctx, text, "k_0", isnan(s.scale) ? 1 : s.scale);
    if (s.parameters & TL_MAP_HEIGHT)
        text = with(ctx, text, "h", tl_cf_maps_number(mapping, "perspective_point_height", NAN));
    if (s.parameters & TL_MAP_SWEEP)
        text = with_sweep(ctx, text, mapping);
    return with_figure(ctx, text, mapping);
}

json_t *tl_cf_maps_geographic(tl_ctx *ctx)
{
    return tl_json_own(ctx, json_pack("{ss}", "grid_mapping_name", TL_CF_GEOGRAPHIC));
}

json_t *tl_cf_maps_rotated(tl_ctx *ctx, double south_pole_latitude, double south_pole_longitude)
{
    return tl_json_own(ctx,
                       json_pack("{ss sf sf}", "grid_mapping_name", TL_CF_ROTATED, "grid_north_pole_latitude",
                                 -south_pole_latitude, "grid_north_pole_longitude",
                                 remainder(south_pole_longitude + 180, 360)));
}
