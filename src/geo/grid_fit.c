#include "geo/grid_fit.h"

#include "geo/sphere.h"

#include <complex.h>

enum { SIDE = 9, SAMPLES = SIDE * SIDE, END_OF_ROW = SIDE - 1, LAST_ROW = SAMPLES - SIDE };

/* A lattice of the points, with its corners. Longitudes have no jumps. */
typedef struct {
    double latitudes[SAMPLES], longitudes[SAMPLES]; /* radians */
    double along[SAMPLES], across[SAMPLES]; /* from 0 to 1 along a row of the list, and across the rows */
    double columns, rows;
} sample;

typedef struct {
    tl_grid_fit fit;
    const double *table; /* of Gaussian latitudes */
    bool transposed;     /* the list's rows run along y */
    double error;        /* the largest, in cells */
} candidate;

static void unwrap(double *longitudes)
{
    for (int s = 1; s < SAMPLES; s++) {
        double before = longitudes[s % SIDE ? s - 1 : s - SIDE];
        longitudes[s] = before + remainder(longitudes[s] - before, 2 * M_PI);
    }
}

static sample sample_of(tl_places places)
{
    sample all = {.columns = (double)places.columns, .rows = (double)places.rows};
    for (size_t s = 0; s < SAMPLES; s++) {
        size_t i = s % SIDE * (places.columns - 1) / (SIDE - 1),
               j = s / SIDE * (places.rows - 1) / (SIDE - 1);
        all.latitudes[s] = TL_RADIANS(places.latitudes[j * places.columns + i]);
        all.longitudes[s] = TL_RADIANS(places.longitudes[j * places.columns + i]);
        all.along[s] = (double)i / (all.columns - 1);
        all.across[s] = (double)j / (all.rows - 1);
    }
    unwrap(all.longitudes);
    return all;
}

/* x + iy on the conformal cone whose angles are n times those of longitude: Mercator's map at 0, and the
 * polar ones at 1 and -1 (Snyder 1987, chapters 7, 15 and 21). The origin is on the equator. */
static double complex on_cone(double n, double latitude, double east)
{
    double complex mercator = east + I * asinh(tan(latitude));
    return fabs(n) < 1e-9 ? mercator : (cexp(I * n * mercator) - 1) / (I * n);
}

static double complex on_rotated(const tl_grid_fit *fit, double latitude, double longitude)
{
    tl_vec p = tl_unit(latitude, longitude - TL_RADIANS(fit->longitude));
    double tilt = TL_RADIANS(90 + fit->latitude);
    double x = cos(tilt) * p.x + sin(tilt) * p.z, z = cos(tilt) * p.z - sin(tilt) * p.x;
    return atan2(p.y, x) + I * atan2(z, hypot(x, p.y));
}

static void project(const sample *all, const candidate *c, double complex *plane)
{
    double xs[SAMPLES], n = sin(TL_RADIANS(c->fit.latitude));
    for (int s = 0; s < SAMPLES; s++) {
        double latitude = all->latitudes[s], longitude = all->longitudes[s];
        if (c->fit.kind == TL_FIT_REGULAR)
            plane[s] = longitude + I * latitude;
        else if (c->fit.kind == TL_FIT_GAUSSIAN)
            plane[s] = longitude - I * tl_gaussian_row(c->table, c->fit.gaussian, TL_DEGREES(latitude));
        else if (c->fit.kind == TL_FIT_ROTATED)
            plane[s] = on_rotated(&c->fit, latitude, longitude);
        else
            plane[s] = on_cone(n, latitude, longitude - TL_RADIANS(c->fit.longitude));
        xs[s] = creal(plane[s]);
    }
    if (c->fit.kind != TL_FIT_ROTATED)
        return;
    unwrap(xs);
    for (int s = 0; s < SAMPLES; s++)
        plane[s] = xs[s] + I * cimag(plane[s]);
}

/* Lays a lattice along the axes through the first and last points, and measures how far the others are off.
 */
static candidate measure(const sample *all, candidate c)
{
    double complex plane[SAMPLES];
    project(all, &c, plane);
    double complex span = plane[SAMPLES - 1] - plane[0];
    c.transposed = fabs(creal(plane[END_OF_ROW] - plane[0])) < fabs(creal(plane[LAST_ROW] - plane[0]));
    const double *x = c.transposed ? all->across : all->along, *y = c.transposed ? all->along : all->across;
    c.fit.dx = creal(span) / ((c.transposed ? all->rows : all->columns) - 1);
    c.fit.dy = cimag(span) / ((c.transposed ? all->columns : all->rows) - 1);
    c.error = 0;
    for (int s = 0; s < SAMPLES; s++) {
        double complex off = plane[s] - plane[0] - (x[s] * creal(span) + I * y[s] * cimag(span));
        double cells = hypot(creal(off) / c.fit.dx, cimag(off) / c.fit.dy);
        c.error = isnan(cells) ? INFINITY : fmax(c.error, cells);
    }
    return c;
}

/* Whether the first explains the points as well, to within their rounding. */
static bool as_good(candidate a, candidate b)
{
    return a.error <= 2 * b.error + 1e-6;
}

/* Producers choose round angles. */
static candidate rounded(const sample *all, candidate c)
{
    static const double units[] = {0.5, 0.1, 0.01, 0.001, 1e-6};
    candidate exact = measure(all, c);
    for (size_t u = 0; u < TL_COUNT(units); u++) {
        c.fit.latitude = units[u] * round(exact.fit.latitude / units[u]);
        c.fit.longitude = units[u] * round(exact.fit.longitude / units[u]);
        if (as_good(c = measure(all, c), exact))
            break;
    }
    return c;
}

/* How far the points are from a lattice of any direction on this cone. */
static double bend(const sample *all, double n)
{
    double complex plane[SAMPLES];
    for (int s = 0; s < SAMPLES; s++)
        plane[s] = on_cone(n, all->latitudes[s], all->longitudes[s] - all->longitudes[0]);
    double complex along = plane[END_OF_ROW] - plane[0], across = plane[LAST_ROW] - plane[0];
    double sum = 0;
    for (int s = 0; s < SAMPLES; s++)
        sum += pow(cabs((plane[s] - plane[0] - all->along[s] * along - all->across[s] * across) / along), 2);
    return sum;
}

static double straightest_cone(const sample *all)
{
    double best = 0;
    for (int halvings = 0; halvings < 36; halvings++) {
        double step = ldexp(0.125, -halvings), centre = best, least = bend(all, best);
        for (int k = halvings ? -1 : -8; k <= (halvings ? 1 : 8); k++) {
            double n = fmin(fmax(centre + k * step, -1), 1), found = bend(all, n);
            if (found < least)
                least = found, best = n;
        }
    }
    return best;
}

/* Turns the cone until the lattice lies along its axes, by the least that does. A polar grid's rows become x.
 */
static candidate cone(const sample *all, tl_grid_fit_kind kind, double n)
{
    double middle = all->longitudes[SAMPLES / 2];
    double complex along = 0;
    for (int s = 0; s < SAMPLES; s += SIDE)
        along += on_cone(n, all->latitudes[s + END_OF_ROW], all->longitudes[s + END_OF_ROW] - middle) -
                 on_cone(n, all->latitudes[s], all->longitudes[s] - middle);
    double turn = kind == TL_FIT_POLAR ? carg(along) : remainder(carg(along), M_PI / 2);
    return rounded(all,
                   (candidate){.fit = {.kind = kind, TL_DEGREES(asin(n)), TL_DEGREES(middle + turn / n)}});
}

/* Rows or columns are circles around the pole. */
static candidate rotated(const sample *all, int along, int across)
{
    tl_vec pole = {0}, p[3];
    for (int line = 0; line < SIDE; line++) {
        for (int k = 0; k < 3; k++) {
            int s = line * across + k * (SIDE / 2) * along;
            p[k] = tl_unit(all->latitudes[s], all->longitudes[s]);
        }
        pole = tl_along(pole, 1, tl_cross(tl_along(p[1], -1, p[0]), tl_along(p[2], -1, p[0])));
    }
    tl_vec south = tl_along((tl_vec){0}, pole.z > 0 ? -1 : 1, pole);
    return rounded(all, (candidate){.fit = {.kind = TL_FIT_ROTATED,
                                            TL_DEGREES(atan2(south.z, hypot(south.x, south.y))),
                                            TL_DEGREES(atan2(south.y, south.x))}});
}

static candidate gaussian(tl_ctx *ctx, const sample *all, candidate regular)
{
    double n = round(M_PI / 2 / fabs(regular.fit.dy) - 0.25);
    candidate c = {{.kind = TL_FIT_GAUSSIAN},
                   regular.error < 0.1 ? tl_gaussian_latitudes(ctx, n) : NULL,
                   .error = INFINITY};
    if (!c.table)
        return c;
    c.fit.gaussian = (long)n;
    c = measure(all, c);
    /* The corners are on rows of the table, and none between them is left out. */
    double first = tl_gaussian_row(c.table, c.fit.gaussian, TL_DEGREES(all->latitudes[0]));
    c.error +=
        fabs(first - round(first)) + fabs(fabs(c.fit.dy) - 1) * (c.transposed ? all->columns : all->rows);
    return c;
}

static tl_vec place_of(tl_places places, size_t index)
{
    return tl_unit(TL_RADIANS(places.latitudes[index]), TL_RADIANS(places.longitudes[index]));
}

/* The first row of a flat list ends where it leaves its parallel or, if it is on none, where it jumps back.
 */
static size_t first_row_size(tl_places places)
{
    size_t size = 1;
    while (size < places.count && places.latitudes[size] == places.latitudes[0])
        size++;
    if (size > 1)
        return size;
    for (size = 2; size < places.count; size++) {
        tl_vec a = place_of(places, size - 2), b = place_of(places, size - 1), c = place_of(places, size);
        if (tl_dot(tl_along(b, -1, a), tl_along(c, -1, b)) < 0)
            break;
    }
    return size;
}

/* What makes on_cone, which is true at the equator, true at the cone's tangent. */
static double tangent_scale(double n)
{
    return sqrt(pow(1 + n, 1 + n) * pow(1 - n, 1 - n));
}

static void complete(tl_ctx *ctx, tl_places places, candidate c, tl_grid_fit *fit)
{
    *fit = c.fit;
    bool map = fit->kind == TL_FIT_MERCATOR || fit->kind == TL_FIT_POLAR || fit->kind == TL_FIT_LAMBERT;
    fit->rows = c.transposed ? places.columns : places.rows;
    fit->columns = c.transposed ? places.rows : places.columns;
    fit->order = TL_NEW(ctx, size_t, places.count);
    for (size_t p = 0; p < places.count; p++) {
        size_t i = p % fit->columns, j = p / fit->columns;
        i = fit->dx < 0 ? fit->columns - 1 - i : i;
        j = (c.table ? fit->dy > 0 : map && fit->dy < 0) ? fit->rows - 1 - j : j;
        fit->order[p] = c.transposed ? i * places.columns + j : j * places.columns + i;
    }
    for (int end = 0; end < 2; end++) {
        size_t index = fit->order[end ? places.count - 1 : 0];
        double *corner = end ? fit->last : fit->first;
        double complex turned =
            on_rotated(fit, TL_RADIANS(places.latitudes[index]), TL_RADIANS(places.longitudes[index]));
        corner[0] = fit->kind == TL_FIT_ROTATED ? TL_DEGREES(cimag(turned)) : places.latitudes[index];
        corner[1] = fit->kind == TL_FIT_ROTATED ? TL_DEGREES(creal(turned)) : places.longitudes[index];
        if (c.table)
            corner[0] = c.table[lround(tl_gaussian_row(c.table, fit->gaussian, corner[0]))];
    }
    double scale = map ? tangent_scale(sin(TL_RADIANS(fit->latitude))) : TL_DEGREES(1);
    fit->dx = scale * fabs(fit->dx);
    fit->dy = scale * fabs(fit->dy);
    size_t middle = (places.rows - 1) / 2 * places.columns + (places.columns - 1) / 2;
    fit->spacing = fmin(tl_chord(place_of(places, middle), place_of(places, middle + 1)),
                        tl_chord(place_of(places, middle), place_of(places, middle + places.columns)));
}

bool tl_grid_fit_find(tl_ctx *ctx, tl_places places, tl_grid_fit *fit)
{
    if (places.count < 4)
        return false;
    if (places.rows < 2 || places.columns < 2) {
        places.columns = first_row_size(places);
        places.rows = places.count / places.columns;
    }
    if (places.rows < 2 || places.rows * places.columns != places.count)
        return tl_gaussian_fit_reduced(ctx, places, fit);
    sample all = sample_of(places);
    candidate regular = measure(&all, (candidate){.fit = {.kind = TL_FIT_REGULAR}});
    /* The simplest come first. */
    const candidate candidates[] = {regular,
                                    gaussian(ctx, &all, regular),
                                    measure(&all, (candidate){.fit = {.kind = TL_FIT_MERCATOR}}),
                                    cone(&all, TL_FIT_POLAR, 1),
                                    cone(&all, TL_FIT_POLAR, -1),
                                    cone(&all, TL_FIT_LAMBERT, straightest_cone(&all)),
                                    rotated(&all, 1, SIDE),
                                    rotated(&all, SIDE, 1)};
    candidate best = regular;
    for (size_t c = 1; c < TL_COUNT(candidates); c++)
        if (!as_good(best, candidates[c]))
            best = candidates[c];
    if (!(best.error < 0.1))
        return tl_gaussian_fit_reduced(ctx, places, fit);
    complete(ctx, places, best, fit);
    return true;
}

void tl_grid_fit_project(const tl_grid_fit *fit, double latitude, double longitude, double *x, double *y)
{
    double n = sin(TL_RADIANS(fit->latitude)), east = TL_RADIANS(remainder(longitude - fit->longitude, 360));
    double complex at = fit->kind == TL_FIT_ROTATED
                            ? TL_DEGREES(1) * on_rotated(fit, TL_RADIANS(latitude), TL_RADIANS(longitude))
                            : tangent_scale(n) * (on_cone(n, TL_RADIANS(latitude), east) -
                                                  on_cone(n, TL_RADIANS(fit->latitude), 0));
    *x = creal(at);
    *y = cimag(at);
}

double tl_grid_fit_scale(const tl_grid_fit *fit)
{
    return fit->kind == TL_FIT_POLAR ? (1 + sin(TL_RADIANS(TL_POLAR_PARALLEL))) / 2 : 1;
}

double tl_grid_fit_radius(const tl_grid_fit *fit)
{
    static const double radii[] = {TL_USUAL_RADIUS, 6367470, 6371000, 6371200, 6370000, 6378137};
    for (size_t r = 0; r < TL_COUNT(radii); r++)
        if (fabs(remainder(fit->dx * tl_grid_fit_scale(fit) * radii[r], 1)) < 0.01)
            return radii[r];
    return TL_USUAL_RADIUS;
}
