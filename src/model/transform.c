#include "model/transform.h"

#include "base/ops.h"

#include <math.h>

const char *const tl_transform_names[TL_TRANSFORMS] = {[TL_FFT] = "fft", [TL_DCT] = "dct", [TL_SHT] = "sht"};

int64_t tl_transform_coefficients(const tl_transform *transform)
{
    int64_t degrees = transform->truncation + 1;
    return transform->kind == TL_SHT ? degrees * degrees : transform->rows * transform->columns;
}

/* On a plane, a band is as wide as the slowest wave along the shorter side. The corners of the spectrum fall
 * into the last band. */
int64_t tl_transform_bands(const tl_transform *transform)
{
    if (transform->kind == TL_SHT)
        return transform->truncation + 1;
    int64_t side = TL_MIN(transform->rows, transform->columns);
    return transform->kind == TL_FFT ? side / 2 + 1 : side;
}

/* The Fourier transform of a real field is symmetric, so half of its columns stand for all. */
static int64_t kept_columns(const tl_transform *transform)
{
    return transform->kind == TL_FFT ? transform->columns / 2 + 1 : transform->columns;
}

tl_transform_cost tl_transform_cost_of(const tl_transform *transform)
{
    if (transform->kind == TL_SHT)
        return tl_spherical_cost(transform);

    enum { BYTES_OF_COEFFICIENT = 20 };
    int64_t rows = transform->rows, columns = transform->columns;
    tl_transform_cost cost = {.table_bytes = BYTES_OF_COEFFICIENT * rows * kept_columns(transform),
                              .elements = rows * (columns + 2)};
    if (transform->kind == TL_DCT) {
        cost.table_bytes += 4 * (rows * rows + columns * columns);
        cost.operations = 2 * (double)(rows * columns) * (double)(rows + columns);
    }
    return cost;
}

/* In cycles per grid length, and rounded as PyTorch's fftfreq rounds it. */
static float frequency(const tl_transform *transform, int64_t index, int64_t size)
{
    if (transform->kind == TL_DCT)
        return (float)index / (float)(2 * size);
    return (float)TL_MIN(index, size - index) * (float)(1 / (double)size);
}

/* Each product is rounded before the sum, so that coefficients on the low-pass filter's edge fall on the same
 * side as Anemoi's. */
static float total_frequency(const tl_transform *transform, int64_t row, int64_t column)
{
    float y = frequency(transform, row, transform->rows),
          x = frequency(transform, column, transform->columns);
    volatile float yy = y * y, xx = x * x;
    return sqrtf(yy + xx);
}

/* How many coefficients of the whole transform this one stands for. */
static float multiplicity(const tl_transform *transform, int64_t column)
{
    return transform->kind == TL_FFT && column > 0 && 2 * column < transform->columns ? 2 : 1;
}

/* The factor on a coefficient's square with which all add up to the field's mean square. */
static float parseval_factor(const tl_transform *transform, int64_t row, int64_t column)
{
    float points = (float)(transform->rows * transform->columns), factor = multiplicity(transform, column);
    if (transform->kind == TL_DCT)
        factor = (row == 0 ? 0.25F : 0.5F) * (column == 0 ? 0.25F : 0.5F);
    return factor / points / points;
}

/* [wavenumber, point] of the cosine transform of type II, without normalisation. */
static tl_tensor cosines(tl_ctx *ctx, int64_t size, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    float *values = TL_NEW(ctx, float, (size_t)(size * size));
    for (int64_t k = 0; k < size; k++)
        for (int64_t i = 0; i < size; i++)
            values[k * size + i] = (float)(2 * cos(M_PI * (double)(k * (2 * i + 1)) / (double)(2 * size)));
    return tl_scope_return(ctx, scope, tl_from_floats(ctx, values, device, TL_SHAPE(size, size)));
}

static void prepare_plane(tl_ctx *ctx, tl_transform *transform, ts_device device)
{
    int64_t columns = kept_columns(transform), count = transform->rows * columns;
    int64_t bands = tl_transform_bands(transform);
    float bands_per_cycle =
        (float)(transform->kind == TL_FFT ? TL_MIN(transform->rows, transform->columns) : 2 * bands);

    float *mask = TL_NEW(ctx, float, (size_t)count), *shares = TL_NEW(ctx, float, (size_t)count),
          *powers = TL_NEW(ctx, float, (size_t)count);
    int64_t *band = TL_NEW(ctx, int64_t, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        float total = total_frequency(transform, i / columns, i % columns);
        mask[i] = total < 0.5F ? 1 : 0;
        shares[i] = multiplicity(transform, i % columns) / (float)tl_transform_coefficients(transform);
        powers[i] = parseval_factor(transform, i / columns, i % columns) * (float)bands;
        band[i] = TL_MIN(lroundf(total * bands_per_cycle), bands - 1);
    }

    if (transform->lowpass)
        transform->mask = tl_from_floats(ctx, mask, device, TL_SHAPE(count));
    transform->shares = tl_from_floats(ctx, shares, device, TL_SHAPE(count));
    transform->powers = tl_from_floats(ctx, powers, device, TL_SHAPE(count));
    transform->bands = tl_from_integers(ctx, band, device, count);
    if (transform->kind == TL_DCT) {
        transform->row_cosines = cosines(ctx, transform->rows, device);
        transform->column_cosines = cosines(ctx, transform->columns, device);
    }
}

void tl_transform_prepare(tl_ctx *ctx, tl_transform *transform, ts_device device)
{
    if (transform->kind == TL_SHT)
        tl_spherical_prepare(ctx, transform, device);
    else
        prepare_plane(ctx, transform, device);
}

tl_tensor tl_transform_apply(tl_ctx *ctx, const tl_transform *transform, tl_tensor fields)
{
    if (transform->kind == TL_SHT)
        return tl_spherical_apply(ctx, transform, fields);

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor planes = tl_reshape(ctx, tl_narrow(ctx, fields, 1, 0, transform->rows * transform->columns),
                                  TL_SHAPE(-1, transform->rows, transform->columns));
    if (transform->kind == TL_FFT)
        planes = TL_OP("fft_rfft2", TL_T(planes));
    else
        planes = TL_OP("matmul", TL_T(transform->row_cosines),
                       TL_T(TL_OP("linear", TL_T(planes), TL_T(transform->column_cosines))));

    tl_tensor coefficients = tl_reshape(ctx, planes, TL_SHAPE(-1, transform->rows * kept_columns(transform)));
    if (tl_defined(transform->mask))
        coefficients = tl_mul(ctx, coefficients, transform->mask);
    return tl_scope_return(ctx, scope, coefficients);
}

tl_tensor tl_transform_mean(tl_ctx *ctx, const tl_transform *transform, tl_tensor values)
{
    if (transform->kind == TL_SHT)
        return TL_OP("mean.dim", TL_T(values), TL_INTS(-1));
    return tl_sum(ctx, tl_mul(ctx, values, transform->shares), -1);
}

/* From [field, coefficient] to [field, band]. A GPU would add them in another order each time. */
static tl_tensor sum_plane_bands(tl_ctx *ctx, const tl_transform *transform, tl_tensor products)
{
    tl_tensor weighted = tl_mul(ctx, products, transform->powers);
    tl_tensor zeros = tl_zeros(ctx, tl_info(ctx, weighted).device,
                               TL_SHAPE(tl_size(ctx, weighted, 0), tl_transform_bands(transform)));
    bool was_deterministic = ts_deterministic(true);
    tl_tensor sums = TL_OP("index_add", TL_T(zeros), TL_I(1), TL_T(transform->bands), TL_T(weighted));
    ts_deterministic(was_deterministic);
    return sums;
}

tl_tensor tl_transform_cross_spectrum(tl_ctx *ctx, const tl_transform *transform, tl_tensor a, tl_tensor b)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor products = TL_OP("real", TL_T(tl_mul(ctx, a, TL_OP("conj", TL_T(b)))));
    ts_info shape = tl_info(ctx, products);
    int64_t bands = tl_transform_bands(transform), count = shape.rank > 0 ? shape.shape[shape.rank - 1] : 1;

    tl_tensor sums = transform->kind == TL_SHT
                         ? tl_sum(ctx, tl_reshape(ctx, products, TL_SHAPE(-1, bands, bands)), 1)
                         : sum_plane_bands(ctx, transform, tl_reshape(ctx, products, TL_SHAPE(-1, count)));
    if (shape.rank > 0)
        shape.shape[shape.rank - 1] = bands;
    return tl_scope_return(ctx, scope, tl_reshape(ctx, sums, (tl_shape){shape.shape, shape.rank}));
}
