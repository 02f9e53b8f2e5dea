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

/* Sorts a row so that it starts after its gap or, if it has none, at the prime meridian. Returns the number
 * of points that its whole circle would have, or 0. */
static long arrange_row(point *row, size_t count, double centre)
{
    for (size_t i = 0; i < count; i++)
        row[i].longitude = centre + remainder(row[i].longitude - centre, 360);
    qsort(row, count, sizeof *row, west_to_east);
    double size = 360 * (double)(count - 1) / (row[count - 1].longitude - row[0].longitude);
    return size >= 2 && size <= MAX_ROW ? lround(size) : 0;
}

static bool arrange_rows(point *points, size_t count, double centre, tl_grid_fit *fit, bool *whole)
{
    *whole = true;
    fit->rows = 0;
    fit->first[1] = INFINITY;
    fit->last[1] = -INFINITY;
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && points[start].latitude - points[end].latitude < 1e-3)
            end++;
        long size = arrange_row(points + start, end - start, centre);
        if (size == 0 || fit->rows == 2 * (size_t)MAX_GAUSSIAN)
            return false;
        fit->row_sizes[fit->rows++] = size;
        *whole &= (size_t)size == end - start;
        /* Points lie on multiples of their row's step, whatever precision the file had. */
        double step = 360 / (double)size;
        fit->first[1] = fmin(fit->first[1], step * round(points[start].longitude / step));
        fit->last[1] = fmax(fit->last[1], step * round(points[end - 1].longitude / step));
    }
    return fit->rows > 1;
}

bool tl_gaussian_fit_reduced(tl_ctx *ctx, tl_places places, tl_grid_fit *fit)
{
    *fit = (tl_grid_fit){TL_FIT_REDUCED, .order = TL_NEW(ctx, size_t, places.count),
                         .row_sizes = TL_NEW(ctx, long, 2 * (size_t)MAX_GAUSSIAN)};
    tl_scope scope = tl_scope_open(ctx);
    point *points = TL_NEW(ctx, point, places.count);
    tl_vec sum = {0};
    for (size_t i = 0; i < places.count; i++) {
        points[i] = (point){places.latitudes[i], places.longitudes[i], i};
        sum = tl_along(sum, 1, tl_unit(0, TL_RADIANS(places.longitudes[i])));
    }
    qsort(points, places.count, sizeof *points, north_to_south);
    bool whole = false, found = arrange_rows(points, places.count, 180 - 1e-3, fit, &whole);
    if (!whole)
        found = arrange_rows(points, places.count, TL_DEGREES(atan2(sum.y, sum.x)), fit, &whole);
    double north = points[0].latitude, south = points[places.count - 1].latitude;
    double gap = found ? (north - south) / (double)(fit->rows - 1) : 0, n = round(90 / gap - 0.25);
    const double *latitudes = tl_gaussian_latitudes(ctx, n);
    if ((found = latitudes != NULL)) {
        double first = tl_gaussian_row(latitudes, (long)n, north),
               last = tl_gaussian_row(latitudes, (long)n, south);
        found = fabs(first - round(first)) < 0.1 &&
                fabs(last - round(first) - (double)(fit->rows - 1)) < 0.1 && round(first) >= 0 &&
                round(last) < 2 * n;
        fit->gaussian = (long)n;
        fit->first[0] = found ? latitudes[lround(first)] : 0;
        fit->last[0] = found ? latitudes[lround(last)] : 0;
        fit->spacing = TL_RADIANS(gap);
    }
    for (size_t i = 0; i < places.count; i++)
        fit->order[i] = points[i].index;
    tl_scope_close(ctx, scope);
    return found;
}
