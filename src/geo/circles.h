/* circles.h: a global grid as whole circles of latitude, on which spherical harmonics can be integrated. */
#pragma once
#include "base/ctx.h"

typedef struct {
    double latitude, first_longitude; /* radians */
    double weight;                    /* of the quadrature in the sine of latitude; all add up to 2 */
    size_t first, count;              /* its run of `order`; the points are evenly spaced */
} tl_circle;

typedef struct {
    tl_circle *items; /* from north to south */
    size_t count;
    int32_t *order; /* the numbers of the points, circle after circle, and eastwards on each */
    bool gaussian;  /* otherwise the latitudes are evenly spaced */
} tl_circles;

/* Recognises a Gaussian grid, whether regular, reduced or octahedral, and a grid of evenly spaced latitudes
 * that covers the globe. The points may be in any order. radians: [point, 2], latitude and longitude. The
 * result has no circles for any other grid. */
tl_circles tl_circles_find(tl_ctx *ctx, const float *radians, size_t count);
/* Whether circle i from either pole has 20 + 4 i points, on Gaussian latitudes. */
bool tl_circles_are_octahedral(const tl_circles *circles);
