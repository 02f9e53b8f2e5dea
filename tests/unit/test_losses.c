/* The losses on spectra against Anemoi's values and gradients, and the transforms against their definitions.
 */
#include "support.h"

#include "geo/grid_fit.h"
#include "model/transform.h"

static const char fixture[] = "tests/data/losses/spectra.npz";

/* [field, point]. tests/make_losses.py has the same formula. */
static tl_tensor fields(int64_t count, int64_t points, int64_t phase)
{
    float *values = TL_NEW(ctx, float, (size_t)(count * points));
    for (int64_t i = 0; i < count * points; i++) {
        int64_t index = i + phase;
        values[i] = (float)((double)((index * index * 7919 + index * 104729) % 2003) / 1001.5 - 1);
    }
    return tl_from_floats(ctx, values, test_placement().device, TL_SHAPE(count, points));
}

static tl_circles octahedral_circles(void)
{
    array latitudes = read_npz(fixture, "latitudes"), longitudes = read_npz(fixture, "longitudes");
    tl_nodes nodes = tl_nodes_from_degrees(ctx, latitudes.values, longitudes.values, latitudes.count);
    tl_circles circles = tl_circles_find(ctx, nodes.radians, nodes.count);
    assert_true(tl_circles_are_octahedral(&circles));
    return circles;
}

typedef struct {
    const char *name, *function;
    double parameter;
    int64_t members;
    tl_transform transform;
    bool magnitude;
} example;

static tl_tensor coefficients(const example *e, tl_tensor values, int64_t members)
{
    tl_tensor all = tl_reshape(ctx, tl_transform_apply(ctx, &e->transform, values), TL_SHAPE(members, 2, -1));
    return e->magnitude ? TL_OP("abs", TL_T(all)) : all;
}

static void compare(example e)
{
    const tl_loss_kind *kind = tl_kind_named(&tl_loss_kinds, e.function);
    array gradient = read_npz(fixture, tl_format(ctx, "%s_gradient", e.name));
    int64_t points = (int64_t)gradient.count / 2 / e.members;
    tl_transform_prepare(ctx, &e.transform, test_placement().device);
    tl_tensor forecasts = fields(2 * e.members, points, 0);
    tl_require_gradient(ctx, forecasts, true);

    /* Anemoi sums over the spectrum, and takes the mean of the two outputs. */
    tl_loss_spectra spectra = {.transform = &e.transform,
                               .forecasts = coefficients(&e, forecasts, e.members),
                               .target = tl_select(ctx, coefficients(&e, fields(2, points, 5000), 1), 0)};
    int64_t modes =
        kind->by_bands ? tl_transform_bands(&e.transform) : tl_transform_coefficients(&e.transform);
    tl_tensor loss =
        tl_scale(ctx, TL_OP("mean", TL_T(kind->of_spectra(ctx, spectra, e.parameter))), (double)modes);
    tl_backward(ctx, loss);
    assert_ok();

    double of_value =
        fabs(tl_item(ctx, TL_OP("detach", TL_T(loss))) / read_npz(fixture, e.name).values[0] - 1);
    double of_gradient =
        largest_difference(tl_read(ctx, tl_gradient(ctx, forecasts)), gradient.values, gradient.count) /
        largest_size(gradient);
    print_message("%s: value %.1e, gradient %.1e\n", e.name, of_value, of_gradient);
    assert_true(of_value < 1e-5 && of_gradient < 1e-4);
}

static void values_and_gradients_are_anemois(void **state)
{
    (void)state;
    tl_transform sphere = {.kind = TL_SHT, .circles = octahedral_circles(), .truncation = 3}, finest = sphere;
    finest.truncation = 8;
    const example examples[] = {
        {"crps_fft_odd", "spectral_crps", 0.95, 3, .transform = {TL_FFT, .rows = 7, .columns = 9}},
        {"crps_fft_lowpass", "spectral_crps", 1, 2,
         .transform = {TL_FFT, .rows = 10, .columns = 20, .lowpass = true}},
        {"crps_fft_magnitude", "spectral_crps", 1, 2, .transform = {TL_FFT, .rows = 8, .columns = 6},
         .magnitude = true},
        {"crps_dct", "spectral_crps", 1, 2, .transform = {TL_DCT, .rows = 7, .columns = 9}},
        {"crps_sht", "spectral_crps", 0.5, 3, .transform = sphere},
        {"amse_sht", "amse", 1e-8, 1, .transform = sphere},
        {"amse_sht_8", "amse", 1e-8, 2, .transform = finest},
        {"power_sht", "power_spectrum", 0, 1, .transform = sphere},
    };
    for (size_t i = 0; i < TL_COUNT(examples); i++)
        compare(examples[i]);
}

static void the_bands_of_a_plane_add_up_to_its_mean_square(void **state)
{
    (void)state;
    for (int64_t i = 0; i < 16; i++) {
        tl_transform plane = {.kind = i % 2 ? TL_DCT : TL_FFT, .rows = 2 + i / 2, .columns = 9 - i / 4};
        tl_transform_prepare(ctx, &plane, test_placement().device);
        tl_tensor field = fields(1, plane.rows * plane.columns, i),
                  spectrum = tl_transform_apply(ctx, &plane, field);
        double of_bands =
            tl_item(ctx, TL_OP("mean", TL_T(tl_transform_cross_spectrum(ctx, &plane, spectrum, spectrum))));
        assert_double_equal(of_bands, tl_item(ctx, TL_OP("mean", TL_T(tl_mul(ctx, field, field)))), 1e-5);
    }
}

/* Its points are shuffled, and each circle starts at another longitude. */
static tl_nodes global_grid(const double *degrees, size_t rows, bool reduced)
{
    double *latitudes = TL_NEW(ctx, double, rows * 36), *longitudes = TL_NEW(ctx, double, rows * 36);
    tl_random random = tl_random_stream(1, rows);
    size_t count = 0;
    for (size_t row = 0; row < rows; row++) {
        size_t length = reduced ? 17 + 2 * TL_MIN(row, rows - 1 - row) : 36;
        for (size_t i = 0; i < length; i++, count++) {
            size_t other = tl_random_index(&random, count + 1);
            latitudes[count] = latitudes[other];
            longitudes[count] = longitudes[other];
            latitudes[other] = degrees[row];
            longitudes[other] = 360 * (double)i / (double)length + (double)row - 180;
        }
    }
    return tl_nodes_from_degrees(ctx, latitudes, longitudes, count);
}

/* x y z is a harmonic of degree 3 and order 2, whose mean square over the sphere is 1 / 105. */
static void check_harmonic(tl_nodes nodes)
{
    tl_transform sphere = {
        .kind = TL_SHT, .circles = tl_circles_find(ctx, nodes.radians, nodes.count), .truncation = 5};
    assert_true(sphere.circles.count > 0);
    tl_transform_prepare(ctx, &sphere, TS_CPU);
    float *values = TL_NEW(ctx, float, nodes.count);
    for (size_t i = 0; i < nodes.count; i++)
        values[i] = (float)(1 + nodes.places[i].x * nodes.places[i].y * nodes.places[i].z);

    tl_tensor spectrum = tl_transform_apply(
        ctx, &sphere, tl_from_floats(ctx, values, TS_CPU, TL_SHAPE(1, (int64_t)nodes.count)));
    tl_tensor powers = tl_transform_cross_spectrum(ctx, &sphere, spectrum, spectrum);
    /* Only the positive orders count, which have half of its power. */
    const double expected[] = {1, 0, 0, 1 / 210.0, 0, 0};
    assert_true(largest_difference(tl_read(ctx, tl_scale(ctx, powers, pow(4 * M_PI, -2))), expected,
                                   TL_COUNT(expected)) < 2e-6);
}

static void harmonics_are_found_on_every_kind_of_global_grid(void **state)
{
    (void)state;
    double with_poles[13], without_poles[12], northern[12];
    for (int row = 0; row < 13; row++)
        with_poles[row] = 90 - 15 * row;
    for (int row = 0; row < 12; row++) {
        without_poles[row] = 82.5 - 15 * row;
        northern[row] = 82.5 - 7.5 * row;
    }
    check_harmonic(global_grid(with_poles, 13, false));
    check_harmonic(global_grid(without_poles, 12, false));
    check_harmonic(global_grid(tl_gaussian_latitudes(ctx, 6), 12, false));
    check_harmonic(global_grid(tl_gaussian_latitudes(ctx, 6), 12, true));

    tl_nodes half = global_grid(northern, 12, false), whole = global_grid(with_poles, 13, false);
    assert_int_equal(tl_circles_find(ctx, half.radians, half.count).count, 0);
    assert_int_equal(tl_circles_find(ctx, whole.radians, whole.count - 1).count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(values_and_gradients_are_anemois),
        TEST(the_bands_of_a_plane_add_up_to_its_mean_square),
        TEST(harmonics_are_found_on_every_kind_of_global_grid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
