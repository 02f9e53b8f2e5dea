/* The places of a GRIB field's points. Declared in grib.h. */
#include "catalog/grib.h"
#include "geo/sphere.h"

#include <math.h>

/* A header may say so by its flag, or by the latitude at which the map is true. */
static bool is_about_south_pole(const codes_handle *h)
{
    return whole(h, "southPoleOnProjectionPlane", 0) || real(h, "LaDInDegrees", 0) < 0;
}

/* ecCodes takes the first point of these maps for the south-western corner, whichever way the scan goes. It
 * also draws a southern polar map about the north pole, unless its true latitude is negative, which in GRIB 1
 * it cannot be. */
static void place_on_cone(const codes_handle *h, bool polar, size_t ni, tl_lattice *lattice)
{
    bool oblate = whole(h, "earthIsOblate", 0);
    double major = real(h, oblate ? "earthMajorAxisInMetres" : "radius", NAN),
           minor = oblate ? real(h, "earthMinorAxisInMetres", NAN) : major,
           pole = is_about_south_pole(h) ? -90 : 90, x, y;
    double parallels[] = {polar ? pole : real(h, "Latin1InDegrees", NAN),
                          polar ? pole : real(h, "Latin2InDegrees", NAN)};
    tl_cone cone = tl_cone_new(major, minor, parallels,
                               real(h, polar ? "orientationOfTheGridInDegrees" : "LoVInDegrees", NAN),
                               polar ? real(h, "LaDInDegrees", NAN) : NAN);
    tl_cone_project(&cone, real(h, "latitudeOfFirstGridPointInDegrees", NAN),
                    real(h, "longitudeOfFirstGridPointInDegrees", NAN), &x, &y);
    double dx = real(h, "DxInMetres", NAN) * (lattice->x_falls ? -1 : 1),
           dy = real(h, "DyInMetres", NAN) * (whole(h, "jScansPositively", 1) ? 1 : -1);
    for (size_t i = 0; i < lattice->count; i++) {
        size_t row = i / ni;
        tl_cone_place(&cone, x + dx * (double)(i % ni), y + dy * (double)row, &lattice->latitudes[i],
                      &lattice->longitudes[i]);
    }
}

/* As if i were the faster axis, and all rows ran the same way. */
static bool place_points(tl_ctx *ctx, const codes_handle *h, const char *type, size_t ni, tl_lattice *lattice)
{
    bool usual_scan = !lattice->x_falls && whole(h, "jScansPositively", 1);
    bool southern = tl_equal(type, "polar_stereographic") && is_about_south_pole(h);
    if ((!usual_scan || southern) && ni > 0 && tl_among(type, "lambert polar_stereographic")) {
        place_on_cone(h, *type == 'p', ni, lattice);
        return true;
    }
    if (!usual_scan && !strstr(type, "_ll") && !strstr(type, "_gg") && ni > 0)
        return false;
    codes_handle *plain = tl_own(ctx, codes_handle_clone(h), delete_handle);
    static const char *const flags[] = {"jPointsAreConsecutive", "alternativeRowScanning"};
    for (size_t i = 0; plain && i < TL_COUNT(flags); i++)
        if (whole(plain, flags[i], 0))
            check(ctx, codes_set_long(plain, flags[i], 0));
    size_t n_latitudes = lattice->count, n_longitudes = lattice->count;
    return plain && codes_get_double_array(plain, "latitudes", lattice->latitudes, &n_latitudes) == 0 &&
           codes_get_double_array(plain, "longitudes", lattice->longitudes, &n_longitudes) == 0 &&
           n_latitudes == lattice->count && n_longitudes == lattice->count;
}

static double *transposed(tl_ctx *ctx, const double *values, size_t rows, size_t columns)
{
    double *result = TL_NEW(ctx, double, rows * columns);
    for (size_t i = 0; i < rows * columns; i++)
        result[i % columns * rows + i / columns] = values[i];
    return result;
}

/* What ecCodes would pass over as it places the points, or NULL. */
static const char *ignored_feature(const codes_handle *h, const char *type)
{
    if (strstr(type, "stretched"))
        return "its stretching";
    if (tl_equal(type, "rotated_gg"))
        return "its rotated pole";
    if (strstr(type, "rotated") && real(h, "angleOfRotationInDegrees", 0) != 0)
        return "its angle of rotation";
    return NULL;
}

/* Whether `count` points, `step` apart, miss an extent in degrees. GRIB 1 cuts steps to a thousandth. */
static bool misses_extent(double extent, long count, double step)
{
    return count > 1 && step > 0 &&
           fabs(extent - (double)(count - 1) * step) > step / 2 + 1e-3 * (double)count;
}

/* Of a grid of latitudes and longitudes, whose header gives both its corners and its steps. */
static const char *contradicted_corner(const codes_handle *h)
{
    double height = fabs(real(h, "latitudeOfLastGridPointInDegrees", NAN) -
                         real(h, "latitudeOfFirstGridPointInDegrees", NAN));
    if (whole(h, "jDirectionIncrementGiven", 0) &&
        misses_extent(height, whole(h, "Nj", 0), real(h, "jDirectionIncrementInDegrees", 0)))
        return "its rows and their step do not lead from its first latitude to its last";

    double width = real(h, "longitudeOfLastGridPointInDegrees", NAN) -
                   real(h, "longitudeOfFirstGridPointInDegrees", NAN);
    double step = real(h, "iDirectionIncrementInDegrees", 0);
    long columns = whole(h, "Ni", 0);
    width *= whole(h, "iScansNegatively", 0) ? -1 : 1;
    width += 360 * round(((double)(columns - 1) * step - width) / 360);
    if (whole(h, "iDirectionIncrementGiven", 0) && misses_extent(width, columns, step))
        return "its columns and their step do not lead from its first longitude to its last";
    return NULL;
}

/* How the header disagrees with itself, or NULL. */
static const char *contradiction(tl_ctx *ctx, const codes_handle *h, const char *type)
{
    long ni = whole(h, "Ni", 0), nj = whole(h, "Nj", 0), count = whole(h, "numberOfDataPoints", 0);
    if (ni > 0 && nj > 0 && count > 0 && (double)ni * (double)nj != (double)count)
        return tl_format(ctx, "it has %ld by %ld points, but %ld in all", ni, nj, count);

    double latitude = real(h, "latitudeOfFirstGridPointInDegrees", 0);
    if (fabs(latitude) > 90.001)
        return tl_format(ctx, "its first point lies at latitude %g", latitude);

    return tl_among(type, "regular_ll rotated_ll") ? contradicted_corner(h) : NULL;
}

/* No map that is in use has its middle so far from true that lengths there are off by this factor. It shows a
 * first point or a pole in the wrong hemisphere. */
static const double most_distortion = 3;

/* How the places of a map, row by row, disagree with the spacing that its header gives; or NULL. */
static const char *contradicted_spacing(tl_ctx *ctx, const codes_handle *h, const tl_lattice *lattice)
{
    double stated_km = real(h, "DxInMetres", NAN) / 1000;
    if (lattice->rows == 0 || isnan(stated_km))
        return NULL;

    size_t middle = lattice->rows / 2 * lattice->columns + lattice->columns / 2;
    tl_vec places[2];
    for (size_t i = 0; i < 2; i++)
        places[i] =
            tl_unit(TL_RADIANS(lattice->latitudes[middle - i]), TL_RADIANS(lattice->longitudes[middle - i]));
    double km = TL_EARTH_KM * tl_arc(places[0], places[1]);
    if (km * most_distortion > stated_km && km < stated_km * most_distortion)
        return NULL;
    return tl_format(ctx, "its projection and first point give a spacing of %.3g km, where it states %.3g",
                     km, stated_km);
}

static tl_lattice inconsistent(tl_ctx *ctx, size_t count, const char *type, const char *how)
{
    return (tl_lattice){count,
                        .problem = tl_format(ctx,
                                             "the header of its grid, of type '%s', is inconsistent: %s; "
                                             "mend the header, or have the file written again",
                                             type, how)};
}

/* `feature` is what ecCodes would ignore of the grid, or NULL. */
static tl_lattice unplaced(tl_ctx *ctx, size_t count, const char *type, const char *feature)
{
    const char *why = feature ? tl_format(ctx, ", since it does not follow %s", feature) : "";
    return (tl_lattice){
        count, .problem = tl_format(
                   ctx,
                   "ecCodes cannot place the points of its grid, of type '%s'%s; interpolate it to a "
                   "regular, Gaussian or Lambert grid, or to rotated latitudes and longitudes",
                   type, why)};
}

static tl_lattice read_lattice(tl_ctx *ctx, const codes_handle *h)
{
    size_t count = 0, ni = (size_t)whole(h, "Ni", 0), nj = (size_t)whole(h, "Nj", 0);
    check(ctx, codes_get_size(h, "values", &count));
    if (!tl_require(ctx, count > 0 && count <= TL_MAX_LENGTH, "a field has %zu points, outside 1 to %d",
                    count, TL_MAX_LENGTH))
        return (tl_lattice){0};

    const char *type = text(ctx, h, "gridType"), *fault = contradiction(ctx, h, type);
    if (fault)
        return inconsistent(ctx, count, type, fault);
    if (ignored_feature(h, type))
        return unplaced(ctx, count, type, ignored_feature(h, type));

    ni = ni > 1 && nj > 1 && ni * nj == count ? ni : 0;
    tl_lattice lattice = {count,
                          ni ? nj : 0,
                          ni,
                          TL_NEW(ctx, double, count),
                          TL_NEW(ctx, double, count),
                          .x_is_slow = ni && whole(h, "jPointsAreConsecutive", 0),
                          .x_falls = whole(h, "iScansNegatively", 0)};
    bool placed = place_points(ctx, h, type, ni, &lattice);
    for (size_t i = 0; placed && i < count; i++)
        placed = fabs(lattice.latitudes[i]) <= 90.0001 && fabs(lattice.longitudes[i]) <= 720;
    if (!placed)
        return unplaced(ctx, count, type, NULL);
    fault = contradicted_spacing(ctx, h, &lattice);
    if (fault)
        return inconsistent(ctx, count, type, fault);

    if (lattice.x_is_slow)
        lattice = (tl_lattice){count,
                               ni,
                               nj,
                               transposed(ctx, lattice.latitudes, nj, ni),
                               transposed(ctx, lattice.longitudes, nj, ni),
                               NULL,
                               true,
                               lattice.x_falls};
    return lattice;
}

int tl_grib_lattice(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h)
{
    /* No name of a series starts with a slash. */
    const char *key =
        tl_format(ctx, "/%s %ld", text(ctx, h, "md5GridSection"), whole(h, "gridDefinition", 0));
    const json_t *known = json_object_get(catalog->keys, key);
    if (known)
        return (int)json_integer_value(known);
    tl_lattice lattice = read_lattice(ctx, h);
    int index = tl_add_lattice(ctx, catalog, &lattice);
    json_object_set_new(catalog->keys, key, json_integer(index));
    return index;
}
