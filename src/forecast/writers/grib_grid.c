#include "forecast/writers/grib_grid.h"

#include "formats/store.h"
#include "geo/projection.h"
#include "geo/sphere.h"

#define NO_GRID                                                                                              \
    "GRIB2 cannot describe these %zu points: they are no regular, rotated or Gaussian grid, and no "         \
    "Lambert, Mercator or polar stereographic map of a sphere"
#define USE_NETCDF "; write netCDF, with a name that ends in .nc"

/* From WMO's code table 3.2, and its flag tables 3.3, 3.4 and 3.5. */
enum { SPHERE_OF_GIVEN_RADIUS = 1, SPHERE_OF_USUAL_RADIUS = 6, ELLIPSOID_OF_GIVEN_AXES = 7 };
enum { INCREMENTS_ARE_GIVEN = 48, ROWS_GO_NORTH = 64, SOUTH_POLE_IS_ON_THE_MAP = 128 };

static long millionths(double degrees)
{
    return lround(degrees * 1e6);
}

static long eastwards(double longitude)
{
    return (millionths(fmod(longitude, 360)) + 360000000) % 360000000;
}

static void set_spacing(tl_ctx *ctx, codes_handle *message, const tl_grid_fit *fit)
{
    double radius = tl_grid_fit_radius(fit);
    if (radius != TL_USUAL_RADIUS) {
        TL_GRIB_SET("shapeOfTheEarth", SPHERE_OF_GIVEN_RADIUS);
        TL_GRIB_SET("scaleFactorOfRadiusOfSphericalEarth", 0);
        TL_GRIB_SET("scaledValueOfRadiusOfSphericalEarth", radius);
    }

    /* In millimetres. */
    double dx = fit->dx * tl_grid_fit_scale(fit), dy = fit->dy * tl_grid_fit_scale(fit);
    TL_GRIB_SET(fit->kind == TL_FIT_MERCATOR ? "Di" : "Dx", lround(dx * radius * 1000));
    TL_GRIB_SET(fit->kind == TL_FIT_MERCATOR ? "Dj" : "Dy", lround(dy * radius * 1000));
}

static void set_map(tl_ctx *ctx, codes_handle *message, const tl_grid_fit *fit)
{
    if (fit->kind == TL_FIT_MERCATOR) {
        TL_GRIB_SET("LaD", 0);
        TL_GRIB_SET("orientationOfTheGrid", 0);
        set_spacing(ctx, message, fit);
        return;
    }

    TL_GRIB_SET("LoV", eastwards(fit->longitude));
    TL_GRIB_SET("projectionCentreFlag", fit->latitude < 0 ? SOUTH_POLE_IS_ON_THE_MAP : 0);
    if (fit->kind == TL_FIT_POLAR) {
        TL_GRIB_SET("LaD", millionths(copysign(TL_POLAR_PARALLEL, fit->latitude)));
        set_spacing(ctx, message, fit);
        return;
    }

    TL_GRIB_SET("LaD", millionths(fit->latitude));
    TL_GRIB_SET("Latin1", millionths(fit->latitude));
    TL_GRIB_SET("Latin2", millionths(fit->latitude));
    TL_GRIB_SET("latitudeOfSouthernPole", millionths(-90));
    TL_GRIB_SET("longitudeOfSouthernPole", 0);
    set_spacing(ctx, message, fit);
}

static void set_parallels(tl_ctx *ctx, codes_handle *message, const tl_grid_fit *fit)
{
    if (fit->gaussian)
        TL_GRIB_SET("N", fit->gaussian);
    else
        TL_GRIB_SET("jDirectionIncrement", millionths(fit->dy));
    if (fit->kind == TL_FIT_ROTATED) {
        TL_GRIB_SET("latitudeOfSouthernPole", millionths(fit->latitude));
        TL_GRIB_SET("longitudeOfSouthernPole", eastwards(fit->longitude));
    }
    if (fit->kind != TL_FIT_REDUCED) {
        TL_GRIB_SET("iDirectionIncrement", millionths(fit->dx));
        return;
    }

    /* ecCodes makes room for the sizes of the rows only if these keys are set in this order. */
    TL_GRIB_SET("PLPresent", 1);
    TL_GRIB_SET("numberOfOctectsForNumberOfPoints", 2);
    TL_GRIB_SET("interpretationOfNumberOfPoints", 1);
    if (!tl_ok(ctx))
        return;
    tl_grib_keys_check(ctx, "Ni", codes_set_missing(message, "Ni"));
    tl_grib_keys_check(ctx, "iDirectionIncrement", codes_set_missing(message, "iDirectionIncrement"));
    tl_grib_keys_check(ctx, "pl", codes_set_long_array(message, "pl", fit->row_sizes, fit->rows));
}

static void set_grid(tl_ctx *ctx, codes_handle *message, const tl_grid_fit *fit)
{
    static const long templates[] = {[TL_FIT_REGULAR] = 0, [TL_FIT_GAUSSIAN] = 40, [TL_FIT_MERCATOR] = 10,
                                     [TL_FIT_POLAR] = 20,  [TL_FIT_LAMBERT] = 30,  [TL_FIT_ROTATED] = 1,
                                     [TL_FIT_REDUCED] = 40};
    bool is_conic = fit->kind == TL_FIT_POLAR || fit->kind == TL_FIT_LAMBERT;
    bool is_map = is_conic || fit->kind == TL_FIT_MERCATOR;
    TL_GRIB_SET("gridDefinitionTemplateNumber", templates[fit->kind]);
    TL_GRIB_SET("shapeOfTheEarth", SPHERE_OF_USUAL_RADIUS);
    TL_GRIB_SET("Ni", fit->columns);
    TL_GRIB_SET("Nj", fit->rows);

    TL_GRIB_SET("latitudeOfFirstGridPoint", millionths(fit->first[0]));
    TL_GRIB_SET("longitudeOfFirstGridPoint", eastwards(fit->first[1]));
    if (!is_conic) {
        TL_GRIB_SET("latitudeOfLastGridPoint", millionths(fit->last[0]));
        TL_GRIB_SET("longitudeOfLastGridPoint", eastwards(fit->last[1]));
    }
    if (is_map)
        set_map(ctx, message, fit);
    else
        set_parallels(ctx, message, fit);

    /* The flag for winds along the grid stays clear, since ours blow east and north. */
    TL_GRIB_SET("resolutionAndComponentFlags", fit->kind == TL_FIT_REDUCED ? 0 : INCREMENTS_ARE_GIVEN);
    /* ecCodes lays out every map from its least x and y, whatever this says. */
    TL_GRIB_SET("scanningMode", is_map || fit->last[0] > fit->first[0] ? ROWS_GO_NORTH : 0);
}

static void set_figure(tl_ctx *ctx, codes_handle *message, const json_t *mapping)
{
    tl_figure figure = tl_cf_maps_figure(mapping);
    if (figure.major == figure.minor) {
        TL_GRIB_SET("shapeOfTheEarth", SPHERE_OF_GIVEN_RADIUS);
        TL_GRIB_SET("scaleFactorOfRadiusOfSphericalEarth", 2);
        TL_GRIB_SET("scaledValueOfRadiusOfSphericalEarth", lround(100 * figure.major));
        return;
    }
    TL_GRIB_SET("shapeOfTheEarth", ELLIPSOID_OF_GIVEN_AXES);
    TL_GRIB_SET("scaleFactorOfEarthMajorAxis", 2);
    TL_GRIB_SET("scaledValueOfEarthMajorAxis", lround(100 * figure.major));
    TL_GRIB_SET("scaleFactorOfEarthMinorAxis", 2);
    TL_GRIB_SET("scaledValueOfEarthMinorAxis", lround(100 * figure.minor));
}

static tl_xy point_on(tl_projection *projection, tl_places places, size_t index)
{
    return tl_projection_forward(projection, (tl_lat_lon){places.latitudes[index], places.longitudes[index]});
}

/* Describes rows along the x of a Lambert azimuthal map, and sets the order and spacing of `fit`. Returns
 * false if the mapping is another. */
static bool set_azimuthal(tl_ctx *ctx, codes_handle *message, tl_places places, const json_t *mapping,
                          tl_grid_fit *fit)
{
    const tl_cf_map *map = tl_cf_maps_for_proj("laea", false);
    bool is_azimuthal = tl_json_has(tl_json_at(mapping, "grid_mapping_name"), map->cf_name);
    tl_projection *projection =
        is_azimuthal && places.rows > 1 && places.columns > 1 ? tl_projection_from_cf(ctx, mapping) : NULL;
    if (!projection)
        return false;

    tl_xy first = point_on(projection, places, 0), last = point_on(projection, places, places.count - 1);
    double dx = (last.x - first.x) / (double)(places.columns - 1),
           dy = (last.y - first.y) / (double)(places.rows - 1);
    if (!isfinite(dx + dy))
        return false;
    *fit = (tl_grid_fit){.order = TL_NEW(ctx, size_t, places.count),
                         .spacing = fmin(fabs(dx), fabs(dy)) / TL_USUAL_RADIUS};
    for (size_t p = 0; p < places.count; p++) {
        size_t row = p / places.columns, column = p % places.columns;
        fit->order[p] = (dy < 0 ? places.rows - 1 - row : row) * places.columns +
                        (dx < 0 ? places.columns - 1 - column : column);
    }

    double latitude =
        tl_array_number(&(tl_array){.attributes = mapping}, "latitude_of_projection_origin", 0, 0);
    TL_GRIB_SET("gridDefinitionTemplateNumber", 140);
    set_figure(ctx, message, mapping);
    TL_GRIB_SET("Ni", places.columns);
    TL_GRIB_SET("Nj", places.rows);
    TL_GRIB_SET("latitudeOfFirstGridPoint", millionths(places.latitudes[fit->order[0]]));
    TL_GRIB_SET("longitudeOfFirstGridPoint", eastwards(places.longitudes[fit->order[0]]));
    TL_GRIB_SET("standardParallel", millionths(latitude));
    TL_GRIB_SET("centralLongitude", millionths(remainder(tl_cf_maps_meridian(map, mapping), 360)));
    TL_GRIB_SET("Dx", lround(1000 * fabs(dx)));
    TL_GRIB_SET("Dy", lround(1000 * fabs(dy)));
    TL_GRIB_SET("resolutionAndComponentFlags", INCREMENTS_ARE_GIVEN);
    TL_GRIB_SET("scanningMode", ROWS_GO_NORTH);
    return true;
}

/* The largest distance, in radii, between a place and where ecCodes reads it. Infinite if it cannot. */
static double largest_shift(tl_ctx *ctx, const codes_handle *message, tl_places places, const size_t *order)
{
    const codes_handle *reread = tl_grib_keys_copy(ctx, message);
    double *latitudes = TL_NEW(ctx, double, places.count);
    double *longitudes = TL_NEW(ctx, double, places.count);
    double *values = TL_NEW(ctx, double, places.count);
    if (!tl_ok(ctx) || codes_grib_get_data(reread, latitudes, longitudes, values) != 0)
        return INFINITY;

    double largest = 0;
    for (size_t p = 0; p < places.count; p++) {
        tl_vec read = tl_unit(TL_RADIANS(latitudes[p]), TL_RADIANS(longitudes[p]));
        tl_vec meant =
            tl_unit(TL_RADIANS(places.latitudes[order[p]]), TL_RADIANS(places.longitudes[order[p]]));
        double shift = tl_chord(read, meant);
        if (isnan(shift))
            return INFINITY;
        largest = fmax(largest, shift);
    }
    return largest;
}

const size_t *tl_grib_grid_set(tl_ctx *ctx, codes_handle *message, tl_places places, const json_t *mapping)
{
    size_t count = places.count;
    tl_grid_fit fit;
    if (!set_azimuthal(ctx, message, places, mapping, &fit)) {
        if (!tl_require(ctx, tl_grid_fit_find(ctx, places, &fit), NO_GRID USE_NETCDF, count))
            return NULL;
        set_grid(ctx, message, &fit);
    }

    /* ecCodes gives the points back only of a message that has values. */
    tl_scope scope = tl_scope_open(ctx);
    const double *zeros = TL_NEW(ctx, double, count);
    TL_GRIB_SET("numberOfDataPoints", count);
    if (tl_ok(ctx))
        tl_grib_keys_check(ctx, "values", codes_set_double_array(message, "values", zeros, count));
    double shift = largest_shift(ctx, message, places, fit.order);
    tl_scope_close(ctx, scope);

    tl_check(ctx, isfinite(shift), NO_GRID USE_NETCDF, count);
    tl_check(ctx, shift <= fmax(TL_SAME_PLACE, fit.spacing / 100),
             NO_GRID " (the nearest would move a point by %.3g km)" USE_NETCDF, count, shift * TL_EARTH_KM);
    return fit.order;
}
