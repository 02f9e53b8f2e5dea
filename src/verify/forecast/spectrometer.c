#include "verify/forecast/spectrometer.h"

#include "base/ops.h"

#include <stdlib.h>

enum { FEWEST_ACROSS = 4, FEWEST_IN_RING = 8 };

/* [wave, point], scaled so that the squares of a field's coefficients sum to its mean square. */
static tl_tensor cosine_basis(tl_ctx *ctx, size_t count)
{
    float *basis = TL_NEW(ctx, float, count * count);
    for (size_t k = 0; k < count; k++) {
        double scale = (k > 0 ? M_SQRT2 : 1) / (double)count;
        for (size_t i = 0; i < count; i++)
            basis[k * count + i] = (float)(scale * cos(M_PI * (double)k * ((double)i + 0.5) / (double)count));
    }
    return tl_borrow(ctx, basis, TS_FLOAT32, TS_CPU, (int64_t)count, (int64_t)count, (int64_t)count);
}

/* Bin b holds the waves of which b + 1 fit into the longest one. */
static double *harmonics(tl_ctx *ctx, double longest, int bins)
{
    double *wavelengths = TL_NEW(ctx, double, (size_t)bins);
    for (int b = 0; b < bins; b++)
        wavelengths[b] = longest / (b + 1);
    return wavelengths;
}

tl_spectrometer tl_spectrometer_regional(tl_ctx *ctx, const tl_part *region)
{
    size_t rows = region->rows, columns = region->columns;
    if (rows < FEWEST_ACROSS || columns < FEWEST_ACROSS)
        return (tl_spectrometer){0};

    /* The longest cosine along an axis is twice as long as the region. All lengths are in km. */
    const tl_vec *middle = &region->places[rows / 2 * columns + columns / 2];
    double dy = TL_EARTH_KM * tl_arc(middle[0], middle[columns]);
    double dx = TL_EARTH_KM * tl_arc(middle[0], middle[1]);
    double longest_y = 2 * dy * (double)rows, longest_x = 2 * dx * (double)columns;
    double longest = fmin(longest_y, longest_x);
    if (!(longest > 0))
        return (tl_spectrometer){0};

    int bins = (int)(longest / (2 * fmax(dx, dy)) - 0.5);
    tl_spectrometer meter = {.bins = bins,
                             .wavelengths = harmonics(ctx, longest, bins),
                             .rows = rows,
                             .columns = columns,
                             .row_basis = cosine_basis(ctx, rows),
                             .column_basis = cosine_basis(ctx, columns),
                             .bin_of = TL_NEW(ctx, int32_t, rows * columns)};
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++) {
            double waves = longest * hypot((double)row / longest_y, (double)column / longest_x);
            long bin = TL_MAX(lround(waves), 1) - 1;
            bool is_mean = row == 0 && column == 0;
            meter.bin_of[row * columns + column] = !is_mean && bin < bins ? (int32_t)bin : -1;
        }
    }
    return meter;
}

/* Points with the same latitude in thousandths of a degree are of one ring. */
static long ring_of(const tl_cutout *grid, int32_t point)
{
    return lround(1e3 * grid->latitudes[point]);
}

static int compare_points(const void *a, const void *b, void *payload)
{
    const tl_cutout *grid = payload;
    int32_t i = *(const int32_t *)a, j = *(const int32_t *)b;
    int order = TL_COMPARE(ring_of(grid, i), ring_of(grid, j));
    return order ? order : TL_COMPARE(grid->longitudes[i], grid->longitudes[j]);
}

/* Whether the points go evenly all around the globe. */
static bool is_whole_ring(const tl_cutout *grid, const int32_t *points, size_t count)
{
    double spacing = 360 / (double)count;
    for (size_t i = 1; i < count; i++) {
        double from_first = grid->longitudes[points[i]] - grid->longitudes[points[0]];
        if (!(fabs(from_first - (double)i * spacing) < 0.05 * spacing))
            return false;
    }
    return count >= FEWEST_IN_RING;
}

tl_spectrometer tl_spectrometer_zonal(tl_ctx *ctx, const tl_cutout *grid)
{
    int32_t *points = TL_NEW(ctx, int32_t, grid->count);
    size_t count = 0;
    for (size_t i = grid->parts[TL_REGION].count; i < grid->count; i++)
        if (fabs(fabs(grid->latitudes[i]) - 45) < 15.001)
            points[count++] = (int32_t)i;
    qsort_r(points, count, sizeof *points, compare_points, (void *)grid);

    /* The whole rings move to the front of the points. */
    tl_spectrometer meter = {.points = points,
                             .ring_start = TL_NEW(ctx, int32_t, grid->count / FEWEST_IN_RING + 1)};
    size_t kept = 0, smallest_ring = SIZE_MAX, first = 0;
    while (first < count) {
        size_t end = first + 1;
        while (end < count && ring_of(grid, points[end]) == ring_of(grid, points[first]))
            end++;
        if (is_whole_ring(grid, points + first, end - first)) {
            for (size_t i = first; i < end; i++)
                points[kept++] = points[i];
            meter.n_rings++;
            meter.ring_start[meter.n_rings] = (int32_t)kept;
            smallest_ring = TL_MIN(smallest_ring, end - first);
        }
        first = end;
    }

    /* Wavelengths are those at 45 degrees. */
    meter.bins = meter.n_rings > 0 ? (int)(smallest_ring - 1) / 2 : 0;
    meter.wavelengths = harmonics(ctx, 2 * M_PI * TL_EARTH_KM * M_SQRT1_2, meter.bins);
    return meter;
}

static bool is_zonal(const tl_spectrometer *meter)
{
    return meter->points != NULL;
}

static size_t count_measured(const tl_spectrometer *meter)
{
    return is_zonal(meter) ? (size_t)meter->ring_start[meter->n_rings] : meter->rows * meter->columns;
}

static float measured_value(const tl_spectrometer *meter, const float *field, size_t i)
{
    return is_zonal(meter) ? field[meter->points[i]] : field[i];
}

bool tl_spectrometer_can_measure(const tl_spectrometer *meter, const float *field)
{
    for (size_t i = 0; i < count_measured(meter); i++)
        if (!isfinite(measured_value(meter, field, i)))
            return false;
    return meter->bins > 0;
}

static void add_zonal_power(tl_ctx *ctx, const tl_spectrometer *meter, float *values, double factor,
                            double *power)
{
    int first = 0;
    while (first < meter->n_rings) {
        /* Rings of one length are transformed together, since planning takes longer than a transform. */
        const int32_t *starts = meter->ring_start + first;
        int64_t count = starts[1] - starts[0], rings = 1;
        while (first + rings < meter->n_rings && starts[rings + 1] - starts[rings] == count)
            rings++;

        tl_tensor all = tl_borrow(ctx, values + starts[0], TS_FLOAT32, TS_CPU, rings, count, count);
        const float *amplitudes = tl_read(ctx, TL_OP("abs", TL_T(TL_OP("fft_rfft", TL_T(all)))));
        for (int64_t r = 0; amplitudes && r < rings; r++)
            for (int b = 0; b < meter->bins; b++)
                power[b] += factor * 2 * pow(amplitudes[r * (count / 2 + 1) + b + 1] / (double)count, 2) /
                            meter->n_rings;
        first += (int)rings;
    }
}

static void add_regional_power(tl_ctx *ctx, const tl_spectrometer *meter, float *values, double factor,
                               double *power)
{
    int64_t columns = (int64_t)meter->columns;
    tl_tensor x = tl_borrow(ctx, values, TS_FLOAT32, TS_CPU, (int64_t)meter->rows, columns, columns);
    x = TL_OP("mm", TL_T(meter->row_basis), TL_T(x));
    x = TL_OP("mm", TL_T(x), TL_T(tl_transpose(ctx, meter->column_basis)));

    const float *coefficients = tl_read(ctx, x);
    for (size_t i = 0; coefficients && i < count_measured(meter); i++)
        if (meter->bin_of[i] >= 0)
            power[meter->bin_of[i]] += factor * coefficients[i] * coefficients[i];
}

void tl_spectrometer_add_power(tl_ctx *ctx, const tl_spectrometer *meter, const float *field, double factor,
                               double *power)
{
    tl_scope scope = tl_scope_open(ctx);
    /* The first value is subtracted from all, since float32 would lose small waves on a large mean. */
    float *values = TL_NEW(ctx, float, count_measured(meter));
    for (size_t i = 0; i < count_measured(meter); i++)
        values[i] = measured_value(meter, field, i) - measured_value(meter, field, 0);

    if (is_zonal(meter))
        add_zonal_power(ctx, meter, values, factor, power);
    else
        add_regional_power(ctx, meter, values, factor, power);
    tl_scope_close(ctx, scope);
}
