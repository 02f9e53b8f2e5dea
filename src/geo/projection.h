/* projection.h: from the coordinates of a map to places. Angles are in degrees, and lengths in metres. */
#pragma once

/* A conformal cone: Lambert's, or with both parallels at a pole the polar stereographic map. */
typedef struct {
    double cone, radius, eccentricity, meridian;
    double sign; /* -1 in the south */
} tl_cone;

/* `true_at` is the latitude at which a polar stereographic map has no distortion; NaN for Lambert's. */
tl_cone tl_cone_new(double major, double minor, const double parallels[2], double meridian, double true_at);
/* x and y count from the apex. */
void tl_cone_project(const tl_cone *cone, double latitude, double longitude, double *x, double *y);
void tl_cone_place(const tl_cone *cone, double x, double y, double *latitude, double *longitude);

/* Turns a rotated latitude and longitude into true ones, given the place of the rotated north pole. */
void tl_unrotate(double pole_latitude, double pole_longitude, double *latitude, double *longitude);
