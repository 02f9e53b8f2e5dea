#include "verify/forecast/spectrometer.h"

#include "base/ops.h"

#include <stdlib.h>

/* [wave, point], scaled so that the squares of a field's coefficients sum to its mean square. */
static tl_tensor cosines(tl_ctx *ctx, size_t count)
{
    float *basis = TL_NEW(ctx, float, count * count);
    for (size_t k = 0; k < count; k++)
        for (size_t i = 0; i < count; i++)
            basis[k * count + i] = (float)((k ? M_SQRT2 : 1) / (double)count *
                                           cos(M_PI * (double)k * ((double)i + 0.5) / (double)count));
    return tl_borrow(ctx, basis, TS_FLOAT32, TS_CPU, (int64_t)count, (int64_t)count, (int64_t)count);
}

tl_spectrometer tl_regional_spectrometer(tl_ctx *ctx, const tl_part *region)
{
    size_t rows = region->rows, columns = region->columns;
    if (rows < 4 || columns < 4)
        return (tl_spectrometer){0};
    const tl_vec *middle = &region->places[rows / 2 * columns + columns / 2];
    double dy = TL_EARTH_KM * tl_arc(middle[0], middle[columns]),
           dx = TL_EARTH_KM * tl_arc(middle[0], middle[1]), height = 2 * dy * (double)rows,
           width = 2 * dx * (double)columns, longest = fmin(height, width);
    if (!(longest > 0))
        return (tl_spectrometer){0};
    tl_spectrometer meter = {(int)(longest / (2 * fmax(dx, dy)) - 0.5), .rows = rows, .columns = columns,
                             .bases = {cosines(ctx, rows), cosines(ctx, columns)},
                             .bin_of = TL_NEW(ctx, int32_t, rows * columns)};
    meter.wavelengths = TL_NEW(ctx, double, (size_t)meter.bins);
    for (int b = 0; b < meter.bins; b++)
        meter.wavelengths[b] = longest / (b + 1);
    for (size_t row = 0, i = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++, i++) {
            long bin = TL_MAX(lround(longest * hypot((double)row / height, (double)column / width)), 1) - 1;
            meter.bin_of[i] = i > 0 && bin < meter.bins ? (int32_t)bin : -1;
        }
    }
    return meter;
}

static int compare_places(const void *a, const void *b, void *payload)
{
    const tl_cutout *grid = payload;
    int32_t i = *(const int32_t *)a, j = *(const int32_t *)b;
    int order = TL_COMPARE(lround(1e3 * grid->latitudes[i]), lround(1e3 * grid->latitudes[j]));
    return order ? order : TL_COMPARE(grid->longitudes[i], grid->longitudes[j]);
}

static bool is_circle(const tl_cutout *grid, const int32_t *points, size_t count)
{
    double spacing = 360 / (double)count;
    bool even = count >= 8;
    for (size_t i = 1; i < count; i++)
        even &= fabs(grid->longitudes[points[i]] - grid->longitudes[points[0]] - (double)i * spacing) <
                0.05 * spacing;
    return even;
}

tl_spectrometer tl_zonal_spectrometer(tl_ctx *ctx, const tl_cutout *grid)
{
    tl_spectrometer meter = {.points = TL_NEW(ctx, int32_t, grid->count),
                             .ring_start = TL_NEW(ctx, int32_t, grid->count / 8 + 1)};
    size_t count = 0, kept = 0, fewest = SIZE_MAX;
    for (size_t i = grid->parts[TL_REGION].count; i < grid->count; i++)
        if (fabs(fabs(grid->latitudes[i]) - 45) < 15.001)
            meter.points[count++] = (int32_t)i;
    qsort_r(meter.points, count, sizeof(int32_t), compare_places, (void *)grid);
    for (size_t first = 0, end; first < count; first = end) {
        long latitude = lround(1e3 * grid->latitudes[meter.points[first]]);
        for (end = first; end < count && lround(1e3 * grid->latitudes[meter.points[end]]) == latitude;)
            end++;
        if (!is_circle(grid, meter.points + first, end - first))
            continue;
        for (size_t i = first; i < end; i++)
            meter.points[kept++] = meter.points[i];
        meter.ring_start[++meter.n_rings] = (int32_t)kept;
        fewest = TL_MIN(fewest, end - first);
    }
    meter.bins = meter.n_rings > 0 ? (int)(fewest - 1) / 2 : 0;
    meter.wavelengths = TL_NEW(ctx, double, (size_t)meter.bins);
    for (int b = 0; b < meter.bins; b++)
        meter.wavelengths[b] = 2 * M_PI * TL_EARTH_KM * M_SQRT1_2 / (b + 1);
    return meter;
}

static size_t points_of(const tl_spectrometer *meter)
{
    return meter->points ? (size_t)meter->ring_start[meter->n_rings] : meter->rows * meter->columns;
}

bool tl_can_measure(const tl_spectrometer *meter, const float *field)
{
    bool finite = meter->bins > 0;
    for (size_t i = 0; i < points_of(meter); i++)
        finite &= isfinite(field[meter->points ? (size_t)meter->points[i] : i]) != 0;
    return finite;
}

void tl_add_power(tl_ctx *ctx, const tl_spectrometer *meter, const float *field, double factor, double *power)
{
    tl_scope scope = tl_scope_open(ctx);
    /* Less one of its values, since float32 would lose small waves on a large mean. */
    float *values = TL_NEW(ctx, float, points_of(meter));
    for (size_t i = 0; i < points_of(meter); i++)
        values[i] = meter->points ? field[meter->points[i]] - field[meter->points[0]] : field[i] - field[0];
    for (int r = 0; r < meter->n_rings; r++) {
        int64_t count = meter->ring_start[r + 1] - meter->ring_start[r];
        tl_tensor ring = tl_borrow(ctx, values + meter->ring_start[r], TS_FLOAT32, TS_CPU, 1, count, count);
        const float *sizes = tl_read(ctx, TL_OP("abs", TL_T(TL_OP("fft_rfft", TL_T(ring)))));
        for (int b = 0; sizes && b < meter->bins; b++)
            power[b] += factor * 2 * pow(sizes[b + 1] / (double)count, 2) / meter->n_rings;
    }
    if (meter->rows > 0) {
        int64_t columns = (int64_t)meter->columns;
        tl_tensor x = tl_borrow(ctx, values, TS_FLOAT32, TS_CPU, (int64_t)meter->rows, columns, columns);
        x = TL_OP("mm", TL_T(meter->bases[0]), TL_T(x));
        const float *waves = tl_read(ctx, TL_OP("mm", TL_T(x), TL_T(tl_transpose(ctx, meter->bases[1]))));
        for (size_t i = 0; waves && i < points_of(meter); i++)
            if (meter->bin_of[i] >= 0)
                power[meter->bin_of[i]] += factor * waves[i] * waves[i];
    }
    tl_scope_close(ctx, scope);
}
