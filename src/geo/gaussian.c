/* Gaussian latitudes and reduced grids. Declared in grid_fit.h. */
#include "geo/grid_fit.h"
#include "geo/sphere.h"

#include <eccodes.h>
#include <stdlib.h>

enum { MAX_GAUSSIAN = 8000, MAX_ROW = 65535 };

double *tl_gaussian_latitudes(tl_ctx *ctx, double n)
{
    if (!(n >= 1 && n <= MAX_GAUSSIAN))
        return NULL;
    double *latitudes = TL_NEW(ctx, double, 2 * (size_t)n);
    return codes_get_gaussian_latitudes((long)n, latitudes) == 0 ? latitudes : NULL;
}

double tl_gaussian_row(const double *latitudes, long n, double latitude)
{
    /* Gaussian latitudes are nearly even, and start three quarters of a gap from the pole. */
    double gap = 180 / (2 * (double)n + 0.5);
    long row = lround(fmin(fmax((90 - latitude) / gap - 0.75, 0), 2 * (double)n - 1));
    return (double)row + (latitudes[row] - latitude) / gap;
}

typedef struct {
    double latitude, longitude;
    size_t index;
} point;

static int north_to_south(const void *a, const void *b)
{
    return TL_COMPARE(((const point *)b)->latitude, ((const point *)a)->latitude);
}

static int west_to_east(const void *a, const void *b)
{
    return TL_COMPARE(((const point *)a)->longitude, ((const point *)b)->longitude);
}

/* Sorts a row from west to east, with its longitudes within 180 degrees of `centre`. Returns the number of
 * points that its whole circle would have, or 0. */
static long arrange_row(point *row, size_t count, double centre)
{
    for (size_t i = 0; i < count; i++)
        row[i].longitude = centre + remainder(row[i].longitude - centre, 360);
    qsort(row, count, sizeof *row, west_to_east);

    double size = 360 * (double)(count - 1) / (row[count - 1].longitude - row[0].longitude);
    return size >= 2 && size <= MAX_ROW ? lround(size) : 0;
}

typedef struct {
    bool found; /* the points form rows of evenly spaced points */
    bool whole; /* every row that was looked at goes round the Earth */
} row_layout;

/* Sorts each row of points that are in order from north to south. Sets the fit's rows, their sizes, and its
 * first and last longitudes. */
static row_layout arrange_rows(point *points, size_t count, double centre, tl_grid_fit *fit)
{
    row_layout layout = {.whole = true};
    fit->rows = 0;
    fit->first[1] = INFINITY;
    fit->last[1] = -INFINITY;

    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && points[start].latitude - points[end].latitude < 1e-3)
            end++;
        long size = arrange_row(points + start, end - start, centre);
        if (size == 0 || fit->rows == 2 * (size_t)MAX_GAUSSIAN)
            return layout;
        fit->row_sizes[fit->rows++] = size;
        layout.whole &= (size_t)size == end - start;

        /* Points lie on multiples of their row's step, whatever precision the file had. */
        double step = 360 / (double)size;
        fit->first[1] = fmin(fit->first[1], step * round(points[start].longitude / step));
        fit->last[1] = fmax(fit->last[1], step * round(points[end - 1].longitude / step));
    }
    layout.found = fit->rows > 1;
    return layout;
}

/* Whether the fit's rows, from `north` to `south`, are successive Gaussian latitudes. If so, it completes the
 * fit. */
static bool match_latitudes(tl_ctx *ctx, double north, double south, tl_grid_fit *fit)
{
    double gap = (north - south) / (double)(fit->rows - 1), n = round(90 / gap - 0.25);
    const double *latitudes = tl_gaussian_latitudes(ctx, n);
    if (!latitudes)
        return false;

    double first = tl_gaussian_row(latitudes, (long)n, north),
           last = tl_gaussian_row(latitudes, (long)n, south);
    bool on_rows =
        fabs(first - round(first)) < 0.1 && fabs(last - round(first) - (double)(fit->rows - 1)) < 0.1;
    if (!on_rows || round(first) < 0 || round(last) >= 2 * n)
        return false;

    fit->gaussian = (long)n;
    fit->first[0] = latitudes[lround(first)];
    fit->last[0] = latitudes[lround(last)];
    fit->spacing = TL_RADIANS(gap);
    return true;
}

bool tl_grid_fit_reduced(tl_ctx *ctx, tl_places places, tl_grid_fit *fit)
{
    *fit = (tl_grid_fit){.kind = TL_FIT_REDUCED,
                         .order = TL_NEW(ctx, size_t, places.count),
                         .row_sizes = TL_NEW(ctx, long, 2 * (size_t)MAX_GAUSSIAN)};

    tl_scope scope = tl_scope_open(ctx);
    point *points = TL_NEW(ctx, point, places.count);
    tl_vec sum = {0};
    for (size_t i = 0; i < places.count; i++) {
        points[i] = (point){.latitude = places.latitudes[i], .longitude = places.longitudes[i], .index = i};
        sum = tl_along(sum, 1, tl_unit(0, TL_RADIANS(places.longitudes[i])));
    }
    qsort(points, places.count, sizeof *points, north_to_south);

    /* Whole rows start at the prime meridian, and those of an area after their gap. */
    row_layout layout = arrange_rows(points, places.count, 180 - 1e-3, fit);
    if (!layout.whole)
        layout = arrange_rows(points, places.count, TL_DEGREES(atan2(sum.y, sum.x)), fit);
    bool found =
        layout.found && match_latitudes(ctx, points[0].latitude, points[places.count - 1].latitude, fit);

    for (size_t i = 0; i < places.count; i++)
        fit->order[i] = points[i].index;
    tl_scope_close(ctx, scope);
    return found;
}
