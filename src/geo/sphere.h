/* sphere.h: places on the unit sphere. Distances are chords unless they are called arcs. */
#pragma once
#include <math.h>

#define TL_EARTH_KM 6371.0
#define TL_RADIANS(degrees) ((degrees) * (M_PI / 180))
#define TL_DEGREES(radians) ((radians) * (180 / M_PI))
/* 13 m. Graphs hold float32 radians, which are good to about a quarter of this. */
#define TL_SAME_PLACE 2e-6

typedef struct {
    double x, y, z;
} tl_vec;

/* The unit vector of a place. The angles are in radians. */
static inline tl_vec tl_unit(double latitude, double longitude)
{
    return (tl_vec){cos(latitude) * cos(longitude), cos(latitude) * sin(longitude), sin(latitude)};
}

static inline double tl_dot(tl_vec a, tl_vec b)
{
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

static inline tl_vec tl_cross(tl_vec a, tl_vec b)
{
    return (tl_vec){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

/* a + factor b */
static inline tl_vec tl_along(tl_vec a, double factor, tl_vec b)
{
    return (tl_vec){a.x + factor * b.x, a.y + factor * b.y, a.z + factor * b.z};
}

static inline double tl_length(tl_vec a)
{
    return sqrt(tl_dot(a, a));
}

static inline tl_vec tl_normalise(tl_vec a)
{
    return tl_along((tl_vec){0}, 1 / tl_length(a), a);
}

static inline double tl_chord(tl_vec a, tl_vec b)
{
    return tl_length(tl_along(a, -1, b));
}

static inline double tl_arc(tl_vec a, tl_vec b)
{
    return 2 * asin(fmin(tl_chord(a, b) / 2, 1));
}
