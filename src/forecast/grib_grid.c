/* A message's grid. Declared in grib_message.h. */
#include "forecast/grib_parts.h"
#include "geo/grid_fit.h"

#define NO_GRID                                                                                              \
    "GRIB2 cannot describe these %zu points: they are no regular, rotated or Gaussian grid, and no "         \
    "Lambert, "                                                                                              \
    "Mercator or polar stereographic map of a sphere"
#define USE_NETCDF "; write netCDF, with a name that ends in .nc"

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
    double radius = tl_grid_fit_radius(fit), dx = fit->dx * tl_grid_fit_scale(fit),
           dy = fit->dy * tl_grid_fit_scale(fit);
    if (radius != TL_USUAL_RADIUS) {
        TL_GRIB_SET("shapeOfTheEarth", 1);
        TL_GRIB_SET("scaleFactorOfRadiusOfSphericalEarth", 0);
        TL_GRIB_SET("scaledValueOfRadiusOfSphericalEarth", radius);
    }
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
    TL_GRIB_SET("projectionCentreFlag", fit->latitude < 0 ? 128 : 0);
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
    /* Only in this order do they make room for the sizes of the rows. */
    TL_GRIB_SET("PLPresent", 1);
    TL_GRIB_SET("numberOfOctectsForNumberOfPoints", 2);
    TL_GRIB_SET("interpretationOfNumberOfPoints", 1);
    if (!tl_ok(ctx))
        return;
    tl_grib_writer_status(ctx, "Ni", codes_set_missing(message, "Ni"));
    tl_grib_writer_status(ctx, "iDirectionIncrement", codes_set_missing(message, "iDirectionIncrement"));
    tl_grib_writer_status(ctx, "pl", codes_set_long_array(message, "pl", fit->row_sizes, fit->rows));
}

static void set_grid(tl_ctx *ctx, const tl_grib_writer *grid, const tl_grid_fit *fit)
{
    static const long templates[] = {[TL_FIT_REGULAR] = 0, [TL_FIT_GAUSSIAN] = 40, [TL_FIT_MERCATOR] = 10,
                                     [TL_FIT_POLAR] = 20,  [TL_FIT_LAMBERT] = 30,  [TL_FIT_ROTATED] = 1,
                                     [TL_FIT_REDUCED] = 40};
    codes_handle *message = grid->blank;
    bool conic = fit->kind == TL_FIT_POLAR || fit->kind == TL_FIT_LAMBERT,
         map = conic || fit->kind == TL_FIT_MERCATOR;
    TL_GRIB_SET("gridDefinitionTemplateNumber", templates[fit->kind]);
    TL_GRIB_SET("shapeOfTheEarth", 6);
    TL_GRIB_SET("Ni", fit->columns);
    TL_GRIB_SET("Nj", fit->rows);
    TL_GRIB_SET("latitudeOfFirstGridPoint", millionths(fit->first[0]));
    TL_GRIB_SET("longitudeOfFirstGridPoint", eastwards(fit->first[1]));
    if (!conic) {
        TL_GRIB_SET("latitudeOfLastGridPoint", millionths(fit->last[0]));
        TL_GRIB_SET("longitudeOfLastGridPoint", eastwards(fit->last[1]));
    }
    (map ? set_map : set_parallels)(ctx, message, fit);
    /* Increments are given, and winds blow east and north. */
    TL_GRIB_SET("resolutionAndComponentFlags", fit->kind == TL_FIT_REDUCED ? 0 : 48);
    /* ecCodes lays out every map from its least x and y, whatever this says. */
    TL_GRIB_SET("scanningMode", map || fit->last[0] > fit->first[0] ? 64 : 0);
    TL_GRIB_SET("numberOfDataPoints", grid->count);
    if (tl_ok(ctx))
        tl_grib_writer_status(ctx, "values",
                              codes_set_double_array(message, "values", grid->values, grid->count));
}

/* The largest distance between a point and where ecCodes reads it. */
static double largest_shift(tl_ctx *ctx, const tl_grib_writer *grid, tl_places places)
{
    tl_scope scope = tl_scope_open(ctx);
    const codes_handle *reread = tl_grib_writer_message(ctx, grid->blank);
    double *latitudes = TL_NEW(ctx, double, grid->count),
           *longitudes = TL_NEW(ctx, double, grid->count);
    double largest =
        tl_ok(ctx) && codes_grib_get_data(reread, latitudes, longitudes, grid->values) == 0 ? 0 : INFINITY;
    for (size_t p = 0; isfinite(largest) && p < grid->count; p++) {
        size_t index = grid->order[p];
        double shift =
            tl_chord(tl_unit(TL_RADIANS(latitudes[p]), TL_RADIANS(longitudes[p])),
                     tl_unit(TL_RADIANS(places.latitudes[index]), TL_RADIANS(places.longitudes[index])));
        largest = isnan(shift) ? INFINITY : fmax(largest, shift);
    }
    tl_scope_close(ctx, scope);
    return largest;
}

tl_grib_writer *tl_grib_writer_new(tl_ctx *ctx, const double *latitudes, const double *longitudes,
                                   size_t count, size_t rows, size_t columns)
{
    tl_places places = {latitudes, longitudes, count, rows, columns};
    tl_grid_fit fit;
    if (!tl_require(ctx, tl_grid_fit_find(ctx, places, &fit), NO_GRID USE_NETCDF, count))
        return NULL;
    tl_grib_writer *grid = TL_NEW(ctx, tl_grib_writer, 1);
    *grid =
        (tl_grib_writer){tl_grib_writer_message(ctx, NULL), count, fit.order, TL_NEW(ctx, double, count)};
    set_grid(ctx, grid, &fit);
    double shift = largest_shift(ctx, grid, places);
    tl_check(ctx, isfinite(shift), NO_GRID USE_NETCDF, count);
    tl_check(ctx, shift <= fmax(TL_SAME_PLACE, fit.spacing / 100),
             NO_GRID " (the nearest would move a point by %.3g km)" USE_NETCDF, count, shift * TL_EARTH_KM);
    return tl_ok(ctx) ? grid : NULL;
}
