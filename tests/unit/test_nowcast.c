/* The sampler's arithmetic, on latents whose right answer is known. */
#include "support.h"

#include "nowcast/domain.h"
#include "nowcast/latent/diffusion.h"

#include "nowcast/products/context.h"

#include <math.h>

static const tl_prediff_shape shape = {
    .context = 1,
    .frames = 1,
    .crop = 8,
    .vae = {.widths = {4, 4}, .levels = 2, .latent_channels = 64},
    .denoiser = {.channels = 4, .depth = 1, .heads = 1, .pattern = "axial", .groups = 32}};

/* A velocity of zero is the best estimate for standard normal latents. */
static tl_diffusion diffusion_of_normals(void)
{
    tl_net *net = tl_net_declare(ctx, TL_DENOISER, &shape);
    tl_placement on = test_placement();
    assert_ok();
    for (tl_net_parameter *parameter = net->parameters; parameter < net->parameters + net->n_parameters;
         parameter++)
        parameter->tensor = tl_zeros(ctx, on.device, (tl_shape){parameter->shape, parameter->rank});
    return (tl_diffusion){.denoiser = net,
                          .pass = {.on = on},
                          .velocity = true,
                          .context = tl_zeros(ctx, on.device, TL_SHAPE(1, 1, 4, 4, 64)),
                          .at_once = 16};
}

static void the_default_strides_keep_the_spread(void **state)
{
    (void)state;
    tl_diffusion diffusion = diffusion_of_normals();
    uint64_t keys[16];
    for (size_t i = 0; i < TL_COUNT(keys); i++)
        keys[i] = i;
    tl_shape size = TL_SHAPE(TL_COUNT(keys), 1, 4, 4, 64);
    double deviations[2];
    for (int order = 0; order < 2; order++) {
        tl_tensor latents = tl_keyed_normal(ctx, diffusion.pass.on, keys, TL_DIFFUSION_STEPS, size);
        tl_stride_memory memory = {tl_zeros(ctx, diffusion.pass.on.device, size), 0};
        for (int stride = TL_DIFFUSION_STEPS / TL_DEFAULT_STRIDES, t = TL_DIFFUSION_STEPS - 1; t > 0;
             t -= stride)
            latents = tl_diffusion_step(ctx, &diffusion, latents, t, t - stride,
                                        tl_keyed_normal(ctx, diffusion.pass.on, keys, (uint64_t)t, size),
                                        order ? &memory : NULL);
        deviations[order] = tl_item(ctx, TL_OP("std", TL_T(latents)));
    }
    assert_true(fabs(deviations[1] - 1) < 0.03);
    /* Without its memory, a strided sampler has too little. */
    assert_true(deviations[0] < 0.95);
}

static void the_steps_of_a_stride_share_its_noise(void **state)
{
    (void)state;
    assert_true(fabs(tl_diffusion_signal_share(TL_DIFFUSION_STEPS - 1) - 7.334e-4) < 1e-7);
    tl_random random = tl_random_stream(1, 0);
    for (int trial = 0; trial < 20; trial++) {
        int to = (int)tl_random_index(&random, 900), from = to + 1 + (int)tl_random_index(&random, 99);
        double sum = 0;
        for (int t = from; t > to; t--)
            sum += pow(tl_diffusion_part_of_noise(from, to, t), 2);
        assert_true(fabs(sum - 1) < 1e-9);
    }
}

static void tiles_add_up_to_the_field_wherever_it_is_wanted(void **state)
{
    (void)state;
    tl_random random = tl_random_stream(2, 0);
    for (int trial = 0; trial < 30; trial++) {
        int side = 1 + (int)tl_random_index(&random, 8);
        int rows = side + (int)tl_random_index(&random, 20);
        int columns = side + (int)tl_random_index(&random, 20);
        bool *wanted = TL_NEW(ctx, bool, (size_t)rows * (size_t)columns);
        for (int i = 0; i < rows * columns; i++)
            wanted[i] = i == 0 || tl_random_index(&random, 30) == 0;
        tl_nowcast_tiles tiling = tl_nowcast_tiles_new(ctx, rows, columns, side, wanted, TS_CPU);
        tl_tensor field =
                      TL_OP("detach", TL_T(random_leaf(&random, TS_CPU, TL_SHAPE(1, rows, columns, 1), 1))),
                  sum = TL_OP("zeros_like", TL_T(field));
        for (int tile = 0; tile < tiling.count; tile++)
            tl_nowcast_tiles_blend(ctx, &tiling, sum, tile, tl_nowcast_tiles_cut(ctx, &tiling, field, tile));
        const float *off = tl_read(ctx, tl_sub(ctx, sum, field));
        assert_ok();
        for (int i = 0; i < rows * columns; i++)
            assert_true(!wanted[i] || fabsf(off[i]) < 1e-6);
    }
}

static void levels_give_back_their_values(void **state)
{
    (void)state;
    static const float tops[TL_ECHOES] = {[TL_RAIN_RATE] = 400, [TL_VIL] = 255, [TL_BRIGHTNESS] = 1};
    for (tl_echo echo = 0; echo < TL_ECHOES; echo++) {
        for (int halvings = 0; halvings < 14; halvings++) {
            float value = ldexpf(tops[echo], -halvings);
            assert_true(fabsf(tl_value_of(echo, tl_level_of(echo, value)) / value - 1) < 1e-5);
        }
        assert_true(tl_level_of(echo, NAN) == 0 && tl_value_of(echo, -1) == 0);
    }
}

/* Over the pixels that both have. */
static double mean_error(const float *one, const float *other, size_t pixels)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < pixels; i++) {
        double error = fabs((double)one[i] - other[i]);
        sum += isnan(error) ? 0 : error;
        count += !isnan(error);
    }
    return sum / count;
}

/* KNMI's frames from 04:00 to 04:30, 10 minutes apart, but for the one that is `left_out`. */
static const float *mended_context(int left_out)
{
    const char *paths[4];
    size_t count = 0;
    for (int f = 0; f < 4; f++)
        if (f != left_out)
            paths[count++] = shared(tl_format(ctx, "data/radar-knmi/RAD_NL25_RAP_5min_2010082604%d0.h5", f));
    const tl_radar *radar = tl_radar_open_files(ctx, "knmi", paths, count, (tl_radar_options){0});
    assert_ok();

    tl_nowcaster nowcaster = {
        .context = 4,
        .timestep = 600,
        .domain = {.radar = radar, .pooling = 4, .rows = radar->rows / 4, .columns = radar->columns / 4}};
    tl_nowcast_context context =
        tl_nowcast_context_mend(ctx, tl_init_time_latest(tl_event_set_all(ctx, &nowcaster)));
    assert_ok();
    for (int f = 0; f < 4; f++)
        assert_int_equal(context.states[f], f == left_out ? TL_FILLED_FRAME : TL_SOUND_FRAME);
    return context.values;
}

static void a_filled_frame_is_nearer_to_the_truth_than_its_neighbour(void **state)
{
    (void)state;
    const size_t pixels = (size_t)(765 / 4) * (700 / 4);
    const float *whole = mended_context(-1);
    for (int left_out = 0; left_out < 3; left_out++) {
        const float *truth = whole + (size_t)left_out * pixels;
        double of_filling = mean_error(mended_context(left_out) + (size_t)left_out * pixels, truth, pixels);
        double of_copying = mean_error(truth + pixels, truth, pixels);
        assert_true(of_filling < 0.7 * of_copying);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_default_strides_keep_the_spread),
        TEST(the_steps_of_a_stride_share_its_noise),
        TEST(tiles_add_up_to_the_field_wherever_it_is_wanted),
        TEST(levels_give_back_their_values),
        TEST(a_filled_frame_is_nearer_to_the_truth_than_its_neighbour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
