/* PreDiff's networks against the numbers of the public implementation, which bench/prediff.py writes. It sets
 * TL_PREDIFF_CASES to run its own case, of the paper's size. */
#include "support.h"

#include "base/file.h"
#include "nowcast/latent/diffusion.h"
#include "nowcast/prediff/layers.h"
#include "nowcast/prediff/pretrained.h"

#include <math.h>
#include <stdlib.h>
#include <zip.h>
#include <zlib.h>

#define FIXTURES "tests/data/prediff"

static const char *const kinds[] = {"vae", "discriminator", "denoiser", "alignment"};
static const int steps[] = {731, 12, 999};
static const tl_prediff_shape paper = {7,
                                       6,
                                       128,
                                       {{128, 256, 512, 512}, 4, 2, 64, 32, 64},
                                       {256, 4, 4, "axial", 0.1, 32},
                                       {128, 1, 4, "axial", 0.1, 32}};
static const tl_prediff_shape tiny = {
    2, 2, 16, {{4, 8, 8}, 3, 1, 3, 2, 4}, {8, 1, 2, "video_swin_2x2", 0.2, 32}, {8, 1, 2, "axial", 0.2, 32}};

/* offset + size * (uniform in +-1), seeded by the name. */
static tl_tensor formula(const char *name, tl_shape shape, float size, float offset)
{
    tl_tensor host = tl_empty(ctx, TS_FLOAT32, TS_CPU, shape);
    float *values = tl_floats(ctx, host);
    tl_random random = {crc32_z(0, (const Bytef *)name, strlen(name))};
    for (int64_t i = 0, count = tl_info(ctx, host).count; i < count; i++)
        values[i] = (float)tl_random_uniform(&random, -1, 1) * size + offset;
    return tl_convert(ctx, host, TS_FLOAT32, tl_equal(device_name(), "cuda") ? TS_CUDA : TS_CPU);
}

static tl_tensor formula_like(const char *name, tl_tensor x)
{
    ts_info info = tl_info(ctx, x);
    return formula(name, (tl_shape){info.shape, info.rank}, 1, 0);
}

static int64_t count_of(const tl_net_parameter *parameter)
{
    int64_t count = 1;
    for (int d = 0; d < parameter->rank; d++)
        count *= parameter->shape[d];
    return count;
}

/* `file` may be NULL. */
static tl_net *new_net(tl_net_kind kind, const tl_prediff_shape *shape, const tl_pretrained *file)
{
    tl_net *net = tl_net_declare(ctx, kind, shape);
    assert_ok();
    for (size_t i = 0; i < net->n_parameters; i++) {
        tl_net_parameter *parameter = &net->parameters[i];
        tl_shape sizes = {parameter->shape, parameter->rank};
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor values;
        if (file)
            values = tl_from_floats(ctx, tl_stored_floats(ctx, file->tensors[i]), TS_CPU, sizes);
        else if (parameter->rank > 1)
            values = formula(parameter->name, sizes,
                             (float)sqrt(3.0 * (double)parameter->shape[0] / (double)count_of(parameter)), 0);
        else
            values =
                formula(parameter->name, sizes, 0.25F, tl_equal(tl_last_part(parameter->name), "weight"));
        values = tl_convert(ctx, values, TS_FLOAT32, tl_equal(device_name(), "cuda") ? TS_CUDA : TS_CPU);
        parameter->tensor = tl_scope_return(ctx, scope, values);
        tl_require_gradient(ctx, parameter->tensor, true);
    }
    return net;
}

typedef enum { ENCODE, DECODE, DISCRIMINATE, DENOISE, ALIGN, FUNCTIONS } function;
static const char *const functions[] = {"encode", "decode", "discriminate", "denoise", "align"};
static const tl_net_kind kind_of[] = {TL_VAE, TL_VAE, TL_DISCRIMINATOR, TL_DENOISER, TL_ALIGNER};

static tl_tensor latents(const char *name, const tl_prediff_shape *shape, int n, int frames)
{
    int side = tl_latent_side(shape);
    return formula(name, TL_SHAPE(n, frames, side, side, shape->vae.latent_channels), 1, 0);
}

static tl_tensor input_of(function f, const tl_prediff_shape *shape, int n)
{
    if (f == DECODE)
        return TL_OP("detach", TL_T(TL_OP("squeeze.dim", TL_T(latents("latents", shape, n, 1)), TL_I(1))));
    if (f == DENOISE || f == ALIGN)
        return latents("noisy", shape, n, shape->frames);
    return formula("frames", TL_SHAPE(n, shape->crop, shape->crop), 1, 0);
}

/* x holds the samples from `first` on. */
static tl_tensor apply(function f, const tl_net *net, tl_pass pass, tl_tensor x, int first)
{
    int n = (int)tl_size(ctx, x, 0);
    switch (f) {
    case ENCODE:
        return tl_vae_encode(ctx, net, pass, x);
    case DECODE:
        return tl_vae_decode(ctx, net, pass, x);
    case DISCRIMINATE:
        return tl_discriminate(ctx, net, pass, x);
    case DENOISE: {
        tl_tensor context = latents("context", net->shape, first + n, net->shape->context);
        return tl_denoise(ctx, net, pass, x, tl_narrow(ctx, context, 0, first, n), steps + first);
    }
    default:
        return tl_align(ctx, net, pass, x, steps + first);
    }
}

typedef struct {
    const char *folder;
    const json_t *settings;
    tl_prediff_shape shape;
    int samples;
} recorded_case;

static array recorded(const recorded_case *c, const char *name)
{
    return read_npz(tl_format(ctx, "%s/expected.npz", c->folder),
                    tl_format(ctx, "%s.%s", tl_json_string(c->settings, "name", ""), name));
}

static void report(const recorded_case *c, const char *name, double error)
{
    if (getenv("TL_PREDIFF_CASES") || !(error <= 1e-4))
        print_message("%s.%s %.2g\n", tl_json_string(c->settings, "name", ""), name, error);
    assert_true(error <= 1e-4);
}

/* The largest difference over the largest value. The record has evenly spaced values only. */
static void compare(const recorded_case *c, const char *name, tl_tensor found)
{
    array expected = recorded(c, name);
    int64_t stride = tl_divide_up(tl_info(ctx, found).count, tl_json_int(c->settings, "values", 1));
    found = TL_OP("slice.Tensor", TL_T(tl_reshape(ctx, found, TL_SHAPE(-1))), TL_I(0), TL_I(0),
                  TL_I(INT64_MAX), TL_I(stride));
    assert_ok();
    assert_int_equal(tl_size(ctx, found, 0), expected.count);
    report(c, name,
           largest_difference(tl_read(ctx, found), expected.values, expected.count) / largest_size(expected));
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const tl_net_parameter *)a)->name, ((const tl_net_parameter *)b)->name);
}

static tl_net_parameter *sorted_parameters(const tl_net *net)
{
    tl_net_parameter *parameters = memcpy(TL_NEW(ctx, tl_net_parameter, net->n_parameters),
                                          net->parameters, net->n_parameters * sizeof *parameters);
    qsort(parameters, net->n_parameters, sizeof *parameters, by_name);
    return parameters;
}

/* Each projection is judged by its own gradient's length. Some gradients are zero but for rounding, so a
 * share of the longest is added. */
static void compare_parameters(const recorded_case *c, const char *name, const tl_net *net)
{
    array expected = recorded(c, name);
    const tl_net_parameter *parameters = sorted_parameters(net);
    double *errors = TL_NEW(ctx, double, net->n_parameters),
           *lengths = TL_NEW(ctx, double, net->n_parameters);
    double longest = 0, worst = 0;
    size_t n = 0;
    for (size_t i = 0; i < net->n_parameters; i++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor gradient = tl_gradient(ctx, parameters[i].tensor);
        if (tl_defined(gradient)) {
            assert_true(n < expected.count);
            tl_tensor wide = tl_cast(ctx, gradient, TS_FLOAT64);
            tl_tensor sum = TL_OP("sum", TL_T(tl_mul(ctx, wide, formula_like("probe", wide))));
            errors[n] = fabs(tl_item(ctx, sum) - expected.values[n]);
            lengths[n] = tl_item(ctx, TL_OP("linalg_vector_norm", TL_T(wide)));
            assert_true(isfinite(errors[n]));
            longest = fmax(longest, lengths[n++]);
        }
        tl_scope_close(ctx, scope);
    }
    assert_int_equal(n, expected.count);
    for (size_t i = 0; i < n; i++)
        worst = fmax(worst, errors[i] / (lengths[i] + 0.01 * longest));
    report(c, name, worst);
}

/* One draw of the public code lies within five standard errors of what the parameters say. */
static void compare_starts(const recorded_case *c, const tl_net *net)
{
    array drawn = recorded(c, tl_format(ctx, "%s.starts", kinds[net->kind]));
    assert_int_equal(drawn.count, 2 * net->n_parameters);
    const tl_net_parameter *parameters = sorted_parameters(net);
    for (size_t i = 0; i < net->n_parameters; i++) {
        double allowed = 5 * parameters[i].deviation / sqrt((double)count_of(&parameters[i]));
        if (fabs(drawn.values[2 * i] - parameters[i].start) > allowed ||
            fabs(drawn.values[2 * i + 1] - parameters[i].deviation) > allowed)
            fail_msg("%s starts at %g +- %g", parameters[i].name, drawn.values[2 * i],
                     drawn.values[2 * i + 1]);
    }
}

static tl_unet_shape unet_of(const json_t *settings)
{
    return (tl_unet_shape){tl_json_int(settings, "channels", 0),
                           tl_json_int(settings, "depth", 0),
                           tl_json_int(settings, "heads", 0),
                           tl_json_string(settings, "pattern", ""),
                           0,
                           32};
}

static tl_prediff_shape shape_of(const json_t *s)
{
    const json_t *widths = tl_json_at(s, "widths");
    tl_prediff_shape shape = {tl_json_int(s, "context", 0),
                              tl_json_int(s, "frames", 0),
                              tl_json_int(s, "crop", 0),
                              {.levels = (int)json_array_size(widths),
                               .blocks = tl_json_int(s, "blocks", 0),
                               .latent_channels = tl_json_int(s, "latent_channels", 0),
                               .groups = tl_json_int(s, "groups", 0),
                               .discriminator_channels = tl_json_int(s, "discriminator_channels", 0)},
                              unet_of(tl_json_at(s, "denoiser")),
                              unet_of(tl_json_at(s, "alignment"))};
    if (shape.vae.levels < 1 || shape.vae.levels > TL_MOST_VAE_LEVELS)
        abort();
    for (int i = 0; i < shape.vae.levels; i++)
        shape.vae.widths[i] = (int)json_integer_value(json_array_get(widths, (size_t)i));
    return shape;
}

static void compare_function(const recorded_case *c, function f, const tl_pretrained *file)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_net *net = new_net(kind_of[f], &c->shape, file);
    tl_tensor x = input_of(f, &c->shape, c->samples);
    tl_require_gradient(ctx, x, true);
    tl_tensor y = apply(f, net, (tl_pass){.on = test_placement()}, x, 0);
    compare(c, tl_format(ctx, "%s.output", functions[f]), y);
    tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, y, formula_like("cotangent", y)))));
    compare(c, tl_format(ctx, "%s.input", functions[f]), tl_gradient(ctx, x));
    compare_parameters(c, tl_format(ctx, "%s.parameters", functions[f]), net);
    if (tl_json_at(c->settings, "starts"))
        compare_starts(c, net);
    tl_scope_close(ctx, scope);
}

static void compare_step(const recorded_case *c, const tl_pretrained *const *files)
{
    tl_diffusion diffusion = {.denoiser = new_net(TL_DENOISER, &c->shape, files[TL_DENOISER]),
                              .pass = {.on = test_placement()},
                              .context = latents("context", &c->shape, 1, c->shape.context),
                              .aligner = new_net(TL_ALIGNER, &c->shape, files[TL_ALIGNER]),
                              .target = 0.3,
                              .strength = 50};
    tl_tensor noisy = latents("noisy", &c->shape, c->samples, c->shape.frames);
    compare(c, "step.output",
            tl_diffusion_step(ctx, &diffusion, noisy, steps[0], steps[0] - 1, formula_like("noise", noisy),
                              NULL));
}

static void compare_case(const char *folder, const json_t *settings)
{
    static const char *const needs[] = {"groups", "discriminator_channels", "denoiser", "alignment"};
    tl_scope scope = tl_scope_open(ctx);
    recorded_case c = {folder, settings, shape_of(settings), tl_json_int(settings, "samples", 0)};
    tl_pretrained opened[3];
    const tl_pretrained *files[4] = {0};
    if (tl_json_at(settings, "imported")) {
        c.shape = (tl_prediff_shape){.vae = {.groups = c.shape.vae.groups,
                                             .discriminator_channels = c.shape.vae.discriminator_channels}};
        size_t count = tl_pretrained_open(ctx, folder, &c.shape, opened);
        assert_ok();
        assert_int_equal(count, 3);
        for (size_t i = 0; i < count; i++)
            files[opened[i].kind] = &opened[i];
    }
    for (function f = ENCODE; f < FUNCTIONS; f++)
        if (tl_json_at(settings, needs[kind_of[f]]))
            compare_function(&c, f, files[kind_of[f]]);
    if (tl_json_at(settings, "denoiser") && tl_json_at(settings, "alignment"))
        compare_step(&c, files);
    tl_scope_close(ctx, scope);
}

static void outputs_gradients_and_a_guided_step_are_prediffs(void **state)
{
    (void)state;
    const char *folder = getenv("TL_PREDIFF_CASES");
    folder = folder ? folder : FIXTURES;
    const json_t *cases = tl_json_read(ctx, tl_format(ctx, "%s/cases.json", folder));
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++)
        compare_case(folder, json_array_get(cases, i));
}

static void the_papers_networks_have_its_parameters(void **state)
{
    (void)state;
    static const int64_t counts[] = {[TL_VAE] = 84499393, [TL_DENOISER] = 136817538, [TL_ALIGNER] = 8937033};
    for (tl_net_kind kind = TL_VAE; kind <= TL_ALIGNER; kind++) {
        const tl_net *net = tl_net_declare(ctx, kind, &paper);
        int64_t count = 0;
        for (size_t i = 0; i < net->n_parameters; i++)
            count += count_of(&net->parameters[i]);
        if (kind != TL_DISCRIMINATOR)
            assert_int_equal(count, counts[kind]);
    }
    assert_string_equal(tl_vae_last_layer(tl_net_declare(ctx, TL_VAE, &paper))->name,
                        "decoder.conv_out.weight");
}

static void no_sample_depends_on_its_batch_even_with_dropout(void **state)
{
    (void)state;
    static const uint64_t keys[] = {5, 77, 3};
    tl_placement on = test_placement();
    for (function f = ENCODE; f < FUNCTIONS; f++) {
        const tl_net *net = new_net(kind_of[f], &tiny, NULL);
        tl_tensor x = input_of(f, &tiny, 3), last = tl_narrow(ctx, x, 0, 2, 1);
        tl_tensor together = tl_narrow(ctx, apply(f, net, (tl_pass){.on = on, .keys = keys}, x, 0), 0, 2, 1);
        assert_true(relative_error(apply(f, net, (tl_pass){.on = on, .keys = keys + 2}, last, 2), together,
                                   0) < 2e-5);
        if (f == DENOISE || f == ALIGN) {
            assert_true(relative_error(apply(f, net, (tl_pass){.on = on, .keys = keys}, last, 2), together,
                                       0) > 1e-2);
            assert_true(relative_error(apply(f, net, (tl_pass){.on = on}, last, 2), together, 0) > 1e-2);
        }
    }
}

static void bf16_is_close_to_fp32_but_not_the_same(void **state)
{
    (void)state;
    tl_pass exact = {.on = test_placement()}, rough = exact;
    rough.on.products = TS_BFLOAT16;
    for (function f = ENCODE; f < FUNCTIONS; f++) {
        const tl_net *net = new_net(kind_of[f], &tiny, NULL);
        tl_tensor x = input_of(f, &tiny, 2), y = apply(f, net, rough, x, 0);
        assert_int_equal(tl_info(ctx, y).dtype, TS_FLOAT32);
        double error = relative_error(y, apply(f, net, exact, x, 0), 1);
        assert_true(error > 1e-4 && error < 0.1);
        tl_require_gradient(ctx, x, true);
        tl_backward(ctx, TL_OP("sum", TL_T(apply(f, net, rough, x, 0))));
        assert_true(tl_item(ctx, TL_OP("linalg_vector_norm", TL_T(tl_gradient(ctx, x)))) > 0);
    }
}

/* The output, and the gradients of the input and of each convolution's weight. */
static tl_tensor *results_in(ts_dtype products, function f, const tl_prediff_shape *shape, size_t *count)
{
    tl_pass pass = {.on = test_placement()};
    pass.on.products = products;
    const tl_net *net = new_net(kind_of[f], shape, NULL);
    tl_tensor x = input_of(f, shape, 2);
    tl_require_gradient(ctx, x, true);
    tl_tensor y = apply(f, net, pass, x, 0);
    tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, y, formula_like("direction", y)))));

    tl_tensor *results = TL_NEW(ctx, tl_tensor, net->n_parameters + 2);
    results[0] = y;
    results[1] = tl_gradient(ctx, x);
    *count = 2;
    for (size_t i = 0; i < net->n_parameters; i++)
        if (net->parameters[i].rank > 2 && tl_defined(tl_gradient(ctx, net->parameters[i].tensor)))
            results[(*count)++] = tl_gradient(ctx, net->parameters[i].tensor);
    return results;
}

static double length_of(tl_tensor x)
{
    return tl_item(ctx, TL_OP("linalg_vector_norm", TL_T(x)));
}

static void compare_bf16(function f, const tl_prediff_shape *shape)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t count;
    const tl_tensor *exact = results_in(TS_FLOAT32, f, shape, &count);
    const tl_tensor *rough = results_in(TS_BFLOAT16, f, shape, &count);
    for (size_t i = 0; i < count; i++) {
        double error = length_of(tl_sub(ctx, rough[i], exact[i])) / length_of(exact[i]);
        if (!(error < 0.25))
            fail_msg("result %zu of %s is off by %g with %d frames of %d channels", i, functions[f], error,
                     shape->frames, shape->vae.latent_channels);
    }
    assert_ok();
    tl_scope_close(ctx, scope);
}

/* Guidance takes the input's gradient, and training those of the weights. */
static void bf16_gives_the_convolutions_gradients_for_any_number_of_frames(void **state)
{
    (void)state;
    for (function f = ENCODE; f < DENOISE; f++)
        compare_bf16(f, &tiny);

    tl_prediff_shape shape = tiny;
    shape.context = 1;
    for (shape.frames = 1; shape.frames <= 3; shape.frames++) {
        for (shape.vae.latent_channels = 1; shape.vae.latent_channels <= 2; shape.vae.latent_channels++) {
            compare_bf16(DENOISE, &shape);
            compare_bf16(ALIGN, &shape);
        }
    }
}

static double mean_of(tl_tensor x)
{
    return tl_item(ctx, TL_OP("mean", TL_T(x)));
}

static void noise_is_normal_and_dropout_keeps_the_mean(void **state)
{
    (void)state;
    static const uint64_t keys[] = {1, 2};
    tl_placement on = test_placement();
    tl_tensor a = tl_keyed_normal(ctx, on, keys, 0, TL_SHAPE(2, 100, 200));
    tl_tensor b = tl_keyed_normal(ctx, on, keys, 1, TL_SHAPE(2, 100, 200));
    tl_tensor second = tl_narrow(ctx, a, 0, 1, 1);
    assert_true(fabs(mean_of(a)) < 0.02 && fabs(mean_of(tl_mul(ctx, a, a)) - 1) < 0.03);
    assert_true(fabs(mean_of(tl_mul(ctx, a, b))) < 0.02);
    assert_true(fabs(mean_of(tl_mul(ctx, tl_narrow(ctx, a, 0, 0, 1), second))) < 0.03);
    tl_tensor alone = tl_keyed_normal(ctx, gpu_or_emulator(TS_FLOAT32), keys + 1, 0, TL_SHAPE(1, 100, 200));
    assert_true(relative_error(alone, second, 0) < 1e-5);

    tl_flow flow = {
        .net = tl_net_declare(ctx, TL_DENOISER, &tiny), .pass = {.on = on, .keys = keys}, .dropout = 0.1};
    tl_tensor ones = TL_OP("ones_like", TL_T(a)), kept = tl_flow_dropout(ctx, &flow, ones);
    assert_true(fabs(mean_of(kept) - 1) < 0.01 && fabs(mean_of(TL_OP("sign", TL_T(kept))) - 0.9) < 0.01);
    assert_true(relative_error(tl_flow_dropout(ctx, &flow, ones), kept, 0) > 0.5);
}

static void norms_are_exact_on_almost_even_frames(void **state)
{
    (void)state;
    tl_net net = {0};
    tl_affine norm = tl_declare_norm(ctx, &net, "", "norm", 8);
    tl_tensor weight = net.parameters[0].tensor = formula("weight", TL_SHAPE(8), 0.25F, 1);
    tl_tensor bias = net.parameters[1].tensor = formula("bias", TL_SHAPE(8), 0.25F, 0);
    tl_tensor x = formula("x", TL_SHAPE(1, 128, 128, 8), 0.01F, 0.7F);
    tl_flow flow = {.net = &net, .pass = {.on = test_placement()}};
    tl_tensor exact =
        TL_OP("group_norm", TL_T(tl_cast(ctx, TL_PERMUTE(x, 0, 3, 1, 2), TS_FLOAT64)), TL_I(4),
              TL_T(tl_cast(ctx, weight, TS_FLOAT64)), TL_T(tl_cast(ctx, bias, TS_FLOAT64)), TL_R(1e-6));
    exact = tl_cast(ctx, TL_PERMUTE(exact, 0, 2, 3, 1), TS_FLOAT32);
    tl_group_norm in_pairs = {.layer = norm, .groups = 4, .epsilon = 1e-6};
    assert_true(relative_error(tl_flow_group_norm(ctx, &flow, in_pairs, x), exact, 0) < 1e-4);
    flow.pass.forward_only = true;
    assert_true(relative_error(tl_flow_group_norm(ctx, &flow, in_pairs, x), exact, 0) < 1e-4);
}

static void compare_forward_only(function f, const tl_prediff_shape *shape)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_net *net = new_net(kind_of[f], shape, NULL);
    tl_tensor x = input_of(f, shape, 2);
    tl_no_gradients(ctx);
    tl_tensor expected = apply(f, net, (tl_pass){.on = test_placement()}, x, 0);
    tl_pass fused = {.on = test_placement(), .forward_only = true};
    assert_true(relative_error(apply(f, net, fused, x, 0), expected, 0) < 5e-5);

    fused.on = tl_device_place(ctx, (tl_device_request){.device = device_name(), .precision = "bf16"});
    assert_true(relative_error(apply(f, net, fused, x, 0), expected, 1) < 0.1);
    tl_scope_close(ctx, scope);
}

/* A side of 5 cells needs padding, and the last pattern's cuboids are too large for the kernel at first. */
static void the_kernels_of_sampling_agree_with_libtorchs_operators(void **state)
{
    (void)state;
    static const char *const patterns[] = {"axial",        "divided_st",           "video_swin_3x2",
                                           "spatial_lg_2", "axial_space_dilate_2", "full"};
    tl_prediff_shape shape = tiny;
    shape.crop = 20;
    compare_forward_only(ENCODE, &shape);
    compare_forward_only(DECODE, &shape);
    for (size_t p = 0; p < TL_COUNT(patterns); p++) {
        shape.denoiser = (tl_unet_shape){
            .channels = p % 2 ? 12 : 40, .depth = 1, .heads = 2, .pattern = patterns[p], .groups = 4};
        compare_forward_only(DENOISE, &shape);
    }
}

static void refuse(tl_net_kind kind, const tl_prediff_shape *shape, const char *message)
{
    assert_null(tl_net_declare(ctx, kind, shape));
    assert_error(message);
}

#define REFUSE(kind, member, value, message)                                                                 \
    do {                                                                                                     \
        tl_prediff_shape shape = tiny;                                                                       \
        shape.member = value;                                                                                \
        refuse(kind, &shape, message);                                                                       \
    } while (0)

static void sizes_that_do_not_fit_are_refused_by_setting(void **state)
{
    (void)state;
    REFUSE(TL_VAE, crop, 18, "nowcast.crop is 18, but must be a multiple of 4");
    REFUSE(TL_VAE, vae.groups, 8, "vae.groups is 8, which does not divide 4");
    REFUSE(TL_VAE, vae.levels, 0, "vae.widths must list");
    REFUSE(TL_VAE, crop, 1024, "latents would have 65536 cells");
    REFUSE(TL_DISCRIMINATOR, crop, 4, "nowcast.crop is 4");
    REFUSE(TL_DENOISER, context, 0, "nowcast.context is 0");
    REFUSE(TL_DENOISER, denoiser.heads, 3, "denoiser.heads is 3");
    REFUSE(TL_DENOISER, denoiser.pattern, "video_swin_0x2", "axial, full, divided_st");
    REFUSE(TL_ALIGNER, alignment.pattern, "spatial_lg_4x", "alignment.pattern is 'spatial_lg_4x'");
    REFUSE(TL_ALIGNER, alignment.dropout, 1, "alignment.dropout is 1");
    tl_prediff_shape large = tiny;
    large.crop = 512;
    large.denoiser.pattern = "full";
    refuse(TL_DENOISER, &large, "denoiser.pattern 'full' gives cuboids over the limit");
    tl_align(ctx, new_net(TL_ALIGNER, &tiny, NULL), (tl_pass){.on = test_placement()},
             latents("noisy", &tiny, 1, 3), steps);
    assert_error("[1, 3, 4, 4, 3], where samples of [2, 4, 4, 3]");
}

static void state_dictionaries_show_their_shape(void **state)
{
    (void)state;
    tl_prediff_shape s = paper;
    s.vae.groups = 2;
    tl_pretrained files[3];
    size_t count = tl_pretrained_open(ctx, FIXTURES, &s, files);
    assert_ok();
    assert_int_equal(count, 3);
    assert_string_equal(tl_format(ctx,
                                  "%d+%d of %d; %d levels %d %d, %d blocks, %d; %d %d %d %s; %d %d %d %s",
                                  s.context, s.frames, s.crop, s.vae.levels, s.vae.widths[0], s.vae.widths[1],
                                  s.vae.blocks, s.vae.latent_channels, s.denoiser.channels, s.denoiser.depth,
                                  s.denoiser.heads, s.denoiser.pattern, s.alignment.channels,
                                  s.alignment.depth, s.alignment.heads, s.alignment.pattern),
                        "2+3 of 12; 2 levels 2 4, 2 blocks, 3; 4 2 2 axial; 2 1 1 video_swin_2x2");
    for (const tl_pretrained *file = files; file < files + count; file++) {
        assert_true(tl_pretrained_exists(ctx, file->path));
        assert_non_null(strstr(file->path, kinds[file->kind]));
        assert_int_equal(file->n_buffers, file->kind == TL_DENOISER ? 24 : file->kind == TL_ALIGNER ? 4 : 0);
        for (size_t i = 0; i < file->count; i++) /* each counts from the length of its name */
            assert_true(tl_stored_floats(ctx, file->tensors[i])[0] == (float)strlen(file->tensors[i]->name));
    }
    assert_true(tl_pretrained_exists(ctx, FIXTURES));
    assert_false(tl_pretrained_exists(ctx, "tests/data/odd"));
    assert_false(tl_pretrained_exists(ctx, "tests/data/odd/last.ckpt"));
    assert_false(tl_pretrained_exists(ctx, FIXTURES "/cases.json"));
}

/* A copy of the denoiser's file, in whose pickle two texts of one length have changed places. */
static const char *edited(const char *name, const char *a, const char *b)
{
    size_t size, length = strlen(a);
    const char *path = temporary(name), *bytes = tl_file_read(ctx, FIXTURES "/denoiser.pt", 1 << 20, &size);
    tl_file_write(ctx, path, bytes, size);
    zip_t *zip = zip_open(path, 0, NULL);
    zip_file_t *entry = zip ? zip_fopen_index(zip, 0, 0) : NULL;
    if (!entry)
        abort();
    char *pickle = TL_NEW(ctx, char, 1 << 20);
    size = (size_t)zip_fread(entry, pickle, 1 << 20);
    zip_fclose(entry);
    for (char *at = pickle; at + length <= pickle + size; at++)
        if (memcmp(at, a, length) == 0 || memcmp(at, b, length) == 0)
            memcpy(at, memcmp(at, a, length) == 0 ? b : a, length);
    zip_source_t *source = zip_source_buffer(zip, pickle, size, 0);
    assert_true(source && zip_file_replace(zip, 0, source, 0) == 0);
    assert_int_equal(zip_close(zip), 0);
    return path;
}

static void refuse_file(const char *path, int context, const char *message)
{
    tl_prediff_shape shape = tiny;
    shape.context = context;
    tl_pretrained files[3];
    assert_int_equal(tl_pretrained_open(ctx, path, &shape, files), 0);
    assert_error(message);
}

static void odd_state_dictionaries_are_refused_by_name(void **state)
{
    (void)state;
    refuse_file(edited("a.pt", "final_proj.bias", "final_proj.beta"), 3,
                "the tensor final_proj.bias is missing");
    refuse_file(
        edited("b", "1.1.ffn_l.2.ffn_1", "1.1.ffn_l.2.ffn_2"), 3,
        "down_self_blocks.1.1.ffn_l.2.ffn_1.weight has the shape [8, 32], where the others call for [32, 8]");
    const char *path = edited("c.bin", "position_index", "position_other");
    refuse_file(path, 3, "attn_l.0.relative_position_other is no part of the denoiser");
    refuse_file(tl_path_parent(ctx, path), 3, "holds a denoiser too");
    refuse_file(FIXTURES "/denoiser.pt", 4, "set nowcast.context and nowcast.frames");
    refuse_file("tests/data/odd", 3, "holds no state dictionary");
    tl_file_write(ctx, temporary("a.pt"), "PK", 2);
    refuse_file(tl_path_parent(ctx, path), 3, "a.pt: the file is truncated");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(outputs_gradients_and_a_guided_step_are_prediffs),
        TEST(the_papers_networks_have_its_parameters),
        TEST(no_sample_depends_on_its_batch_even_with_dropout),
        TEST(bf16_is_close_to_fp32_but_not_the_same),
        TEST(bf16_gives_the_convolutions_gradients_for_any_number_of_frames),
        TEST(noise_is_normal_and_dropout_keeps_the_mean),
        TEST(norms_are_exact_on_almost_even_frames),
        TEST(the_kernels_of_sampling_agree_with_libtorchs_operators),
        TEST(sizes_that_do_not_fit_are_refused_by_setting),
        TEST(state_dictionaries_show_their_shape),
        TEST(odd_state_dictionaries_are_refused_by_name),
    };
    if (getenv("TL_PREDIFF_CASES"))
        cmocka_set_test_filter("outputs_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
