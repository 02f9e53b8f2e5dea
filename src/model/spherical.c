/* A Fourier transform along each circle of latitude, and then a Legendre transform across them.
 *
 * The circles of a reduced grid differ in length. Bluestein's algorithm turns the Fourier transform of any
 * length n into a convolution, since 2 j m = j^2 + m^2 - (m - j)^2:
 *
 *     X_m = c_m sum_j (c_j x_j) conj(c_(m - j)),   with the chirp c_j = exp(-i pi j^2 / n)
 *
 * So all circles take one batch of FFTs of one size, where each would otherwise be a call of its own. */
#include "model/transform.h"

#include "base/ops.h"

#include <complex.h>
#include <math.h>

static int64_t longest_circle(const tl_transform *transform)
{
    size_t longest = 0;
    for (size_t i = 0; i < transform->circles.count; i++)
        longest = TL_MAX(longest, transform->circles.items[i].count);
    return (int64_t)longest;
}

/* The least size at which the convolution does not wrap round, and that has no prime factor above 5. */
static int64_t convolution_size(const tl_transform *transform)
{
    for (int64_t size = longest_circle(transform) + transform->truncation;; size++) {
        int64_t rest = size;
        for (int64_t factor = 2; factor <= 5; factor++)
            while (rest % factor == 0)
                rest /= factor;
        if (rest == 1)
            return size;
    }
}

tl_transform_cost tl_spherical_cost(const tl_transform *transform)
{
    int64_t circles = (int64_t)transform->circles.count, orders = transform->truncation + 1;
    int64_t size = convolution_size(transform), legendre = orders * orders * circles;
    return (tl_transform_cost){.table_bytes = 4 * legendre +
                                              8 * circles * (2 * longest_circle(transform) + size + orders),
                               .elements = 2 * circles * size,
                               .operations = 4 * (double)legendre};
}

static double complex chirp(int64_t j, size_t length)
{
    int64_t n = (int64_t)length;
    return cexp(-I * M_PI * (double)(j * j % (2 * n)) / (double)n);
}

/* The value of a table of complex numbers at one column of a circle's row. */
typedef double complex table_entry(const tl_transform *transform, const tl_circle *circle, int64_t column,
                                   int64_t columns);

static double complex chirp_in(const tl_transform *transform, const tl_circle *circle, int64_t column,
                               int64_t columns)
{
    (void)transform, (void)columns;
    return column < (int64_t)circle->count ? chirp(column, circle->count) : 0;
}

/* The columns beyond the truncation stand for the negative differences m - j. */
static double complex chirp_filter(const tl_transform *transform, const tl_circle *circle, int64_t column,
                                   int64_t columns)
{
    return conj(chirp(column <= transform->truncation ? column : columns - column, circle->count));
}

/* This also integrates along the circle from longitude 0, and drops the orders that it cannot resolve. */
static double complex chirp_out(const tl_transform *transform, const tl_circle *circle, int64_t order,
                                int64_t columns)
{
    (void)transform, (void)columns;
    if (2 * order > (int64_t)circle->count)
        return 0;
    return chirp(order, circle->count) * cexp(-I * (double)order * circle->first_longitude) * 2 * M_PI /
           (double)circle->count;
}

/* [circle, column], complex. */
static tl_tensor table_of(tl_ctx *ctx, const tl_transform *transform, table_entry *entry, int64_t columns,
                          ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t circles = (int64_t)transform->circles.count;
    float *pairs = TL_NEW(ctx, float, (size_t)(2 * circles * columns));
    for (int64_t i = 0; i < circles * columns; i++) {
        double complex value = entry(transform, &transform->circles.items[i / columns], i % columns, columns);
        pairs[2 * i] = (float)creal(value);
        pairs[2 * i + 1] = (float)cimag(value);
    }
    tl_tensor table = tl_from_floats(ctx, pairs, device, TL_SHAPE(circles, columns, 2));
    return tl_scope_return(ctx, scope, TL_OP("view_as_complex", TL_T(table)));
}

/* A short circle repeats its first point, which chirp_in then multiplies by zero. */
static tl_tensor padded_points(tl_ctx *ctx, const tl_transform *transform, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_circles *circles = &transform->circles;
    size_t longest = (size_t)longest_circle(transform), count = circles->count * longest;
    int64_t *points = TL_NEW(ctx, int64_t, count);
    for (size_t i = 0; i < count; i++) {
        const tl_circle *circle = &circles->items[i / longest];
        points[i] = circles->order[circle->first + (i % longest < circle->count ? i % longest : 0)];
    }
    return tl_scope_return(ctx, scope, tl_from_integers(ctx, points, device, (int64_t)count));
}

/* A denormal float would slow every product down, and adds nothing. */
static float without_underflow(double value)
{
    return fabs(value) < 1e-20 ? 0 : (float)value;
}

/* [order, degree, circle]: the associated Legendre functions, scaled so that the mean square of a harmonic
 * over the sphere is 1, times the circles' weights. */
static tl_tensor legendre_table(tl_ctx *ctx, const tl_transform *transform, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_circle *circles = transform->circles.items;
    size_t count = transform->circles.count, orders = (size_t)transform->truncation + 1;
    tl_tensor table = tl_zeros(ctx, TS_CPU, TL_SHAPE((int64_t)orders, (int64_t)orders, (int64_t)count));
    float *values = tl_floats(ctx, table);
    double *sines = TL_NEW(ctx, double, count), *sectoral = TL_NEW(ctx, double, count),
           *latest = TL_NEW(ctx, double, count), *earlier = TL_NEW(ctx, double, count);

    for (size_t order = 0; values && order < orders; order++) {
        double m = (double)order;
        for (size_t k = 0; k < count; k++) {
            sines[k] = sin(circles[k].latitude);
            sectoral[k] = order == 0 ? circles[k].weight
                                     : sectoral[k] * cos(circles[k].latitude) * sqrt((2 * m + 1) / (2 * m));
            latest[k] = sectoral[k];
            earlier[k] = 0;
        }
        for (size_t degree = order; degree < orders; degree++) {
            double n = (double)degree,
                   ahead = sqrt((4 * (n + 1) * (n + 1) - 1) / ((n + 1) * (n + 1) - m * m)),
                   behind = degree == order ? 0 : sqrt((n * n - m * m) / (4 * n * n - 1));
            for (size_t k = 0; k < count; k++) {
                values[(order * orders + degree) * count + k] = without_underflow(latest[k]);
                double next = ahead * (sines[k] * latest[k] - behind * earlier[k]);
                earlier[k] = latest[k];
                latest[k] = next;
            }
        }
    }
    return tl_scope_return(ctx, scope, tl_convert(ctx, table, TS_FLOAT32, device));
}

void tl_spherical_prepare(tl_ctx *ctx, tl_transform *transform, ts_device device)
{
    transform->padded_points = padded_points(ctx, transform, device);
    transform->chirp_in = table_of(ctx, transform, chirp_in, longest_circle(transform), device);
    transform->chirp_out = table_of(ctx, transform, chirp_out, transform->truncation + 1, device);
    transform->legendre = legendre_table(ctx, transform, device);

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor filter = table_of(ctx, transform, chirp_filter, convolution_size(transform), device);
    transform->chirp_filter = tl_scope_return(ctx, scope, TL_OP("fft_fft", TL_T(filter)));
}

/* From [field, point] to [field, circle, order]. */
static tl_tensor along_circles(tl_ctx *ctx, const tl_transform *transform, tl_tensor fields)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor x = tl_reshape(ctx, tl_gather(ctx, fields, 1, transform->padded_points),
                             TL_SHAPE(-1, (int64_t)transform->circles.count, longest_circle(transform)));
    x = TL_OP("fft_fft", TL_T(tl_mul(ctx, x, transform->chirp_in)), TL_I(convolution_size(transform)));
    x = TL_OP("fft_ifft", TL_T(tl_mul(ctx, x, transform->chirp_filter)));
    x = tl_mul(ctx, tl_narrow(ctx, x, 2, 0, transform->truncation + 1), transform->chirp_out);
    return tl_scope_return(ctx, scope, x);
}

tl_tensor tl_spherical_apply(tl_ctx *ctx, const tl_transform *transform, tl_tensor fields)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t orders = transform->truncation + 1, circles = (int64_t)transform->circles.count;

    /* For each order, one product takes the real and the imaginary parts of all fields. */
    tl_tensor x = TL_OP("view_as_real", TL_T(along_circles(ctx, transform, fields)));
    x = tl_reshape(ctx, TL_OP("permute", TL_T(x), TL_INTS(2, 1, 0, 3)), TL_SHAPE(orders, circles, -1));
    x = tl_reshape(ctx, TL_OP("bmm", TL_T(transform->legendre), TL_T(x)), TL_SHAPE(orders * orders, -1, 2));
    x = TL_OP("contiguous", TL_T(TL_OP("permute", TL_T(x), TL_INTS(1, 0, 2))));
    return tl_scope_return(ctx, scope, TL_OP("view_as_complex", TL_T(x)));
}
