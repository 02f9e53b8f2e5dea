/* forcings.h: the forcings that follow from place and time, as Anemoi takes them from earthkit. */
#pragma once
#include "base/ctx.h"

/* What is the same for all places. Angles are in radians. */
typedef struct {
    double year, day; /* how far each has gone */
    double declination, sun_hour;
} tl_moment;

tl_moment tl_moment_at(int64_t time);

typedef double tl_forcing(const tl_moment *moment, double latitude, double longitude);
/* NULL if no such forcing can be computed. */
tl_forcing *tl_forcing_named(const char *name);

/* Those that Anemoi's models usually have. */
enum { TL_USUAL_FORCINGS = 9 };
const char *tl_usual_forcing(int index);
