#include "catalog/grids/grib_grid.h"

#include "catalog/grib_keys.h"
#include "catalog/grids/grib_map.h"
#include "catalog/grids/icon_lattice.h"
#include "formats/zarr.h"

#include <math.h>

static void place_by_projection(tl_projection *projection, tl_lattice *lattice)
{
    for (size_t i = 0; i < lattice->count; i++) {
        size_t row = i / lattice->columns, column = i % lattice->columns;
        tl_xy point = {lattice->first.x + lattice->step.x * (double)column,
                       lattice->first.y + lattice->step.y * (double)row};
        tl_lat_lon place = tl_projection_inverse(projection, point);
        lattice->latitudes[i] = place.latitude;
        lattice->longitudes[i] = place.longitude;
    }
}

/* Météo-France gives the last point of a reduced grid's last row as its last longitude. ecCodes expects that
 * of the longest row, and would take the globe for an area with fewer points. */
static void close_reduced_rows(tl_ctx *ctx, codes_handle *h, size_t count)
{
    size_t n_rows = 0;
    if (codes_get_size(h, "pl", &n_rows) != 0 || n_rows == 0 || n_rows > count)
        return;
    long *sizes = TL_NEW(ctx, long, n_rows);
    check_status(ctx, codes_get_long_array(h, "pl", sizes, &n_rows));
    double total = 0, longest = 0, last_size = (double)sizes[n_rows - 1];
    for (size_t row = 0; row < n_rows; row++) {
        total += (double)sizes[row];
        longest = fmax(longest, (double)sizes[row]);
    }

    const double rounding = 2e-3;
    double first = key_double(h, "longitudeOfFirstGridPointInDegrees", NAN);
    double width = key_double(h, "longitudeOfLastGridPointInDegrees", NAN) - first;
    bool ends_with_last_row = last_size > 1 && fabs(remainder(width + 360 / last_size, 360)) < rounding;
    if (total == (double)count && ends_with_last_row && last_size < longest)
        check_status(ctx,
                     codes_set_double(h, "longitudeOfLastGridPointInDegrees", first + 360 - 360 / longest));
}

/* Where an area has fewer points than its field has values, ecCodes leaves the rest at 0, 0. */
static bool ends_unplaced(const tl_lattice *lattice)
{
    size_t n = lattice->count;
    return n > 1 && lattice->latitudes[n - 1] == 0 && lattice->longitudes[n - 1] == 0 &&
           lattice->latitudes[n - 2] == 0 && lattice->longitudes[n - 2] == 0;
}

static bool place_by_eccodes(tl_ctx *ctx, const codes_handle *h, tl_lattice *lattice)
{
    codes_handle *plain = tl_own(ctx, codes_handle_clone(h), delete_handle);
    if (!plain)
        return false;

    static const char *const flags[] = {"jPointsAreConsecutive", "alternativeRowScanning"};
    for (size_t i = 0; i < TL_COUNT(flags); i++)
        if (key_long(plain, flags[i], 0))
            check_status(ctx, codes_set_long(plain, flags[i], 0));

    close_reduced_rows(ctx, plain, lattice->count);

    size_t n_latitudes = lattice->count, n_longitudes = lattice->count;
    return codes_get_double_array(plain, "latitudes", lattice->latitudes, &n_latitudes) == 0 &&
           codes_get_double_array(plain, "longitudes", lattice->longitudes, &n_longitudes) == 0 &&
           n_latitudes == lattice->count && n_longitudes == lattice->count && !ends_unplaced(lattice);
}

/* ecCodes takes the first point of a map for its south-western corner, whichever way the scan goes. It draws
 * a southern polar map about the north pole, unless its true latitude is negative, which in GRIB 1 it cannot
 * be. And some maps it does not place at all. */
static bool eccodes_places_it(const codes_handle *h, const char *type, const tl_lattice *lattice)
{
    bool is_map = lattice->columns > 0 && !strstr(type, "_ll") && !strstr(type, "_gg");
    bool usual_scan = !lattice->x_falls && key_long(h, "jScansPositively", 1);
    bool southern = tl_after(type, "polar_stereographic") && tl_grib_map_is_southern(h);
    return !is_map || (usual_scan && !southern && !tl_among(type, "albers transverse_mercator"));
}

/* Places the points as if i were the faster axis, and all rows ran the same way. Returns false if it cannot.
 * `projection` may be NULL. */
static bool place_points(tl_ctx *ctx, const codes_handle *h, const char *type, tl_projection *projection,
                         tl_lattice *lattice)
{
    lattice->latitudes = TL_NEW(ctx, double, lattice->count);
    lattice->longitudes = TL_NEW(ctx, double, lattice->count);
    bool placed = projection;
    if (eccodes_places_it(h, type, lattice))
        placed = place_by_eccodes(ctx, h, lattice);
    else if (projection)
        place_by_projection(projection, lattice);
    return placed && tl_lattice_first_misplaced(lattice) == lattice->count;
}

static double *transposed(tl_ctx *ctx, const double *values, size_t rows, size_t columns)
{
    double *result = TL_NEW(ctx, double, rows * columns);
    for (size_t i = 0; i < rows * columns; i++)
        result[i % columns * rows + i / columns] = values[i];
    return result;
}

/* For a field whose values run along j first. */
static void transpose(tl_ctx *ctx, tl_lattice *lattice)
{
    size_t rows = lattice->rows, columns = lattice->columns;
    if (lattice->latitudes) {
        lattice->latitudes = transposed(ctx, lattice->latitudes, rows, columns);
        lattice->longitudes = transposed(ctx, lattice->longitudes, rows, columns);
    }
    lattice->rows = columns;
    lattice->columns = rows;
}

/* What ecCodes would pass over as it places the points, or NULL. */
static const char *ignored_feature(const codes_handle *h, const char *type)
{
    if (strstr(type, "stretched"))
        return "its stretching, such as ARPEGE has";
    if (tl_equal(type, "rotated_gg"))
        return "its rotated pole";
    if (strstr(type, "rotated") && key_double(h, "angleOfRotationInDegrees", 0) != 0)
        return "its angle of rotation";

    /* Bits 5 to 8 of WMO's flag table 3.4. */
    enum { OFFSETS = 15 };
    if (key_long(h, "edition", 2) == 2 && (key_long(h, "scanningMode", 0) & OFFSETS))
        return "the offsets of half a cell in its scanning mode";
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
    double height = fabs(key_double(h, "latitudeOfLastGridPointInDegrees", NAN) -
                         key_double(h, "latitudeOfFirstGridPointInDegrees", NAN));
    if (key_long(h, "jDirectionIncrementGiven", 0) &&
        misses_extent(height, key_long(h, "Nj", 0), key_double(h, "jDirectionIncrementInDegrees", 0)))
        return "its rows and their step do not lead from its first latitude to its last";

    double width = key_double(h, "longitudeOfLastGridPointInDegrees", NAN) -
                   key_double(h, "longitudeOfFirstGridPointInDegrees", NAN);
    double step = key_double(h, "iDirectionIncrementInDegrees", 0);
    long columns = key_long(h, "Ni", 0);
    width *= key_long(h, "iScansNegatively", 0) ? -1 : 1;
    width += 360 * round(((double)(columns - 1) * step - width) / 360);
    if (key_long(h, "iDirectionIncrementGiven", 0) && misses_extent(width, columns, step))
        return "its columns and their step do not lead from its first longitude to its last";
    return NULL;
}

/* How the header disagrees with itself, or NULL. */
static const char *contradiction(tl_ctx *ctx, const codes_handle *h, const char *type)
{
    long ni = key_long(h, "Ni", 0), nj = key_long(h, "Nj", 0), count = key_long(h, "numberOfDataPoints", 0);
    if (ni > 0 && nj > 0 && count > 0 && (double)ni * (double)nj != (double)count)
        return tl_format(ctx, "it has %ld by %ld points, but %ld in all", ni, nj, count);

    double latitude = key_double(h, "latitudeOfFirstGridPointInDegrees", 0);
    if (fabs(latitude) > 90.001)
        return tl_format(ctx, "its first point lies at latitude %g", latitude);

    return tl_among(type, "regular_ll rotated_ll") ? contradicted_corner(h) : NULL;
}

/* The header of a Mercator map gives its last point too, which shows whether it scans as it says. */
static const char *contradicted_last_point(const codes_handle *h, const char *type, tl_projection *projection,
                                           const tl_lattice *lattice)
{
    const double most_share = 0.02, least_cells = 1.5;
    tl_xy last = tl_grib_map_last_point(h, type, projection);
    double columns = (double)lattice->columns - 1, rows = (double)lattice->rows - 1;
    bool misses_x =
        fabs((last.x - lattice->first.x) / lattice->step.x - columns) > least_cells + most_share * columns;
    bool misses_y =
        fabs((last.y - lattice->first.y) / lattice->step.y - rows) > least_cells + most_share * rows;
    return misses_x || misses_y
               ? "its steps and its scanning mode do not lead from its first point to its last"
               : NULL;
}

/* No map that is in use has its middle so far from true that lengths there are off by this factor. It shows a
 * first point or a pole in the wrong hemisphere. */
static const double most_distortion = 3;

/* How the places of a map, row by row, disagree with the spacing that its header gives; or NULL. */
static const char *contradicted_spacing(tl_ctx *ctx, const codes_handle *h, const tl_lattice *lattice)
{
    double stated_km = key_double(h, "DxInMetres", NAN) / 1000;
    if (!lattice->latitudes || lattice->rows == 0 || isnan(stated_km))
        return NULL;

    size_t middle = lattice->rows / 2 * lattice->columns + lattice->columns / 2;
    double km =
        TL_EARTH_KM * tl_arc(tl_lattice_place(lattice, middle), tl_lattice_place(lattice, middle - 1));
    if (km * most_distortion > stated_km && km < stated_km * most_distortion)
        return NULL;
    return tl_format(ctx, "its projection and first point give a spacing of %.3g km, where it states %.3g",
                     km, stated_km);
}

static tl_lattice inconsistent(tl_ctx *ctx, size_t count, const char *type, const char *how)
{
    return (tl_lattice){.count = count,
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
        .count = count,
        .problem =
            tl_format(ctx,
                      "ecCodes cannot place the points of its grid, of type '%s'%s; interpolate it to a "
                      "regular, Gaussian or Lambert grid, or to rotated latitudes and longitudes",
                      type, why)};
}

tl_lattice tl_grib_grid_read(tl_ctx *ctx, const codes_handle *h, bool with_places)
{
    /* ecCodes reads no further than a template that it lacks. */
    enum { FIRST_LOCAL = 32768 };
    long template = key_long(h, "gridDefinitionTemplateNumber", 0);
    tl_check(ctx, template < FIRST_LOCAL || codes_is_defined(h, "values"),
             "its grid has a centre's own template, 3.%ld, which ecCodes does not know; have it written on "
             "one of WMO's grids",
             template);

    size_t count = 0;
    check_status(ctx, codes_get_size(h, "values", &count));
    if (!tl_require(ctx, count > 0 && count <= TL_MAX_LENGTH, "a field has %zu points, outside 1 to %d",
                    count, TL_MAX_LENGTH))
        return (tl_lattice){0};

    const char *type = key_text(ctx, h, "gridType"), *fault = contradiction(ctx, h, type);
    if (fault)
        return inconsistent(ctx, count, type, fault);
    if (ignored_feature(h, type))
        return unplaced(ctx, count, type, ignored_feature(h, type));

    if (tl_equal(type, "unstructured_grid"))
        return tl_icon_lattice(ctx, key_text(ctx, h, "uuidOfHGrid"), key_long(h, "numberOfGridUsed", 0),
                               count);

    tl_lattice lattice = {.count = count, .x_falls = key_long(h, "iScansNegatively", 0)};
    size_t ni = (size_t)key_long(h, "Ni", 0), nj = (size_t)key_long(h, "Nj", 0);
    if (ni > 1 && nj > 1 && ni * nj == count) {
        lattice.rows = nj;
        lattice.columns = ni;
        lattice.x_is_slow = key_long(h, "jPointsAreConsecutive", 0);
    }

    tl_projection *projection = tl_grib_map_read(ctx, h, type, &lattice);
    if (projection && !eccodes_places_it(h, type, &lattice))
        fault = contradicted_last_point(h, type, projection, &lattice);
    if (fault)
        return inconsistent(ctx, count, type, fault);

    if (with_places && !place_points(ctx, h, type, projection, &lattice))
        return unplaced(ctx, count, type, NULL);
    fault = contradicted_spacing(ctx, h, &lattice);
    if (fault)
        return inconsistent(ctx, count, type, fault);

    if (lattice.x_is_slow)
        transpose(ctx, &lattice);
    return lattice;
}
