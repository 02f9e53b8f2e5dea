/* Each kind of grid is tried on a sample of the points: its parameters are estimated, and the points should
 * then lie on an even lattice in its plane. */
#include "geo/grid_fit.h"

#include "geo/projection.h"
#include "geo/sphere.h"

#include <complex.h>

enum { SIDE = 9, SAMPLES = SIDE * SIDE, END_OF_ROW = SIDE - 1, LAST_ROW = SAMPLES - SIDE };

/* In cells. A candidate that is further off is no fit. */
static const double largest_error = 0.1;

/* 9 by 9 of the points, with the corners. Longitudes have no jumps. */
typedef struct {
    double latitudes[SAMPLES], longitudes[SAMPLES]; /* radians */
    double along[SAMPLES], across[SAMPLES]; /* from 0 to 1 along a row of the list, and across the rows */
    double columns, rows;                   /* of the whole list */
} sample;

typedef struct {
    tl_grid_fit fit;
    const double *table; /* of Gaussian latitudes; NULL for other kinds */
    bool transposed;     /* the list's rows run along y */
    double error;        /* the largest, in cells */
} candidate;

/* Takes the jumps out of a sample's longitudes, in radians. */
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
        size_t column = s % SIDE * (places.columns - 1) / (SIDE - 1);
        size_t row = s / SIDE * (places.rows - 1) / (SIDE - 1);
        all.latitudes[s] = TL_RADIANS(places.latitudes[row * places.columns + column]);
        all.longitudes[s] = TL_RADIANS(places.longitudes[row * places.columns + column]);
        all.along[s] = (double)column / (all.columns - 1);
        all.across[s] = (double)row / (all.rows - 1);
    }
    unwrap(all.longitudes);
    return all;
}

/* x + iy on the conformal cone whose angles are n times those of longitude: Mercator's map at 0, and the
 * polar ones at 1 and -1 (Snyder 1987, chapters 7, 15 and 21). The origin is on the equator, and angles are
 * in radians. PROJ cannot serve here, since the search for n passes smoothly through all three kinds. */
static double complex on_cone(double n, double latitude, double east)
{
    double complex mercator = east + I * asinh(tan(latitude));
    return fabs(n) < 1e-9 ? mercator : (cexp(I * n * mercator) - 1) / (I * n);
}

/* The rotated longitude and latitude of a place, all in degrees. `rotation` may be NULL, which gives NaN. */
static tl_xy rotate(tl_projection *rotation, double latitude, double longitude)
{
    return rotation ? tl_projection_forward(rotation, (tl_lat_lon){latitude, longitude}) : (tl_xy){NAN, NAN};
}

static tl_projection *rotation_of(tl_ctx *ctx, const tl_grid_fit *fit)
{
    return tl_projection_from_cf(ctx, tl_cf_maps_rotated(ctx, fit->latitude, fit->longitude));
}

static void project_rotated(tl_ctx *ctx, const sample *all, const tl_grid_fit *fit, double complex *plane)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_projection *rotation = rotation_of(ctx, fit);
    double x[SAMPLES], y[SAMPLES];
    for (int s = 0; s < SAMPLES; s++) {
        tl_xy point = rotate(rotation, TL_DEGREES(all->latitudes[s]), TL_DEGREES(all->longitudes[s]));
        x[s] = TL_RADIANS(point.x);
        y[s] = TL_RADIANS(point.y);
    }
    tl_scope_close(ctx, scope);

    unwrap(x);
    for (int s = 0; s < SAMPLES; s++)
        plane[s] = x[s] + I * y[s];
}

/* plane: [SAMPLES], x + iy in the candidate's own coordinates. */
static void project(tl_ctx *ctx, const sample *all, const candidate *c, double complex *plane)
{
    if (c->fit.kind == TL_FIT_ROTATED) {
        project_rotated(ctx, all, &c->fit, plane);
        return;
    }

    double n = sin(TL_RADIANS(c->fit.latitude));
    for (int s = 0; s < SAMPLES; s++) {
        double latitude = all->latitudes[s], longitude = all->longitudes[s];
        if (c->fit.kind == TL_FIT_REGULAR)
            plane[s] = longitude + I * latitude;
        else if (c->fit.kind == TL_FIT_GAUSSIAN)
            plane[s] = longitude - I * tl_gaussian_row(c->table, c->fit.gaussian, TL_DEGREES(latitude));
        else
            plane[s] = on_cone(n, latitude, longitude - TL_RADIANS(c->fit.longitude));
    }
}

/* Lays an even lattice through the first and last points, and measures how far the others are off. The result
 * has its steps, its direction and its error. */
static candidate measure(tl_ctx *ctx, const sample *all, candidate c)
{
    double complex plane[SAMPLES];
    project(ctx, all, &c, plane);

    double complex span = plane[SAMPLES - 1] - plane[0];
    c.transposed = fabs(creal(plane[END_OF_ROW] - plane[0])) < fabs(creal(plane[LAST_ROW] - plane[0]));
    c.fit.dx = creal(span) / ((c.transposed ? all->rows : all->columns) - 1);
    c.fit.dy = cimag(span) / ((c.transposed ? all->columns : all->rows) - 1);

    const double *x = c.transposed ? all->across : all->along, *y = c.transposed ? all->along : all->across;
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

/* Producers choose round angles. This measures the candidate with the roundest ones that fit as well. */
static candidate rounded(tl_ctx *ctx, const sample *all, candidate c)
{
    static const double units[] = {0.5, 0.1, 0.01, 0.001, 1e-6};
    candidate exact = measure(ctx, all, c);
    for (size_t u = 0; u < TL_COUNT(units); u++) {
        c.fit.latitude = units[u] * round(exact.fit.latitude / units[u]);
        c.fit.longitude = units[u] * round(exact.fit.longitude / units[u]);
        c = measure(ctx, all, c);
        if (as_good(c, exact))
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

/* The n that bends the lattice least: the best of 17 from -1 to 1, refined in ever smaller steps. */
static double straightest_cone(const sample *all)
{
    double best = 0;
    for (int halvings = 0; halvings < 36; halvings++) {
        double step = ldexp(0.125, -halvings), centre = best, least = bend(all, best);
        int reach = halvings == 0 ? 8 : 1;
        for (int k = -reach; k <= reach; k++) {
            double n = fmin(fmax(centre + k * step, -1), 1), found = bend(all, n);
            if (found < least) {
                least = found;
                best = n;
            }
        }
    }
    return best;
}

/* Turns the cone by the least angle that lays the lattice along its axes. A polar grid's rows become x. */
static candidate cone(tl_ctx *ctx, const sample *all, tl_grid_fit_kind kind, double n)
{
    double middle = all->longitudes[SAMPLES / 2];
    double complex along = 0;
    for (int s = 0; s < SAMPLES; s += SIDE)
        along += on_cone(n, all->latitudes[s + END_OF_ROW], all->longitudes[s + END_OF_ROW] - middle) -
                 on_cone(n, all->latitudes[s], all->longitudes[s] - middle);

    double turn = kind == TL_FIT_POLAR ? carg(along) : remainder(carg(along), M_PI / 2);
    tl_grid_fit fit = {
        .kind = kind, .latitude = TL_DEGREES(asin(n)), .longitude = TL_DEGREES(middle + turn / n)};
    return rounded(ctx, all, (candidate){.fit = fit});
}

/* The sample's lines are circles around the pole, so the normals of their planes point to it. `along` is the
 * stride within a line, and `across` that from one line to the next. */
static candidate rotated(tl_ctx *ctx, const sample *all, int along, int across)
{
    tl_vec pole = {0};
    for (int line = 0; line < SIDE; line++) {
        tl_vec p[3];
        for (int k = 0; k < 3; k++) {
            int s = line * across + k * (SIDE / 2) * along;
            p[k] = tl_unit(all->latitudes[s], all->longitudes[s]);
        }
        pole = tl_along(pole, 1, tl_cross(tl_along(p[1], -1, p[0]), tl_along(p[2], -1, p[0])));
    }

    tl_vec south = tl_along((tl_vec){0}, pole.z > 0 ? -1 : 1, pole);
    tl_grid_fit fit = {.kind = TL_FIT_ROTATED,
                       .latitude = TL_DEGREES(atan2(south.z, hypot(south.x, south.y))),
                       .longitude = TL_DEGREES(atan2(south.y, south.x))};
    return rounded(ctx, all, (candidate){.fit = fit});
}

/* A Gaussian grid is nearly regular, and the regular grid's step gives its number of rows. */
static candidate gaussian(tl_ctx *ctx, const sample *all, candidate regular)
{
    double n = round(M_PI / 2 / fabs(regular.fit.dy) - 0.25);
    candidate c = {.fit.kind = TL_FIT_GAUSSIAN, .error = INFINITY};
    c.table = regular.error < largest_error ? tl_gaussian_latitudes(ctx, n) : NULL;
    if (!c.table)
        return c;
    c.fit.gaussian = (long)n;
    c = measure(ctx, all, c);

    /* The corners must be on rows of the table, and none between them may be left out. */
    double first = tl_gaussian_row(c.table, c.fit.gaussian, TL_DEGREES(all->latitudes[0]));
    c.error +=
        fabs(first - round(first)) + fabs(fabs(c.fit.dy) - 1) * (c.transposed ? all->columns : all->rows);
    return c;
}

static candidate best_candidate(tl_ctx *ctx, const sample *all)
{
    candidate regular = measure(ctx, all, (candidate){.fit.kind = TL_FIT_REGULAR});

    /* The simplest come first, and win unless a later one is clearly better. */
    const candidate candidates[] = {gaussian(ctx, all, regular),
                                    measure(ctx, all, (candidate){.fit.kind = TL_FIT_MERCATOR}),
                                    cone(ctx, all, TL_FIT_POLAR, 1),
                                    cone(ctx, all, TL_FIT_POLAR, -1),
                                    cone(ctx, all, TL_FIT_LAMBERT, straightest_cone(all)),
                                    rotated(ctx, all, 1, SIDE),
                                    rotated(ctx, all, SIDE, 1)};
    candidate best = regular;
    for (size_t c = 0; c < TL_COUNT(candidates); c++)
        if (!as_good(best, candidates[c]))
            best = candidates[c];
    return best;
}

static tl_vec place_of(tl_places places, size_t index)
{
    return tl_unit(TL_RADIANS(places.latitudes[index]), TL_RADIANS(places.longitudes[index]));
}

/* A flat list's first row ends where it leaves its parallel or, if it is on none, where it jumps back. */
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

/* on_cone is true at the equator. This factor makes it true where the cone touches the Earth. */
static double tangent_scale(double n)
{
    return sqrt(pow(1 + n, 1 + n) * pow(1 - n, 1 - n));
}

static bool is_map(tl_grid_fit_kind kind)
{
    return kind == TL_FIT_MERCATOR || kind == TL_FIT_POLAR || kind == TL_FIT_LAMBERT;
}

/* Sets the fit's rows, columns and order, while its steps still have their signs. */
static void order_points(tl_ctx *ctx, tl_places places, const candidate *c, tl_grid_fit *fit)
{
    fit->rows = c->transposed ? places.columns : places.rows;
    fit->columns = c->transposed ? places.rows : places.columns;
    bool reverse_columns = fit->dx < 0;
    bool reverse_rows = fit->kind == TL_FIT_GAUSSIAN ? fit->dy > 0 : is_map(fit->kind) && fit->dy < 0;

    fit->order = TL_NEW(ctx, size_t, places.count);
    for (size_t p = 0; p < places.count; p++) {
        size_t column = p % fit->columns, row = p / fit->columns;
        if (reverse_columns)
            column = fit->columns - 1 - column;
        if (reverse_rows)
            row = fit->rows - 1 - row;
        fit->order[p] = c->transposed ? column * places.columns + row : row * places.columns + column;
    }
}

/* Sets `corner` to the latitude and longitude that the grid itself gives to a point of the list. */
static void describe_corner(tl_ctx *ctx, tl_places places, const candidate *c, size_t index, double corner[2])
{
    corner[0] = places.latitudes[index];
    corner[1] = places.longitudes[index];
    if (c->fit.kind == TL_FIT_GAUSSIAN) {
        corner[0] = c->table[lround(tl_gaussian_row(c->table, c->fit.gaussian, corner[0]))];
    } else if (c->fit.kind == TL_FIT_ROTATED) {
        tl_xy turned = rotate(rotation_of(ctx, &c->fit), corner[0], corner[1]);
        corner[0] = turned.y;
        corner[1] = turned.x;
    }
}

static tl_grid_fit complete(tl_ctx *ctx, tl_places places, const candidate *c)
{
    tl_grid_fit fit = c->fit;
    order_points(ctx, places, c, &fit);
    describe_corner(ctx, places, c, fit.order[0], fit.first);
    describe_corner(ctx, places, c, fit.order[places.count - 1], fit.last);

    double scale = is_map(fit.kind) ? tangent_scale(sin(TL_RADIANS(fit.latitude))) : TL_DEGREES(1);
    fit.dx = scale * fabs(fit.dx);
    fit.dy = scale * fabs(fit.dy);

    size_t middle = (places.rows - 1) / 2 * places.columns + (places.columns - 1) / 2;
    fit.spacing = fmin(tl_chord(place_of(places, middle), place_of(places, middle + 1)),
                       tl_chord(place_of(places, middle), place_of(places, middle + places.columns)));
    return fit;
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
        return tl_grid_fit_reduced(ctx, places, fit);

    sample all = sample_of(places);
    candidate best = best_candidate(ctx, &all);
    if (!(best.error < largest_error))
        return tl_grid_fit_reduced(ctx, places, fit);
    *fit = complete(ctx, places, &best);
    return true;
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
