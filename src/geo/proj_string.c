#include "geo/proj_string.h"

#include "base/lists.h"
#include "base/text.h"
#include "geo/projection.h"

#include <math.h>
#include <proj.h>
#include <stdlib.h>
#include <strings.h>

/* Those from "units" on change no place, since no datum is shifted. */
static const char *const known_parameters =
    "proj lat_0 lon_0 lat_1 lat_2 lat_ts k k_0 x_0 y_0 a b r rf f e es ellps datum "
    "units towgs84 no_defs wktext type";

static const char *const proj_names[TL_PROJECTION_KINDS] = {[TL_GEOGRAPHIC] = "longlat latlong lonlat latlon",
                                                            [TL_ROTATED_POLE] = "ob_tran",
                                                            [TL_LAMBERT_CONFORMAL] = "lcc",
                                                            [TL_POLAR_STEREOGRAPHIC] = "stere",
                                                            [TL_MERCATOR] = "merc",
                                                            [TL_LAMBERT_AZIMUTHAL] = "laea"};
static const char *const rotation_parameters = "o_proj o_lat_p o_lon_p";

typedef struct {
    const json_t *given; /* the string's parameters, as texts under their names */
    json_t *attributes;
    bool complete; /* every attribute so far is a finite number */
} translation;

/* NaN unless the value is a number, which a point of the compass may follow. */
static double number(const translation *t, const char *name, double otherwise)
{
    const char *text = tl_json_string(t->given, name, NULL);
    if (!text)
        return otherwise;

    char *end;
    double value = strtod(text, &end);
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
    const char *name = tl_json_string(t->given, "ellps", tl_json_string(t->given, "datum", NULL));
    if (name)
        return ellipsoid_named(tl_equal(name, "nad83") ? "GRS80" : name);
    return tl_json_at(t->given, "a") ? (ellipsoid){.major = NAN} : ellipsoid_named("WGS84");
}

static void set_lengths(translation *t)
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
    set(t, "semi_major_axis", major * metres);
    set(t, "semi_minor_axis", minor * metres);
    set(t, "false_easting", number(t, "x_0", 0) * metres);
    set(t, "false_northing", number(t, "y_0", 0) * metres);
}

static double scale_factor(const translation *t)
{
    return number(t, "k_0", number(t, "k", 1));
}

/* Of a polar or Mercator map. */
static void set_true_scale(translation *t)
{
    double parallel = number(t, "lat_ts", 90);
    if (fabs(parallel) == 90)
        set(t, "scale_factor_at_projection_origin", scale_factor(t));
    else
        set(t, "standard_parallel", parallel);
}

static void set_cone(translation *t)
{
    double first = number(t, "lat_1", NAN), second = number(t, "lat_2", first);
    json_object_set_new(t->attributes, "standard_parallel", json_pack("[ff]", first, second));
    set(t, "longitude_of_central_meridian", number(t, "lon_0", 0));
    set(t, "latitude_of_projection_origin", number(t, "lat_0", tl_json_at(t->given, "lat_2") ? 0 : first));

    /* CF's cone has no scale factor. */
    t->complete &= isfinite(first + second) && scale_factor(t) == 1;
}

static void set_rotation(translation *t)
{
    set(t, "grid_north_pole_latitude", number(t, "o_lat_p", NAN));
    set(t, "grid_north_pole_longitude", remainder(number(t, "lon_0", 0) + 180, 360));
    set(t, "north_pole_grid_longitude", number(t, "o_lon_p", 0));
    t->complete &= tl_among(tl_json_string(t->given, "o_proj", ""), proj_names[TL_GEOGRAPHIC]);
}

static void set_angles(translation *t, tl_projection_kind kind)
{
    double latitude = number(t, "lat_0", 0), longitude = number(t, "lon_0", 0);
    switch (kind) {
    case TL_ROTATED_POLE:
        set_rotation(t);
        break;
    case TL_LAMBERT_CONFORMAL:
        set_cone(t);
        break;
    case TL_POLAR_STEREOGRAPHIC:
        t->complete &= fabs(latitude) == 90;
        set(t, "straight_vertical_longitude_from_pole", longitude);
        set(t, "latitude_of_projection_origin", latitude);
        set_true_scale(t);
        break;
    case TL_MERCATOR:
        set(t, "longitude_of_projection_origin", longitude);
        set_true_scale(t);
        break;
    case TL_LAMBERT_AZIMUTHAL:
        set(t, "longitude_of_projection_origin", longitude);
        set(t, "latitude_of_projection_origin", latitude);
        break;
    default:
        break;
    }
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
        if (tl_equal(name, "nadgrids") && tl_equal(value, "@null"))
            continue;
        bool known = tl_among(name, known_parameters) || tl_among(name, rotation_parameters);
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
    const char *name = tl_json_string(given, "proj", NULL);
    tl_projection_kind kind = 0;
    while (name && kind < TL_PROJECTION_KINDS && !tl_among(name, proj_names[kind]))
        kind++;

    if (kind == TL_PROJECTION_KINDS)
        return refused(ctx, "+proj=", name);
    if (unknown)
        return refused(ctx, "+", unknown);
    if (!name)
        return (tl_grid_mapping){0};

    translation t = {.given = given, .attributes = tl_json_own(ctx, json_object()), .complete = true};
    json_object_set_new(t.attributes, "grid_mapping_name", json_string(tl_projection_cf_names[kind]));
    if (kind != TL_GEOGRAPHIC && kind != TL_ROTATED_POLE)
        set_lengths(&t);
    set_angles(&t, kind);
    if (!t.complete)
        return (tl_grid_mapping){.refusal = "its PROJ string does not fully describe " TL_PROJECTION_CHOICES};
    return (tl_grid_mapping){.attributes = t.attributes};
}
