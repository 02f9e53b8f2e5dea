#include "geo/proj_string.h"

#include "base/lists.h"
#include "base/text.h"
#include "geo/cf_maps.h"
#include "geo/sphere.h"

#include <math.h>
#include <proj.h>
#include <stdlib.h>
#include <strings.h>

/* The parameters that are accepted. None of them names a file. */
static const char *const usual_numbers = "lat_0 lon_0 lat_1 lat_2 lat_ts k k_0";
static const char *const rare_numbers = "alpha gamma lonc lon_1 lon_2 lat_b zone azi tilt m n q";
static const char *const switches = "south no_uoff no_off no_rot czech guam approx";
static const char *const other_parameters =
    "proj x_0 y_0 h sweep a b r rf f e es ellps datum o_proj o_lat_p o_lon_p";
/* These change no place, since no datum is shifted, and a file's axes have units of their own. */
static const char *const idle_parameters = "units to_meter vunits towgs84 no_defs wktext type over";

static const char *const geographic_names = "longlat latlong lonlat latlon";

typedef struct {
    const json_t *given; /* the string's parameters, as texts under their names */
    json_t *attributes;
    bool complete; /* every attribute so far is a finite number */
} translation;

/* NaN unless the value is a number or an angle such as 46d57'8.66", which a point of the compass may follow.
 */
static double number(const translation *t, const char *name, double otherwise)
{
    const char *text = tl_json_string(t->given, name, NULL);
    if (!text)
        return otherwise;

    char *end;
    double value = strtod(text, &end);
    if (end > text && *end == 'd')
        value = TL_DEGREES(proj_dmstor(text, &end));
    if (end == text || (*end && !tl_among(end, "n e s w")))
        return NAN;
    return *end == 's' || *end == 'w' ? -value : value;
}

static void set(translation *t, const char *name, double value)
{
    t->complete &= isfinite(value) != 0;
    json_object_set_new(t->attributes, name, json_real(value));
}

typedef struct {
    double major, flattening;
} ellipsoid;

/* From PROJ's list, whose entries read "a=6378137.0" and either "rf=298.25" or "b=6356752.3". NaN if the name
 * is not there. */
static ellipsoid ellipsoid_named(const char *name)
{
    for (const PJ_ELLPS *entry = proj_list_ellps(); entry->id; entry++) {
        if (strcasecmp(entry->id, name) != 0)
            continue;
        double major = strtod(strchr(entry->major, '=') + 1, NULL);
        double second = strtod(strchr(entry->ell, '=') + 1, NULL);
        return (ellipsoid){major, tl_after(entry->ell, "rf=") ? 1 / second : 1 - second / major};
    }
    return (ellipsoid){NAN, NAN};
}

/* What the figure is before single numbers override it. A lone +a is the radius of a sphere. */
static ellipsoid stated_ellipsoid(const translation *t)
{
    static const char *const datums[][2] = {
        {"nad83", "GRS80"},          {"nad27", "clrk66"}, {"ggrs87", "GRS80"},  {"potsdam", "bessel"},
        {"hermannskogel", "bessel"}, {"osgb36", "airy"},  {"ire65", "mod_airy"}};
    const char *name = tl_json_string(t->given, "ellps", tl_json_string(t->given, "datum", NULL));
    for (size_t i = 0; name && i < TL_COUNT(datums); i++)
        if (tl_equal(name, datums[i][0]))
            name = datums[i][1];
    if (name)
        return ellipsoid_named(name);
    return tl_json_at(t->given, "a") ? (ellipsoid){.major = NAN} : ellipsoid_named("WGS84");
}

/* In metres. */
typedef struct {
    double major, minor, false_easting, false_northing, height;
} lengths;

static lengths lengths_of(const translation *t)
{
    ellipsoid stated = stated_ellipsoid(t);
    double squared_eccentricity = number(t, "es", pow(number(t, "e", NAN), 2));
    double flattening = number(t, "f", 1 / number(t, "rf", 1 / stated.flattening));
    if (!isnan(squared_eccentricity))
        flattening = 1 - sqrt(1 - squared_eccentricity);

    double major = number(t, "a", stated.major);
    double minor = number(t, "b", major * (1 - flattening));
    major = number(t, "r", major);
    minor = number(t, "r", minor);

    /* KNMI gives all lengths in kilometres. */
    double metres = major < 1e4 ? 1000 : 1;
    return (lengths){.major = major * metres,
                     .minor = minor * metres,
                     .false_easting = number(t, "x_0", 0) * metres,
                     .false_northing = number(t, "y_0", 0) * metres,
                     .height = number(t, "h", NAN) * metres};
}

static double scale_factor(const translation *t)
{
    return number(t, "k_0", number(t, "k", 1));
}

static const char *sweep_axis(translation *t)
{
    const char *axis = tl_json_string(t->given, "sweep", "y");
    t->complete &= tl_among(axis, "x y");
    return tl_equal(axis, "x") ? "x" : "y";
}

/* Lambert's cone, unlike Albers's, touches the Earth at its origin if it has one parallel. */
static void set_cone(translation *t, const tl_cf_map *map)
{
    bool touches = tl_equal(map->proj_name, "lcc") && !tl_json_at(t->given, "lat_2");
    double first = number(t, "lat_1", NAN), second = number(t, "lat_2", touches ? first : 0);
    json_object_set_new(t->attributes, "standard_parallel", json_pack("[ff]", first, second));
    set(t, "latitude_of_projection_origin", number(t, "lat_0", touches ? first : 0));
    t->complete &= isfinite(first + second) != 0;
}

static void set_map(translation *t, const tl_cf_map *map)
{
    lengths given = lengths_of(t);
    json_object_set_new(t->attributes, "grid_mapping_name", json_string(map->cf_name));
    set(t, "semi_major_axis", given.major);
    set(t, "semi_minor_axis", given.minor);
    set(t, "false_easting", given.false_easting);
    set(t, "false_northing", given.false_northing);
    set(t, map->meridian, number(t, "lon_0", 0));

    if (map->parameters & TL_MAP_CONE)
        set_cone(t, map);
    else if (map->parameters & TL_MAP_LATITUDE)
        set(t, "latitude_of_projection_origin", number(t, "lat_0", 0));

    double parallel = number(t, "lat_ts", 90);
    if ((map->parameters & TL_MAP_PARALLEL) && fabs(parallel) != 90)
        set(t, "standard_parallel", parallel);
    else if (map->parameters & TL_MAP_SCALE)
        set(t, tl_cf_maps_scale_name(map), scale_factor(t));

    if (map->parameters & TL_MAP_HEIGHT)
        set(t, "perspective_point_height", given.height);
    if (map->parameters & TL_MAP_SWEEP)
        json_object_set_new(t->attributes, "sweep_angle_axis", json_string(sweep_axis(t)));
}

static void set_rotation(translation *t)
{
    json_object_set_new(t->attributes, "grid_mapping_name", json_string(TL_CF_ROTATED));
    set(t, "grid_north_pole_latitude", number(t, "o_lat_p", NAN));
    set(t, "grid_north_pole_longitude", remainder(number(t, "lon_0", 0) + 180, 360));
    set(t, "north_pole_grid_longitude", number(t, "o_lon_p", 0));
    t->complete &= tl_among(tl_json_string(t->given, "o_proj", ""), geographic_names);
}

static const char *with(tl_ctx *ctx, translation *t, const char *definition, const char *name, double value)
{
    t->complete &= isfinite(value) != 0;
    return tl_format(ctx, "%s +%s=%.15g", definition, name, value);
}

/* For a map that CF cannot describe, the string is written anew, from its numbers. */
static void set_definition(tl_ctx *ctx, translation *t, const char *projection)
{
    const char *text = tl_format(ctx, "+proj=%s", projection), *name;
    json_t *value;
    json_object_foreach ((json_t *)t->given, name, value) {
        if (tl_among(name, usual_numbers) || tl_among(name, rare_numbers))
            text = with(ctx, t, text, name, number(t, name, NAN));
        else if (tl_among(name, switches))
            text = tl_format(ctx, "%s +%s", text, name);
        else if (tl_equal(name, "sweep"))
            text = tl_format(ctx, "%s +sweep=%s", text, sweep_axis(t));
    }

    lengths given = lengths_of(t);
    if (tl_json_at(t->given, "h"))
        text = with(ctx, t, text, "h", given.height);
    text = with(ctx, t, with(ctx, t, text, "x_0", given.false_easting), "y_0", given.false_northing);
    text = with(ctx, t, with(ctx, t, text, "a", given.major), "b", given.minor);
    json_object_set_new(t->attributes, TL_CF_PROJ_STRING, json_string(text));
}

/* The map of CF that says all that the string does, or NULL. Programs disagree on how CF's oblique Mercator
 * map is turned, so that one is never chosen. */
static const tl_cf_map *cf_map_of(const translation *t, const char *projection)
{
    const tl_cf_map *map = tl_cf_maps_for_proj(projection, fabs(number(t, "lat_0", 0)) == 90);
    if (!map || (map->parameters & TL_MAP_AZIMUTH) ||
        (!(map->parameters & TL_MAP_SCALE) && scale_factor(t) != 1))
        return NULL;

    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)t->given, name, value)
        if (tl_among(name, rare_numbers) || tl_among(name, switches))
            return NULL;
    return map;
}

/* Makes the parameters of a zone of UTM those of its transverse Mercator map. */
static void expand_zone(const translation *t, json_t *given)
{
    double zone = number(t, "zone", NAN);
    if (!tl_json_has(tl_json_at(given, "proj"), "utm") || !(zone >= 1 && zone <= 60))
        return;

    json_object_update_new(given,
                           json_pack("{ss so ss ss ss ss}", "proj", "tmerc", "lon_0",
                                     json_sprintf("%g", 6 * zone - 183), "lat_0", "0", "k_0", "0.9996", "x_0",
                                     "500000", "y_0", tl_json_at(given, "south") ? "10000000" : "0"));
    json_object_del(given, "zone");
    json_object_del(given, "south");
}

/* PROJ's list also has conversions and shifts, some of which read files. Only the description of a map has a
 * second line, which gives its class. */
static bool is_projection(const char *name)
{
    for (const PJ_OPERATIONS *entry = proj_list_operations(); entry->id; entry++)
        if (tl_equal(entry->id, name))
            return strstr(*entry->descr, "\n\t") && !tl_among(name, "geocent cart topocentric");
    return false;
}

/* Fills `given`. Returns the name of the first parameter that is not known, or NULL. */
static const char *split_parameters(tl_ctx *ctx, const char *text, json_t *given)
{
    tl_words words = tl_split(ctx, tl_lower(ctx, text), " \t\n");
    for (size_t w = 0; w < words.count; w++) {
        char *name = words.items[w] + (*words.items[w] == '+');
        char *value = name + strcspn(name, "=");
        if (*value)
            *value++ = '\0';

        /* Strings for web maps name the null grid, which is no file and shifts nothing. */
        bool is_idle = tl_among(name, idle_parameters) ||
                       (tl_equal(name, "nadgrids") && tl_equal(value, "@null")) ||
                       (tl_equal(name, "axis") && tl_equal(value, "enu")) ||
                       (tl_equal(name, "pm") && tl_among(value, "0 greenwich"));
        if (is_idle)
            continue;
        bool known = tl_among(name, usual_numbers) || tl_among(name, rare_numbers) ||
                     tl_among(name, switches) || tl_among(name, other_parameters);
        if (!known || json_object_set_new(given, name, json_string(value)) != 0)
            return name;
    }
    return NULL;
}

/* `word` comes from the file, so only its first letters and digits are shown. */
static tl_grid_mapping refused(tl_ctx *ctx, const char *prefix, const char *word)
{
    int length = (int)TL_MIN(strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_"), 40);
    return (tl_grid_mapping){
        .refusal =
            tl_format(ctx, "its PROJ string has %s%.*s, which tlkit does not accept", prefix, length, word)};
}

tl_grid_mapping tl_proj_string_parse(tl_ctx *ctx, const char *text)
{
    json_t *given = tl_json_own(ctx, json_object());
    const char *unknown = split_parameters(ctx, text, given);
    translation t = {.given = given, .attributes = tl_json_own(ctx, json_object()), .complete = true};
    expand_zone(&t, given);

    const char *name = tl_json_string(given, "proj", NULL);
    if (name && !tl_among(name, geographic_names) && !is_projection(name))
        return refused(ctx, "+proj=", name);
    if (unknown)
        return refused(ctx, "+", unknown);
    if (!name)
        return (tl_grid_mapping){0};

    const tl_cf_map *map = cf_map_of(&t, name);
    if (tl_among(name, geographic_names))
        t.attributes = tl_cf_maps_geographic(ctx);
    else if (tl_equal(name, "ob_tran"))
        set_rotation(&t);
    else if (map)
        set_map(&t, map);
    else
        set_definition(ctx, &t, name);

    if (!t.complete)
        return (tl_grid_mapping){.refusal = "its PROJ string does not fully describe a map"};
    return (tl_grid_mapping){.attributes = t.attributes};
}
