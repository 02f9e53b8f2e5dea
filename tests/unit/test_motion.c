/* Motion, advection and the noise that drifts with it, on fields whose right answer is known. */
#include "support.h"

#include "base/ops.h"
#include "nowcast/evolution/bands.h"
#include "nowcast/evolution/features.h"
#include "nowcast/motion/advection.h"

#include <math.h>

enum { ROWS = 70, COLUMNS = 93, PIXELS = ROWS * COLUMNS };

/* Showers in the north-west. */
static float rain_at(float row, float column)
{
    static const float cells[][3] = {{14, 20, 9}, {25, 31, 4}, {19, 42, 14}, {33, 18, 6}, {36, 38, 2}};
    float rain = 0;
    for (size_t c = 0; c < TL_COUNT(cells); c++)
        rain += cells[c][2] * expf(-(powf(row - cells[c][0], 2) + powf(column - cells[c][1], 2)) / 18);
    return rain > 0.1F ? rain : 0;
}

static tl_frames drifting(tl_position velocity, int count, int masked_columns)
{
    float *values = TL_NEW(ctx, float, (size_t)count * PIXELS), *next = values;
    for (int f = 0; f < count; f++)
        for (int row = 0; row < ROWS; row++)
            for (int column = 0; column < COLUMNS; column++)
                *next++ = column < masked_columns ? NAN
                                                  : rain_at((float)row - (float)f * velocity.row,
                                                            (float)column - (float)f * velocity.column);
    return (tl_frames){.values = values, .count = count, .rows = ROWS, .columns = COLUMNS};
}

static void motion_is_found_and_reaches_dry_places(void **state)
{
    (void)state;
    static const tl_position velocities[] = {{0, 0}, {0.4F, -1.3F}, {-2, 3}, {5.5F, 8}};
    for (size_t v = 0; v < TL_COUNT(velocities); v++) {
        for (int masked = 0; masked <= 24; masked += 24) {
            tl_motion motion = tl_motion_estimate(ctx, TL_RAIN_RATE, drifting(velocities[v], 3, masked));
            for (int corner = 0; corner < 4; corner++) {
                tl_position at = {corner < 2 ? -9 : ROWS, corner % 2 ? 30 : COLUMNS};
                assert_float_equal(tl_motion_at(&motion, at).row, velocities[v].row, 0.15);
                assert_float_equal(tl_motion_at(&motion, at).column, velocities[v].column, 0.15);
            }
        }
    }
}

static void extrapolation_follows_the_showers(void **state)
{
    (void)state;
    tl_frames context = drifting((tl_position){2, 3}, 7, 4);
    const float *truth = context.values + (size_t)3 * PIXELS;
    float *ahead = TL_NEW(ctx, float, (size_t)4 * PIXELS);
    context.count = 3;
    tl_advection_extrapolate(ctx, TL_RAIN_RATE, context, 4, ahead);
    assert_ok();
    for (int i = 0; i < 4 * PIXELS; i++)
        assert_true(isnan(truth[i]) ? isnan(ahead[i]) : fabsf(ahead[i] - truth[i]) < 0.5F);
}

static void any_frame_gives_finite_features(void **state)
{
    (void)state;
    static const float fills[] = {0, NAN, 3, 1e30F, INFINITY};
    static const int sizes[][3] = {{1, 1, 1}, {2, 1, 40}, {3, 33, 2}, {7, 35, 34}};
    for (size_t s = 0; s < TL_COUNT(sizes); s++) {
        for (size_t f = 0; f < TL_COUNT(fills); f++) {
            size_t pixels = (size_t)sizes[s][1] * (size_t)sizes[s][2], count = (size_t)sizes[s][0] * pixels;
            float *values = TL_NEW(ctx, float, count),
                  *out = TL_NEW(ctx, float, pixels * TL_FEATURES);
            for (size_t i = 0; i < count; i++)
                values[i] = i % 7 == 6 ? fills[(f + 1) % TL_COUNT(fills)] : fills[f];

            tl_frames context = {
                .values = values, .count = sizes[s][0], .rows = sizes[s][1], .columns = sizes[s][2]};
            tl_features features = tl_features_new(ctx, TL_RAIN_RATE, context);
            tl_position *origins = tl_advection_begin(ctx, context.rows, context.columns);
            tl_advection_trace(ctx, &features.motion, origins, pixels);
            tl_features_write(ctx, &features,
                              (tl_feature_run){.lead = 1, .count = pixels, .origins = origins}, out);
            assert_ok();
            for (size_t i = 0; i < pixels * TL_FEATURES; i++)
                assert_true(isfinite(out[i]));
        }
    }
}

/* The network's distribution is that of the members only if this holds. */
static void each_band_is_standard_normal_at_every_origin(void **state)
{
    (void)state;
    enum { MEMBERS = 600 };
    const tl_position origins[] = {{0, 0}, {0.5F, 0.5F}, {-7.3F, 16}, {16, 8.8F}};
    uint64_t keys[MEMBERS];
    for (size_t i = 0; i < MEMBERS; i++)
        keys[i] = i;

    tl_placement on = test_placement();
    tl_band_area area = tl_bands_cover(origins, TL_COUNT(origins), 2, 2);
    tl_band_places places = tl_bands_locate(ctx, on.device, area, origins, 2, 2);
    tl_lattices lattices = tl_bands_draw(ctx, on, area, keys, MEMBERS, 1);
    tl_bands_advance(ctx, lattices, tl_bands_draw(ctx, on, area, keys, MEMBERS, 2), 2, 10, 2);
    tl_tensor noise = tl_mul(ctx, tl_bands_read(ctx, lattices, places.grid), places.gains);
    const float *squares = tl_read(ctx, tl_sum(ctx, tl_mul(ctx, noise, noise), 0));
    assert_ok();
    for (size_t i = 0; i < TL_BANDS * TL_COUNT(origins); i++)
        assert_float_equal(squares[i] / MEMBERS, 1, 0.2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(motion_is_found_and_reaches_dry_places),
        TEST(extrapolation_follows_the_showers),
        TEST(any_frame_gives_finite_features),
        TEST(each_band_is_standard_normal_at_every_origin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
