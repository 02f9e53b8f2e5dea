/* atmosphere.h: a two-layer quasi-geostrophic atmosphere on the sphere (Phillips, 1956; Marshall and Molteni,
 * 1993).
 *
 * Heating keeps up a jet in each hemisphere, which is baroclinically unstable and breaks into travelling
 * highs and lows. Lengths are in Earth radii and times in units of 1 / Omega. */
#pragma once
#include "geo/harmonics.h"

/* The Earth's rotation, in radians a second. */
#define TL_OMEGA 7.292e-5
/* A unit of speed, in m/s. */
#define TL_SPEED (TL_OMEGA * 6.371e6)

enum { TL_UPPER, TL_LOWER, TL_LAYERS };

typedef struct tl_atmosphere tl_atmosphere;

/* The height of the ground in metres, at a latitude and a longitude in radians. */
typedef double tl_terrain(double latitude, double longitude);

tl_atmosphere *tl_atmosphere_new(tl_ctx *ctx, uint64_t seed, tl_terrain *terrain);
void tl_atmosphere_advance(tl_atmosphere *atmosphere, double seconds);
void tl_atmosphere_streamfunction(const tl_atmosphere *atmosphere, tl_spectrum psi[TL_LAYERS]);
