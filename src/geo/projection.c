/* The cones follow Snyder, Map Projections: A Working Manual, chapters 15 and 21. */
#include "geo/projection.h"

#include <math.h>

static const double degree = M_PI / 180;

/* The radius of a parallel, over that of the equator. */
static double parallel_radius(double e, double latitude)
{
    return cos(latitude) / sqrt(1 - pow(e * sin(latitude), 2));
}

static double flattening_term(double e, double latitude)
{
    return pow((1 - e * sin(latitude)) / (1 + e * sin(latitude)), e / 2);
}

/* The tangent of half the conformal distance from the pole. */
static double from_pole(double e, double latitude)
{
    return tan(M_PI / 4 - latitude / 2) / flattening_term(e, latitude);
}

tl_cone tl_cone_new(double major, double minor, const double parallels[2], double meridian, double true_at)
{
    double sign = parallels[0] + parallels[1] < 0 ? -1 : 1, e = sqrt(1 - pow(minor / major, 2));
    double a = sign * parallels[0] * degree, b = sign * parallels[1] * degree;
    double n = fabs(a - b) < 1e-9 ? sin(a)
                                  : log(parallel_radius(e, a) / parallel_radius(e, b)) /
                                        log(from_pole(e, a) / from_pole(e, b));
    a = isnan(true_at) ? a : fabs(true_at) * degree;
    double factor = a > M_PI / 2 - 1e-9 ? 2 / sqrt(pow(1 + e, 1 + e) * pow(1 - e, 1 - e))
                                        : parallel_radius(e, a) / (n * pow(from_pole(e, a), n));
    return (tl_cone){n, major * factor, e, meridian, sign};
}

void tl_cone_project(const tl_cone *cone, double latitude, double longitude, double *x, double *y)
{
    double radius = cone->radius *
                    pow(fmax(from_pole(cone->eccentricity, cone->sign * latitude * degree), 0), cone->cone),
           angle = cone->cone * remainder(longitude - cone->meridian, 360) * degree;
    *x = radius * sin(angle);
    *y = -cone->sign * radius * cos(angle);
}

void tl_cone_place(const tl_cone *cone, double x, double y, double *latitude, double *longitude)
{
    double t = pow(hypot(x, y) / cone->radius, 1 / cone->cone), found = M_PI / 2 - 2 * atan(t);
    for (int i = 0; cone->eccentricity > 0 && i < 6; i++)
        found = M_PI / 2 - 2 * atan(t * flattening_term(cone->eccentricity, found));
    *latitude = cone->sign * found / degree;
    *longitude = cone->meridian + atan2(x, -cone->sign * y) / cone->cone / degree;
}

void tl_unrotate(double pole_latitude, double pole_longitude, double *latitude, double *longitude)
{
    double pole = pole_latitude * degree, y = *latitude * degree, x = *longitude * degree;
    double up = sin(pole) * sin(y) + cos(pole) * cos(y) * cos(x),
           towards = cos(pole) * sin(y) - sin(pole) * cos(y) * cos(x), aside = -cos(y) * sin(x);
    *latitude = atan2(up, hypot(towards, aside)) / degree;
    *longitude = pole_longitude + atan2(aside, towards) / degree;
}
