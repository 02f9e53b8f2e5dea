#include "simulate/atmosphere.h"

#include "base/random.h"

#include <math.h>

/* 64 by 32 points carry products of the waves without aliasing. */
enum { HALF_RINGS = 16, LONGITUDES = 64, POINTS = 2 * HALF_RINGS * LONGITUDES };

#define PER_DAY (1 / (86400 * TL_OMEGA))
static const double coupling = 60;          /* of the layers, for a Rossby radius of 580 km */
static const double heating = PER_DAY / 20; /* the rate of relaxation towards radiative equilibrium */
static const double drag = PER_DAY / 3;     /* the rate of friction in the lower layer */
static const double diffusion = PER_DAY;    /* the rate of damping of the shortest wave */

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

/* A spectrum has the zonal wavenumbers m, each with the total wavenumbers n from this one on. The global mean
 * is left out. */
static int first_n(int m)
{
    return TL_MAX(m, 1);
}

/* Finds the streamfunctions that have this potential vorticity. */
static void invert(const state *s, tl_spectrum psi[TL_LAYERS])
{
    psi[TL_UPPER] = (tl_spectrum){0};
    psi[TL_LOWER] = (tl_spectrum){0};
    for (int m = 0; m < TL_WAVES; m++) {
        for (int n = first_n(m); n < TL_WAVES; n++) {
            double complex upper = s->q[TL_UPPER].at[m][n], lower = s->q[TL_LOWER].at[m][n];
            double complex barotropic = -(upper + lower) / (2.0 * n * (n + 1));
            double complex baroclinic = -(upper - lower) / (2 * (n * (n + 1) + 2 * coupling));
            psi[TL_UPPER].at[m][n] = barotropic + baroclinic;
            psi[TL_LOWER].at[m][n] = barotropic - baroclinic;
        }
    }
}

/* rate = -J(psi, q + fixed), where the Jacobian J is taken on the grid. */
static void advect(const tl_atmosphere *a, const tl_spectrum *psi, tl_spectrum q, const tl_spectrum *fixed,
                   tl_spectrum *rate)
{
    for (int m = 0; m < TL_WAVES; m++)
        for (int n = first_n(m); n < TL_WAVES; n++)
            q.at[m][n] += fixed->at[m][n];

    double psi_east[POINTS], psi_north[POINTS], q_east[POINTS], q_north[POINTS];
    tl_harmonics_synthesise(&a->grid, psi, TL_EASTWARD, psi_east);
    tl_harmonics_synthesise(&a->grid, psi, TL_NORTHWARD, psi_north);
    tl_harmonics_synthesise(&a->grid, &q, TL_EASTWARD, q_east);
    tl_harmonics_synthesise(&a->grid, &q, TL_NORTHWARD, q_north);

    double advection[POINTS];
    for (int i = 0; i < POINTS; i++)
        advection[i] = psi_north[i] * q_east[i] - psi_east[i] * q_north[i];
    tl_harmonics_analyse(&a->grid, advection, rate);
}

static void tendency(const tl_atmosphere *a, const state *s, state *rate)
{
    tl_spectrum psi[TL_LAYERS];
    invert(s, psi);
    for (int layer = 0; layer < TL_LAYERS; layer++)
        advect(a, &psi[layer], s->q[layer], &a->fixed[layer], &rate->q[layer]);

    for (int m = 0; m < TL_WAVES; m++) {
        for (int n = first_n(m); n < TL_WAVES; n++) {
            double complex upper = psi[TL_UPPER].at[m][n], lower = psi[TL_LOWER].at[m][n];
            double complex warming = heating * coupling * (upper - lower - a->radiative.at[m][n]);
            double complex friction = drag * n * (n + 1) * lower;
            double damping = diffusion * pow(n * (n + 1.0) / (TL_WAVES * (TL_WAVES - 1)), 4);

            rate->q[TL_UPPER].at[m][n] += warming - damping * s->q[TL_UPPER].at[m][n];
            rate->q[TL_LOWER].at[m][n] += friction - warming - damping * s->q[TL_LOWER].at[m][n];
        }
    }
}

static void add_scaled(state *to, double factor, const state *rate)
{
    for (int layer = 0; layer < TL_LAYERS; layer++)
        for (int m = 0; m < TL_WAVES; m++)
            for (int n = first_n(m); n < TL_WAVES; n++)
                to->q[layer].at[m][n] += factor * rate->q[layer].at[m][n];
}

/* The classic Runge-Kutta method of the fourth order. */
static void take_step(tl_atmosphere *a, double dt)
{
    static const double nodes[] = {0, 0.5, 0.5, 1}, weights[] = {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6};
    state start = a->now, rate = {0};
    for (size_t stage = 0; stage < TL_COUNT(nodes); stage++) {
        state trial = start;
        add_scaled(&trial, nodes[stage] * dt, &rate);
        tendency(a, &trial, &rate);
        add_scaled(&a->now, weights[stage] * dt, &rate);
    }
}

void tl_atmosphere_advance(tl_atmosphere *a, double seconds)
{
    const double longest_step = 7200;
    int steps = (int)ceil(seconds / longest_step);
    for (int step = 0; step < steps; step++)
        take_step(a, seconds / steps * TL_OMEGA);
}

void tl_atmosphere_streamfunction(const tl_atmosphere *atmosphere, tl_spectrum psi[TL_LAYERS])
{
    invert(&atmosphere->now, psi);
}

static void set_boundary_conditions(tl_atmosphere *a, tl_terrain *terrain)
{
    const double scale_height = 9000;
    double planet[POINTS], ground[POINTS], jet[POINTS];
    for (int i = 0; i < POINTS; i++) {
        double latitude = a->grid.rings[i / LONGITUDES].latitude;
        planet[i] = 2 * sin(latitude);
        ground[i] = planet[i] * (1 + terrain(latitude, carg(a->grid.turn[i])) / scale_height);
        /* The streamfunction of a shear of 35 m/s times sin^2(2 latitude). */
        jet[i] = -35 / TL_SPEED * (latitude / 2 - sin(4 * latitude) / 8);
    }

    tl_harmonics_analyse(&a->grid, planet, &a->fixed[TL_UPPER]);
    tl_harmonics_analyse(&a->grid, ground, &a->fixed[TL_LOWER]);
    tl_harmonics_analyse(&a->grid, jet, &a->radiative);
}

/* The upper layer has 70% of the jet, and the lower one is at rest but for small random waves. */
static void set_initial_state(tl_atmosphere *a, uint64_t seed)
{
    tl_random random = tl_random_stream(seed, 0);
    for (int m = 0; m < TL_WAVES; m++) {
        for (int n = first_n(m); n < TL_WAVES; n++) {
            double noise = m > 0 ? tl_random_uniform(&random, -0.01, 0.01) : 0;
            a->now.q[TL_UPPER].at[m][n] = -(n * (n + 1) + coupling) * 0.7 * a->radiative.at[m][n];
            a->now.q[TL_LOWER].at[m][n] = coupling * 0.7 * a->radiative.at[m][n] + noise;
        }
    }
}

tl_atmosphere *tl_atmosphere_new(tl_ctx *ctx, uint64_t seed, tl_terrain *terrain)
{
    tl_atmosphere *a = TL_NEW(ctx, tl_atmosphere, 1);
    a->grid = tl_harmonics_gaussian_rings(ctx, HALF_RINGS, LONGITUDES);
    set_boundary_conditions(a, terrain);
    set_initial_state(a, seed);
    return a;
}
