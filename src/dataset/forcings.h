/* forcings.h: the forcings that follow from place and time, as Anemoi takes them from earthkit. */
#pragma once
#include "base/ctx.h"

/* What the forcings need of a time. All members are angles in radians. */
typedef struct {
    double year, day;   /* how far the year and the day in UTC have gone, where 2 pi is a whole one */
    double declination; /* of the sun */
    double sun_hour;    /* the sun's hour angle at Greenwich */
} tl_moment;

tl_moment tl_moment_at(int64_t time);

/* The latitude and the longitude are in radians. */
typedef double tl_forcing(const tl_moment *moment, double latitude, double longitude);
/* NULL if no forcing of this name can be computed. */
tl_forcing *tl_forcing_named(const char *name);

/* The names of the computed forcings that Anemoi's models usually have. */
enum { TL_USUAL_FORCINGS = 9 };
const char *tl_forcing_usual_name(int index);
