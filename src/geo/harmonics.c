#include "geo/harmonics.h"

#include <math.h>

/* The coefficient in the recurrence of the normalised associated Legendre functions. */
static double ratio(int m, int n)
{
    return sqrt((double)(n * n - m * m) / (4 * n * n - 1));
}

/* Fills the ring's Legendre functions and their slopes. */
static void tabulate(tl_ring *ring)
{
    double mu = sin(ring->latitude), cosine = cos(ring->latitude), diagonal = 1;
    for (int m = 0; m < TL_WAVES; m++) {
        double *p = ring->legendre[m];
        p[m] = diagonal;
        for (int n = m; n < TL_WAVES; n++) {
            double below = n > m ? ratio(m, n) * p[n - 1] : 0;
            p[n + 1] = (mu * p[n] - below) / ratio(m, n + 1);
            ring->slope[m][n] = ((n + 1) * below - n * ratio(m, n + 1) * p[n + 1]) / cosine;
        }
        diagonal *= cosine * sqrt((2.0 * m + 3) / (2 * m + 2));
    }
}

/* Adds the tables to rings whose places are set. */
static tl_rings complete(tl_ctx *ctx, tl_ring *rings, size_t n_rings)
{
    tl_rings all = {.rings = rings, .n_rings = n_rings};
    for (size_t r = 0; r < n_rings; r++)
        all.n_points += rings[r].count;

    all.turn = TL_NEW(ctx, double complex, all.n_points);
    double complex *turn = all.turn;
    for (tl_ring *ring = rings; ring < rings + n_rings; ring++) {
        tabulate(ring);
        for (size_t i = 0; i < ring->count; i++)
            *turn++ = cexp(I * (ring->first_longitude + (double)i * ring->spacing));
    }
    return all;
}

tl_rings tl_harmonics_gaussian_rings(tl_ctx *ctx, int n, size_t count)
{
    int degree = 2 * n;
    tl_ring *rings = TL_NEW(ctx, tl_ring, (size_t)degree);
    for (int r = 0; r < degree; r++) {
        /* Newton's method, to a root of the Legendre polynomial. */
        double x = cos(M_PI * (r + 0.75) / (degree + 0.5)), slope = 1;
        for (int iteration = 0; iteration < 8; iteration++) {
            double p = 1, before = 0;
            for (int k = 1; k <= degree; k++) {
                double next = ((2 * k - 1) * x * p - (k - 1) * before) / k;
                before = p;
                p = next;
            }
            slope = degree * (x * p - before) / (x * x - 1);
            x -= p / slope;
        }

        rings[r].count = count ? count : 20 + 4 * (size_t)TL_MIN(r, degree - 1 - r);
        rings[r].latitude = asin(x);
        rings[r].weight = 1 / ((1 - x * x) * slope * slope);
        rings[r].spacing = 2 * M_PI / (double)rings[r].count;
    }
    return complete(ctx, rings, (size_t)degree);
}

tl_rings tl_harmonics_box_rings(tl_ctx *ctx, double north, double west, double spacing, size_t rows,
                                size_t columns)
{
    tl_ring *rings = TL_NEW(ctx, tl_ring, rows);
    for (size_t r = 0; r < rows; r++)
        rings[r] = (tl_ring){.latitude = north - (double)r * spacing,
                             .first_longitude = west,
                             .spacing = spacing,
                             .count = columns};
    return complete(ctx, rings, rows);
}

/* The operator checks for infinities, which makes it several times slower. */
static double complex times(double complex a, double complex b)
{
    return (creal(a) * creal(b) - cimag(a) * cimag(b)) + (creal(a) * cimag(b) + cimag(a) * creal(b)) * I;
}

void tl_harmonics_synthesise(const tl_rings *rings, const tl_spectrum *spectrum, tl_derivative derivative,
                             double *values)
{
    const double complex *turn = rings->turn;
    for (const tl_ring *ring = rings->rings; ring < rings->rings + rings->n_rings; ring++) {
        double complex waves[TL_WAVES] = {0};
        for (int m = 0; m < TL_WAVES; m++) {
            for (int n = m; n < TL_WAVES; n++)
                waves[m] += spectrum->at[m][n] *
                            (derivative == TL_NORTHWARD ? ring->slope[m][n] : ring->legendre[m][n]);

            /* A wave above 0 also stands for its conjugate at -m. */
            double complex eastward = derivative == TL_EASTWARD ? I * (double)m / cos(ring->latitude) : 1;
            waves[m] *= (m > 0 ? 2 : 1) * eastward;
        }

        /* The Fourier series along the ring, by Horner's rule. */
        for (size_t i = 0; i < ring->count; i++, turn++) {
            double complex sum = 0;
            for (int m = TL_WAVES - 1; m >= 0; m--)
                sum = times(sum, *turn) + waves[m];
            *values++ = creal(sum);
        }
    }
}

void tl_harmonics_analyse(const tl_rings *rings, const double *values, tl_spectrum *spectrum)
{
    *spectrum = (tl_spectrum){0};
    const double complex *turn = rings->turn;
    for (const tl_ring *ring = rings->rings; ring < rings->rings + rings->n_rings; ring++) {
        double complex waves[TL_WAVES] = {0};
        for (size_t i = 0; i < ring->count; i++, turn++) {
            double complex term = *values++ * ring->weight / (double)ring->count;
            for (int m = 0; m < TL_WAVES; m++, term = times(term, conj(*turn)))
                waves[m] += term;
        }
        for (int m = 0; m < TL_WAVES; m++)
            for (int n = m; n < TL_WAVES; n++)
                spectrum->at[m][n] += waves[m] * ring->legendre[m][n];
    }
}
