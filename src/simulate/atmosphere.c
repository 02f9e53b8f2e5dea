#include "simulate/atmosphere.h"

#include "base/random.h"

#include <math.h>

/* 64 by 32 points carry products of the waves without aliasing. */
enum { HALF_RINGS = 16, LONGITUDES = 64, POINTS = 2 * HALF_RINGS * LONGITUDES };

#define PER_DAY (1 / (86400 * TL_OMEGA))
/* The coupling of the layers, for a Rossby radius of 580 km; and rates of heating, surface drag and, at the
 * shortest wave, diffusion. */
static const double coupling = 60, heating = PER_DAY / 20, drag = PER_DAY / 3, diffusion = PER_DAY;

/* Potential vorticity without the parts that stand still. */
typedef struct {
    tl_spectrum q[TL_LAYERS];
} state;

struct tl_atmosphere {
    tl_rings grid;
    state now;
    tl_spectrum fixed[TL_LAYERS]; /* the planet's vorticity, and the terrain's */
    tl_spectrum radiative;        /* the difference of streamfunctions that heating aims at */
};

/* Over the zonal wavenumber m and the total wavenumber n. */
#define EACH_WAVE                                                                                            \
    for (int m = 0; m < TL_WAVES; m++)                                                                       \
        for (int n = TL_MAX(m, 1); n < TL_WAVES; n++)

static void invert(const state *s, tl_spectrum psi[TL_LAYERS])
{
    psi[TL_UPPER] = psi[TL_LOWER] = (tl_spectrum){0};
    EACH_WAVE
    {
        double complex upper = s->q[TL_UPPER].at[m][n], lower = s->q[TL_LOWER].at[m][n];
        double complex mean = -(upper + lower) / (2.0 * n * (n + 1)),
                       half = -(upper - lower) / (2 * (n * (n + 1) + 2 * coupling));
        psi[TL_UPPER].at[m][n] = mean + half;
        psi[TL_LOWER].at[m][n] = mean - half;
    }
}

static void advect(const tl_atmosphere *a, const tl_spectrum *psi, tl_spectrum q, const tl_spectrum *fixed,
                   tl_spectrum *rate)
{
    double psi_east[POINTS], psi_north[POINTS], q_east[POINTS], q_north[POINTS];
    EACH_WAVE
    q.at[m][n] += fixed->at[m][n];
    tl_synthesise(&a->grid, psi, TL_EASTWARD, psi_east);
    tl_synthesise(&a->grid, psi, TL_NORTHWARD, psi_north);
    tl_synthesise(&a->grid, &q, TL_EASTWARD, q_east);
    tl_synthesise(&a->grid, &q, TL_NORTHWARD, q_north);
    for (int i = 0; i < POINTS; i++)
        q_east[i] = psi_north[i] * q_east[i] - psi_east[i] * q_north[i];
    tl_analyse(&a->grid, q_east, rate);
}

static void tendency(const tl_atmosphere *a, const state *s, state *rate)
{
    tl_spectrum psi[TL_LAYERS];
    invert(s, psi);
    for (int layer = 0; layer < TL_LAYERS; layer++) {
        advect(a, &psi[layer], s->q[layer], &a->fixed[layer], &rate->q[layer]);
        EACH_WAVE
        {
            double complex warming =
                heating * coupling *
                (psi[TL_UPPER].at[m][n] - psi[TL_LOWER].at[m][n] - a->radiative.at[m][n]);
            double shortness = n * (n + 1.0) / (TL_WAVES * (TL_WAVES - 1));
            rate->q[layer].at[m][n] +=
                (layer == TL_UPPER ? warming : drag * n * (n + 1) * psi[TL_LOWER].at[m][n] - warming) -
                diffusion * pow(shortness, 4) * s->q[layer].at[m][n];
        }
    }
}

static void add_scaled(state *to, double factor, const state *rate)
{
    for (int layer = 0; layer < TL_LAYERS; layer++)
        EACH_WAVE
    to->q[layer].at[m][n] += factor * rate->q[layer].at[m][n];
}

/* Runge-Kutta of the fourth order, in steps of at most two hours. */
void tl_atmosphere_advance(tl_atmosphere *a, double seconds)
{
    static const double ahead[] = {0, 0.5, 0.5, 1}, share[] = {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6};
    int steps = (int)ceil(seconds / 7200);
    for (int step = 0; step < steps; step++) {
        double dt = seconds / steps * TL_OMEGA;
        state start = a->now, rate = {0};
        for (int stage = 0; stage < 4; stage++) {
            state trial = start;
            add_scaled(&trial, ahead[stage] * dt, &rate);
            tendency(a, &trial, &rate);
            add_scaled(&a->now, share[stage] * dt, &rate);
        }
    }
}

void tl_atmosphere_streamfunction(const tl_atmosphere *atmosphere, tl_spectrum psi[TL_LAYERS])
{
    invert(&atmosphere->now, psi);
}

tl_atmosphere *tl_atmosphere_new(tl_ctx *ctx, uint64_t seed,
                                 double (*terrain)(double latitude, double longitude))
{
    tl_atmosphere *a = TL_NEW(ctx, tl_atmosphere, 1);
    a->grid = tl_gaussian_rings(ctx, HALF_RINGS, LONGITUDES);
    double planet[POINTS], ground[POINTS], jet[POINTS];
    for (int i = 0; i < POINTS; i++) {
        double latitude = a->grid.rings[i / LONGITUDES].latitude;
        planet[i] = 2 * sin(latitude);
        ground[i] = planet[i] * (1 + terrain(latitude, carg(a->grid.turn[i])) / 9000);
        jet[i] =
            -35 / TL_SPEED * (latitude / 2 - sin(4 * latitude) / 8); /* a shear of 35 m/s sin^2(2 latitude) */
    }
    tl_analyse(&a->grid, planet, &a->fixed[TL_UPPER]);
    tl_analyse(&a->grid, ground, &a->fixed[TL_LOWER]);
    tl_analyse(&a->grid, jet, &a->radiative);
    tl_random random = tl_random_stream(seed, 0);
    EACH_WAVE
    {
        a->now.q[TL_UPPER].at[m][n] = -(n * (n + 1) + coupling) * 0.7 * a->radiative.at[m][n];
        a->now.q[TL_LOWER].at[m][n] =
            coupling * 0.7 * a->radiative.at[m][n] + (m > 0 ? tl_random_uniform(&random, -0.01, 0.01) : 0);
    }
    return a;
}
