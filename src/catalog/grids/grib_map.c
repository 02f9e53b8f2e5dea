#include "catalog/grids/grib_map.h"

#include "catalog/grib_keys.h"

/* Template 3.12 gives its lengths in these. */
static const double centimetre = 0.01;

/* Leaves out a number that the header lacks. */
static void set(json_t *mapping, const char *name, double value)
{
    if (isfinite(value))
        json_object_set_new(mapping, name, json_real(value));
}

static double angle(const codes_handle *h, const char *key)
{
    return key_double(h, key, NAN);
}

static double longitude(const codes_handle *h, const char *key)
{
    return remainder(angle(h, key), 360);
}

bool tl_grib_map_is_southern(const codes_handle *h)
{
    return key_long(h, "southPoleOnProjectionPlane", 0) || key_double(h, "LaDInDegrees", 0) < 0;
}

/* NULL if the header does not give the Earth's figure. */
static json_t *new_map(tl_ctx *ctx, const codes_handle *h, const char *name)
{
    if (!key_long(h, "earthIsOblate", 0))
        return tl_json_own(ctx, json_pack("{ss sf}", "grid_mapping_name", name, "earth_radius",
                                          key_double(h, "radius", NAN)));
    return tl_json_own(ctx, json_pack("{ss sf sf}", "grid_mapping_name", name, "semi_major_axis",
                                      key_double(h, "earthMajorAxisInMetres", NAN), "semi_minor_axis",
                                      key_double(h, "earthMinorAxisInMetres", NAN)));
}

static json_t *cone(tl_ctx *ctx, const codes_handle *h, const char *name)
{
    json_t *mapping = new_map(ctx, h, name);
    double first = angle(h, "Latin1InDegrees"), second = angle(h, "Latin2InDegrees");
    json_object_set_new(mapping, "standard_parallel",
                        first == second ? json_real(first) : json_pack("[ff]", first, second));
    set(mapping, "latitude_of_projection_origin", first);
    set(mapping, "longitude_of_central_meridian", longitude(h, "LoVInDegrees"));
    return mapping;
}

static json_t *polar(tl_ctx *ctx, const codes_handle *h)
{
    json_t *mapping = new_map(ctx, h, "polar_stereographic");
    double pole = tl_grib_map_is_southern(h) ? -90 : 90;
    set(mapping, "standard_parallel", copysign(angle(h, "LaDInDegrees"), pole));
    set(mapping, "latitude_of_projection_origin", pole);
    set(mapping, "straight_vertical_longitude_from_pole", longitude(h, "orientationOfTheGridInDegrees"));
    return mapping;
}

/* GRIB gives it no meridian. It gets one near its middle, so that both its ends lie within half a turn of
 * that. */
static json_t *mercator(tl_ctx *ctx, const codes_handle *h)
{
    double metres_per_degree = TL_RADIANS(1000 * TL_EARTH_KM) * cos(TL_RADIANS(angle(h, "LaDInDegrees")));
    double width = (double)(key_long(h, "Ni", 1) - 1) * key_double(h, "DiInMetres", NAN) / metres_per_degree;
    double middle = angle(h, "longitudeOfFirstGridPointInDegrees") +
                    (key_long(h, "iScansNegatively", 0) ? -width : width) / 2;

    json_t *mapping = new_map(ctx, h, "mercator");
    set(mapping, "standard_parallel", angle(h, "LaDInDegrees"));
    set(mapping, "longitude_of_projection_origin", remainder(round(middle * 100) / 100, 360));
    return key_double(h, "orientationOfTheGridInDegrees", 0) == 0 ? mapping : NULL;
}

static json_t *transverse_mercator(tl_ctx *ctx, const codes_handle *h)
{
    json_t *mapping = new_map(ctx, h, "transverse_mercator");
    set(mapping, "latitude_of_projection_origin", angle(h, "latitudeOfReferencePointInDegrees"));
    set(mapping, "longitude_of_central_meridian", longitude(h, "longitudeOfReferencePointInDegrees"));
    set(mapping, "scale_factor_at_central_meridian", key_double(h, "scaleFactorAtReferencePoint", NAN));
    set(mapping, "false_easting", key_double(h, "XR", NAN) * centimetre);
    set(mapping, "false_northing", key_double(h, "YR", NAN) * centimetre);
    return mapping;
}

static json_t *azimuthal(tl_ctx *ctx, const codes_handle *h)
{
    json_t *mapping = new_map(ctx, h, "lambert_azimuthal_equal_area");
    set(mapping, "latitude_of_projection_origin", angle(h, "standardParallelInDegrees"));
    set(mapping, "longitude_of_projection_origin", longitude(h, "centralLongitudeInDegrees"));
    return mapping;
}

static json_t *mapping_of(tl_ctx *ctx, const codes_handle *h, const char *type)
{
    if (tl_equal(type, "regular_ll"))
        return tl_cf_maps_geographic(ctx);
    if (tl_equal(type, "rotated_ll"))
        return tl_cf_maps_rotated(ctx, angle(h, "latitudeOfSouthernPoleInDegrees"),
                                  angle(h, "longitudeOfSouthernPoleInDegrees"));
    if (tl_among(type, "lambert lambert_lam"))
        return cone(ctx, h, "lambert_conformal_conic");
    if (tl_equal(type, "albers"))
        return cone(ctx, h, "albers_conical_equal_area");
    if (tl_among(type, "polar_stereographic polar_stereographic_lam"))
        return polar(ctx, h);
    if (tl_among(type, "mercator mercator_lam"))
        return mercator(ctx, h);
    if (tl_equal(type, "transverse_mercator"))
        return transverse_mercator(ctx, h);
    return tl_equal(type, "lambert_azimuthal_equal_area") ? azimuthal(ctx, h) : NULL;
}

static tl_lat_lon first_place(const codes_handle *h)
{
    return (tl_lat_lon){.latitude = angle(h, "latitudeOfFirstGridPointInDegrees"),
                        .longitude = angle(h, "longitudeOfFirstGridPointInDegrees")};
}

static tl_lat_lon last_place(const codes_handle *h)
{
    return (tl_lat_lon){.latitude = angle(h, "latitudeOfLastGridPointInDegrees"),
                        .longitude = angle(h, "longitudeOfLastGridPointInDegrees")};
}

/* The steps follow from the corners, since GRIB 1 rounds those that it states. */
static void lay_angles(const codes_handle *h, tl_lattice *lattice)
{
    tl_lat_lon first = first_place(h), last = last_place(h);
    double sign = lattice->x_falls ? -1 : 1, width = sign * (last.longitude - first.longitude);
    if (width <= 0)
        width += 360;

    lattice->first = (tl_xy){first.longitude, first.latitude};
    lattice->step = (tl_xy){sign * width / (double)(lattice->columns - 1),
                            (last.latitude - first.latitude) / (double)(lattice->rows - 1)};
}

static void lay_lengths(const codes_handle *h, const char *type, tl_projection *projection,
                        tl_lattice *lattice)
{
    lattice->first = tl_projection_forward(projection, first_place(h));
    if (tl_equal(type, "transverse_mercator"))
        lattice->first =
            (tl_xy){key_double(h, "X1", NAN) * centimetre, key_double(h, "Y1", NAN) * centimetre};

    double dx = key_double(h, "DxInMetres", key_double(h, "DiInMetres", NAN));
    double dy = key_double(h, "DyInMetres", key_double(h, "DjInMetres", NAN));
    lattice->step = (tl_xy){lattice->x_falls ? -dx : dx, key_long(h, "jScansPositively", 1) ? dy : -dy};
}

tl_projection *tl_grib_map_read(tl_ctx *ctx, const codes_handle *h, const char *type, tl_lattice *lattice)
{
    const json_t *mapping = lattice->rows > 0 ? mapping_of(ctx, h, type) : NULL;
    tl_projection *projection = tl_projection_from_cf(ctx, mapping);
    if (!projection)
        return NULL;

    lattice->mapping = mapping;
    if (tl_projection_is_angular(projection))
        lay_angles(h, lattice);
    else
        lay_lengths(h, type, projection, lattice);
    return projection;
}

tl_xy tl_grib_map_last_point(const codes_handle *h, const char *type, tl_projection *projection)
{
    if (tl_equal(type, "transverse_mercator"))
        return (tl_xy){key_double(h, "X2", NAN) * centimetre, key_double(h, "Y2", NAN) * centimetre};
    return tl_projection_forward(projection, last_place(h));
}
