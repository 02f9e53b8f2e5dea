#include "geo/circles.h"

#include "geo/grid_fit.h"
#include "geo/sphere.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_CIRCLES = 8192 };

/* Radians. Latitudes that are nearer than this are those of one circle. */
static const double same_latitude = 2e-5;
/* The share of the spacing by which a point may be off its place, since files round coordinates. */
static const double slack = 0.03;

typedef struct {
    double key;
    int32_t point;
} keyed_point;

static int by_key(const void *one, const void *other)
{
    const keyed_point *a = one, *b = other;
    return a->key != b->key ? TL_COMPARE(a->key, b->key) : TL_COMPARE(a->point, b->point);
}

/* Sorts the circle's points eastwards. Returns whether they are evenly spaced all the way round. */
static bool order_circle(tl_circle *circle, keyed_point *points, const float *radians)
{
    double spacing = 2 * M_PI / (double)circle->count;
    for (size_t i = 0; i < circle->count; i++) {
        double longitude = radians[2 * (size_t)points[i].point + 1];
        points[i].key = longitude - 2 * M_PI * floor((longitude + slack * spacing) / (2 * M_PI));
    }
    qsort(points, circle->count, sizeof *points, by_key);

    circle->first_longitude = points[0].key;
    for (size_t i = 0; i < circle->count; i++)
        if (fabs(points[i].key - points[0].key - (double)i * spacing) > slack * spacing)
            return false;
    return true;
}

/* Without weights. It has no circles unless each is whole. */
static tl_circles group_points(tl_ctx *ctx, const float *radians, size_t count)
{
    tl_circles found = {.items = TL_NEW(ctx, tl_circle, TL_MIN(count, MAX_CIRCLES)),
                        .order = TL_NEW(ctx, int32_t, count)};
    tl_scope scope = tl_scope_open(ctx);
    keyed_point *points = TL_NEW(ctx, keyed_point, count);
    for (size_t i = 0; i < count; i++)
        points[i] = (keyed_point){.key = -radians[2 * i], .point = (int32_t)i};
    qsort(points, count, sizeof *points, by_key);

    size_t first = 0;
    while (first < count && found.count < MAX_CIRCLES) {
        tl_circle circle = {.latitude = -points[first].key, .first = first, .count = 1};
        while (first + circle.count < count &&
               points[first + circle.count].key - points[first].key < same_latitude)
            circle.count++;
        if (!order_circle(&circle, points + first, radians))
            break;
        found.items[found.count++] = circle;
        first += circle.count;
    }

    for (size_t i = 0; i < count; i++)
        found.order[i] = points[i].point;
    tl_scope_close(ctx, scope);
    return first == count ? found : (tl_circles){0};
}

/* The Legendre polynomial of this degree. */
static double legendre(size_t degree, double x)
{
    double before = 0, value = 1;
    for (size_t i = 1; i <= degree; i++) {
        double n = (double)i, next = ((2 * n - 1) * x * value - (n - 1) * before) / n;
        before = value;
        value = next;
    }
    return value;
}

static bool is_near(const tl_circles *circles, size_t index, double latitude)
{
    return fabs(circles->items[index].latitude - latitude) < slack * M_PI / (double)circles->count;
}

/* Each of these two gives the circles exact latitudes and their weights, if they are of its kind. */

static bool fit_gaussian(tl_ctx *ctx, const tl_circles *circles)
{
    size_t n = circles->count;
    const double *degrees = n % 2 == 0 ? tl_gaussian_latitudes(ctx, (double)n / 2) : NULL;
    for (size_t i = 0; i < n; i++)
        if (!degrees || !is_near(circles, i, TL_RADIANS(degrees[i])))
            return false;

    for (size_t i = 0; i < n; i++) {
        double latitude = TL_RADIANS(degrees[i]), x = sin(latitude);
        circles->items[i].latitude = latitude;
        circles->items[i].weight = 2 * (1 - x * x) / pow((double)n * legendre(n - 1, x), 2);
    }
    return true;
}

/* Circle i is (i + offset) / gaps of the way from pole to pole. With circles at the poles, the weights are
 * those of Clenshaw and Curtis, and with the first circle half a gap from the pole they are Fejér's. */
static bool fit_even(const tl_circles *circles, size_t gaps, double offset)
{
    for (size_t i = 0; i < circles->count; i++)
        if (!is_near(circles, i, M_PI / 2 - M_PI * ((double)i + offset) / (double)gaps))
            return false;

    for (size_t i = 0; i < circles->count; i++) {
        double colatitude = M_PI * ((double)i + offset) / (double)gaps, sum = 1;
        for (size_t j = 1; 2 * j <= gaps; j++)
            sum -= (2 * j == gaps ? 1 : 2) * cos(2 * (double)j * colatitude) / (double)(4 * j * j - 1);
        bool is_pole = offset == 0 && (i == 0 || i == gaps);
        circles->items[i].latitude = M_PI / 2 - colatitude;
        circles->items[i].weight = (is_pole ? 1 : 2) * sum / (double)gaps;
    }
    return true;
}

tl_circles tl_circles_find(tl_ctx *ctx, const float *radians, size_t count)
{
    tl_circles circles = group_points(ctx, radians, count);
    if (circles.count < 4)
        return (tl_circles){0};

    circles.gaussian = fit_gaussian(ctx, &circles);
    bool fits = circles.gaussian || fit_even(&circles, circles.count - 1, 0) ||
                fit_even(&circles, circles.count, 0.5);
    return fits ? circles : (tl_circles){0};
}

bool tl_circles_are_octahedral(const tl_circles *circles)
{
    for (size_t i = 0; i < circles->count; i++)
        if (circles->items[i].count != 20 + 4 * TL_MIN(i, circles->count - 1 - i))
            return false;
    return circles->gaussian;
}
