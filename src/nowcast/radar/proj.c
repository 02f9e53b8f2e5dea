/* PROJ strings, as CF's grid mappings. Declared in map.h. */
#include "nowcast/radar/map.h"

#include "base/lists.h"
#include "base/text.h"
#include "formats/short_names.h"

#include <math.h>
#include <stdlib.h>

/* NaN unless it is a number, which a point of the compass may follow. */
static double number(const json_t *given, const char *name, double otherwise)
{
    const char *text = tl_json_string(given, name, NULL);
    if (!text)
        return otherwise;
    char *end;
    double value = strtod(text, &end);
    return end == text || (*end && !tl_among(end, "n e s w")) ? NAN
           : *end == 's' || *end == 'w'                       ? -value
                                                              : value;
}

/* A number that is not finite leaves the whole mapping without its name. */
static void set(json_t *mapping, const char *name, double value)
{
    if (json_object_set_new(mapping, name, json_real(value)) != 0)
        json_object_del(mapping, "grid_mapping_name");
}

static void set_figure(json_t *mapping, const json_t *given)
{
    static const struct {
        const char *names;
        double major, inverse_flattening;
    } figures[] = {{"wgs84", 6378137, 298.257223563},    {"grs80 nad83", 6378137, 298.257222101},
                   {"bessel", 6377397.155, 299.1528128}, {"intl", 6378388, 297},
                   {"airy", 6377563.396, 299.3249646},   {"sphere", 6370997, INFINITY}};
    const char *name = tl_json_string(given, "ellps", tl_json_string(given, "datum", NULL));
    double major = NAN, inverse = name ? NAN : INFINITY;
    for (size_t f = 0; f < TL_COUNT(figures); f++) {
        if (name ? tl_among(name, figures[f].names) : f == 0 && !tl_json_at(given, "a")) {
            major = figures[f].major;
            inverse = figures[f].inverse_flattening;
        }
    }
    major = number(given, "a", major);
    double squared = number(given, "es", pow(number(given, "e", NAN), 2)),
           flattening =
               isnan(squared) ? number(given, "f", 1 / number(given, "rf", inverse)) : 1 - sqrt(1 - squared),
           minor = number(given, "r", number(given, "b", major * (1 - flattening)));
    major = number(given, "r", major);
    /* KNMI gives all lengths in kilometres. */
    double metres = major < 1e4 ? 1000 : 1;
    set(mapping, "semi_major_axis", major * metres);
    set(mapping, "semi_minor_axis", minor * metres);
    set(mapping, "false_easting", number(given, "x_0", 0) * metres);
    set(mapping, "false_northing", number(given, "y_0", 0) * metres);
}

static void set_angles(json_t *mapping, const json_t *given, const char *kind)
{
    double latitude = number(given, "lat_0", 0), longitude = number(given, "lon_0", 0),
           factor = number(given, "k_0", number(given, "k", 1)), true_at = number(given, "lat_ts", 90);
    if (tl_equal(kind, "lcc")) {
        double first = number(given, "lat_1", NAN), second = number(given, "lat_2", first);
        set(mapping, "standard_parallel", factor == 1 ? first + second : NAN);
        json_object_set_new(mapping, "standard_parallel", json_pack("[ff]", first, second));
        set(mapping, "longitude_of_central_meridian", longitude);
        latitude = tl_json_at(given, "lat_2") ? latitude : number(given, "lat_0", first);
    } else if (tl_equal(kind, "stere")) {
        set(mapping, "straight_vertical_longitude_from_pole", fabs(latitude) == 90 ? longitude : NAN);
    } else {
        set(mapping, "longitude_of_projection_origin", longitude);
    }
    if (!tl_equal(kind, "merc"))
        set(mapping, "latitude_of_projection_origin", latitude);
    if (tl_among(kind, "stere merc"))
        set(mapping, fabs(true_at) == 90 ? "scale_factor_at_projection_origin" : "standard_parallel",
            fabs(true_at) == 90 ? factor : true_at);
}

json_t *tl_proj_mapping(tl_ctx *ctx, const char *text)
{
    static const char *const kinds[][2] = {{"stere", "polar_stereographic"},
                                           {"laea", "lambert_azimuthal_equal_area"},
                                           {"lcc", "lambert_conformal_conic"},
                                           {"merc", "mercator"},
                                           {"longlat latlong lonlat latlon", "latitude_longitude"}};
    static const char *const known =
        "proj lat_0 lon_0 lat_1 lat_2 lat_ts k k_0 x_0 y_0 a b r rf f e es ellps "
        "datum units towgs84 nadgrids no_defs wktext type";
    json_t *given = tl_json_own(ctx, json_object()), *mapping = tl_json_own(ctx, json_object());
    tl_words words = tl_split(ctx, tl_lower(ctx, text), " \t\n");
    for (size_t w = 0; w < words.count; w++) {
        char *name = words.items[w] + (*words.items[w] == '+'), *value = name + strcspn(name, "=");
        if (*value)
            *value++ = '\0';
        if (!tl_among(name, known) || json_object_set_new(given, name, json_string(value)) != 0)
            return NULL;
    }
    const char *kind = tl_json_string(given, "proj", "");
    for (size_t k = 0; k < TL_COUNT(kinds); k++)
        if (tl_among(kind, kinds[k][0]))
            json_object_set_new(mapping, "grid_mapping_name", json_string(kinds[k][1]));
    if (tl_among(kind, "stere laea lcc merc")) {
        set_figure(mapping, given);
        set_angles(mapping, given, kind);
    }
    return tl_json_at(mapping, "grid_mapping_name") ? mapping : NULL;
}
