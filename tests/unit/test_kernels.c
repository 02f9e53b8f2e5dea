/* The fused kernels against the same equations in ordinary operators. */
#include "support.h"

#include "kernels/adamw.h"
#include "kernels/cpu.h"
#include "kernels/window.h"
#include "train/adapter.h"

enum { LEAVES = 5 };

typedef struct {
    tl_attention_args args;
    tl_tensor leaves[LEAVES], weights;
} problem;

/* Some targets have no edges, and some sources feed none. */
static problem random_problem(uint64_t seed, ts_device device, int heads, int64_t width, double size)
{
    tl_random random = tl_random_stream(seed, 0);
    bool apart = seed % 2;
    size_t targets = 1 + tl_random_index(&random, 200),
           sources = apart ? 1 + tl_random_index(&random, 90) : targets, count = 0;
    int64_t samples = 1 + (int64_t)tl_random_index(&random, 3),
            features = 1 + (int64_t)tl_random_index(&random, 18), channels = heads * width;
    int32_t *source = TL_NEW(ctx, int32_t, targets * 14),
            *target = TL_NEW(ctx, int32_t, targets * 14);
    for (size_t t = 0; t < targets; t++) {
        for (size_t degree = tl_random_index(&random, 12) + (t == 0 ? 2 : 0); degree > 0; degree--) {
            source[count] = (int32_t)tl_random_index(&random, sources);
            target[count++] = (int32_t)t;
        }
    }
    problem p = {0};
    p.leaves[0] =
        random_leaf(&random, device, TL_SHAPE(samples * (int64_t)targets, (apart ? 2 : 4) * channels), size);
    if (apart)
        p.leaves[1] = random_leaf(&random, device, TL_SHAPE(samples * (int64_t)sources, 2 * channels), size);
    p.leaves[2] = random_leaf(&random, device, TL_SHAPE((int64_t)count, features), 1);
    p.leaves[3] = random_leaf(&random, device, TL_SHAPE(channels, features), 0.5);
    p.leaves[4] = random_leaf(&random, device, TL_SHAPE(channels), 0.5);
    p.weights = random_leaf(&random, device, TL_SHAPE(samples * (int64_t)targets, channels), 1);
    p.args = (tl_attention_args){tl_adjacency_new(ctx, source, target, count, sources, targets, device),
                                 heads,
                                 p.leaves[0],
                                 p.leaves[1],
                                 p.leaves[2],
                                 {p.leaves[3], p.leaves[4]}};
    return p;
}

/* Takes turns among those that the processor runs. */
static const tl_cpu_kernels *kernel_set(uint64_t turn)
{
    size_t count = 1;
    while (tl_cpu_sets()[count])
        count++;
    return tl_cpu_sets()[turn % count];
}

static tl_tensor with_gradients(tl_tensor out, tl_tensor weights)
{
    tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, out, weights))));
    return out;
}

static double worst_gradient(const tl_tensor *found, const tl_tensor *expected, size_t count)
{
    double worst = 0;
    for (size_t i = 0; i < count; i++)
        if (tl_defined(found[i]))
            worst =
                fmax(worst, relative_error(tl_gradient(ctx, found[i]), tl_gradient(ctx, expected[i]), 0.1));
    return worst;
}

static void fused_attention_equals_the_plain_version(void **state)
{
    (void)state;
    static const int shapes[][2] = {{1, 1},   {16, 1}, {3, 5},   {4, 8}, {8, 16},
                                    {16, 16}, {8, 64}, {11, 12}, {2, 37}};
    for (uint64_t seed = 0; seed < 6 * TL_COUNT(shapes); seed++) {
        tl_scope scope = tl_scope_open(ctx);
        const int *shape = shapes[seed / 6];
        problem fused = random_problem(seed, TS_CPU, shape[0], shape[1], 1.5),
                plain = random_problem(seed, test_device(), shape[0], shape[1], 1.5);
        tl_tensor found =
            with_gradients(tl_attention_fused(ctx, kernel_set(seed / 2), fused.args), fused.weights);
        assert_true(relative_error(found, with_gradients(tl_attention_plain(ctx, plain.args), plain.weights),
                                   0.1) < 1e-5);
        assert_true(worst_gradient(fused.leaves, plain.leaves, LEAVES) < 2e-5);
        tl_scope_close(ctx, scope);
    }
}

static void attention_does_not_depend_on_the_number_of_threads(void **state)
{
    (void)state;
    int before = ts_threads();
    problem p[2];
    tl_tensor out[2];
    for (int i = 0; i < 2; i++) {
        ts_set_threads(i ? 3 : 1);
        p[i] = random_problem(5, TS_CPU, 8, 16, 1);
        out[i] = with_gradients(tl_attention(ctx, p[i].args), p[i].weights);
    }
    ts_set_threads(before);
    assert_true(p[0].args.edges->n_targets > 64);
    assert_true(relative_error(out[0], out[1], 1) == 0 &&
                worst_gradient(p[0].leaves, p[1].leaves, LEAVES) == 0);
}

static void huge_logits_with_equal_messages_give_no_gradient_to_queries(void **state)
{
    (void)state;
    problem p = random_problem(1, test_device(), 4, 16, 300);
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    TL_OP("fill_.Scalar", TL_T(tl_narrow(ctx, p.leaves[1], 1, 64, 64)), TL_R(1));
    TL_OP("zero_", TL_T(p.leaves[3]));
    tl_scope_close(ctx, scope);
    p.args.targets = tl_cast(ctx, p.args.targets, TS_BFLOAT16);
    p.args.sources = tl_cast(ctx, p.args.sources, TS_BFLOAT16);
    with_gradients(tl_attention(ctx, p.args), p.weights);
    for (int side = 0; side < 2; side++) {
        tl_tensor gradient = tl_narrow(ctx, tl_gradient(ctx, p.leaves[side]), 1, 0, 64);
        assert_true(relative_error(gradient, TL_OP("zeros_like", TL_T(gradient)), 1) < 1e-3);
    }
}

static void dense_layers_equal_their_steps_one_by_one(void **state)
{
    (void)state;
    static const int64_t sizes[][3] = {{1, 2, 1}, {7, 5, 3}, {300, 64, 40}, {1100, 128, 256}, {77, 203, 9}};
    for (uint64_t seed = 0; seed < 24 * TL_COUNT(sizes); seed++) {
        uint64_t version = seed / 6 % 4; /* plain, then tiled */
        ts_device device = version == 0 ? test_device() : TS_CPU;
        tl_scope scope = tl_scope_open(ctx);
        bool norm = seed % 3 == 1, gelu = seed % 3 == 2, residual = seed % 2;
        int64_t rows = sizes[seed / 24][0], in = sizes[seed / 24][1], out = sizes[seed / 24][2];
        tl_tensor t[2][6] = {0}, weights = {0};
        for (int i = 0; i < 2; i++) {
            tl_random random = tl_random_stream(seed, 1);
            t[i][0] = random_leaf(&random, device, TL_SHAPE(rows, in), 7);
            t[i][1] = random_leaf(&random, device, TL_SHAPE(out, in), 1);
            t[i][2] = random_leaf(&random, device, TL_SHAPE(out), 1);
            for (int k = 3; norm && k < 5; k++)
                t[i][k] = random_leaf(&random, device, TL_SHAPE(in), 1);
            if (residual)
                t[i][5] = random_leaf(&random, device, TL_SHAPE(rows, out), 1);
            weights = random_leaf(&random, device, TL_SHAPE(rows, out), 1);
        }
        tl_dense_args args = {{t[0][3], t[0][4]}, gelu, {t[0][1], t[0][2]}, t[0][5], TS_FLOAT32};
        tl_tensor found = version == 0 ? tl_dense_plain(ctx, t[0][0], args)
                                       : tl_dense_tiled(ctx, kernel_set(version), t[0][0], args);
        tl_tensor x = norm   ? TL_OP("layer_norm", TL_T(t[1][0]), TL_INTS(in), TL_T(t[1][3]), TL_T(t[1][4]))
                      : gelu ? TL_OP("gelu", TL_T(t[1][0]))
                             : t[1][0];
        x = TL_OP("linear", TL_T(x), TL_T(t[1][1]), TL_T(t[1][2]));
        assert_true(relative_error(with_gradients(found, weights),
                                   with_gradients(residual ? tl_add(ctx, x, t[1][5]) : x, weights),
                                   0.1) < 1e-5);
        assert_true(worst_gradient(t[0], t[1], 6) < 2e-5);
        tl_scope_close(ctx, scope);
    }
}

static tl_tensor masked_attention(tl_tensor qkv, tl_window window)
{
    tl_tensor parts[3];
    int64_t channels = tl_size(ctx, qkv, 1) / 3, n = window.nodes;
    for (int p = 0; p < 3; p++)
        parts[p] = TL_OP("transpose.int",
                         TL_T(tl_reshape(ctx, tl_narrow(ctx, qkv, 1, p * channels, channels),
                                         TL_SHAPE(-1, n, window.heads, channels / window.heads))),
                         TL_I(1), TL_I(2));
    float *mask = TL_NEW(ctx, float, (size_t)(n * n));
    for (int64_t i = 0; i < n * n; i++)
        mask[i] = llabs(i / n - i % n) <= window.reach ? 0 : -INFINITY;
    tl_tensor out = TL_OP("scaled_dot_product_attention", TL_T(parts[0]), TL_T(parts[1]), TL_T(parts[2]),
                          TL_T(tl_from_floats(ctx, mask, TS_CPU, TL_SHAPE(n, n))));
    return tl_reshape(ctx, TL_OP("transpose.int", TL_T(out), TL_I(1), TL_I(2)), TL_SHAPE(-1, channels));
}

static void window_attention_equals_masked_full_attention(void **state)
{
    (void)state;
    static const tl_window windows[] = {{1, 1, 0},     {50, 2, 0},   {128, 4, 1},
                                        {129, 1, 128}, {401, 2, 37}, {300, 4, TL_MAX_NODES}};
    for (size_t w = 0; w < TL_COUNT(windows); w++) {
        tl_tensor qkv[2], out[2];
        for (int i = 0; i < 2; i++) {
            ts_device device = i ? TS_CPU : test_device();
            tl_random random = tl_random_stream(w, 2);
            qkv[i] = random_leaf(&random, device, TL_SHAPE(2 * windows[w].nodes, 36), 2);
            out[i] = with_gradients(i ? masked_attention(qkv[i], windows[w])
                                      : tl_window_attention(ctx, qkv[i], windows[w]),
                                    random_leaf(&random, device, TL_SHAPE(2 * windows[w].nodes, 12), 1));
        }
        assert_true(relative_error(out[0], out[1], 0.1) < 1e-5);
        assert_true(worst_gradient(qkv, qkv + 1, 1) < 2e-5);
    }
}

static void adapters_learn_as_autograd_would_have_them(void **state)
{
    (void)state;
    tl_random random = tl_random_stream(4, 0);
    tl_tensor weight = random_leaf(&random, test_device(), TL_SHAPE(9, 14), 1);
    tl_tensor target = random_leaf(&random, test_device(), TL_SHAPE(9, 14), 1);
    const tl_adapter *adapter = tl_adapter_new(ctx, weight, 3, 2, 1, 1);
    tl_copy(ctx, adapter->tensors[TL_START], TL_OP("detach", TL_T(weight)));
    tl_tensor t[TL_ADAPTER_TENSORS], merged = {0};
    for (int i = 0; i < TL_ADAPTER_TENSORS; i++)
        t[i] = TL_OP("clone", TL_T(adapter->tensors[i]));
    tl_require_gradient(ctx, t[TL_DOWN], true);
    tl_require_gradient(ctx, t[TL_UP], true);
    for (int step = 1; step <= 5; step++) {
        tl_adamw adamw = {0.05, 0.9, 0.95, 1e-2, 0.1, 32, step};
        merged = tl_add(ctx, t[TL_START], tl_scale(ctx, TL_OP("mm", TL_T(t[TL_UP]), TL_T(t[TL_DOWN])), 2));
        assert_true(relative_error(weight, merged, 1) < 1e-5);
        with_gradients(tl_sub(ctx, merged, target), tl_sub(ctx, merged, target));
        for (int i = TL_DOWN; i <= TL_UP; i += TL_UP - TL_DOWN) {
            tl_adamw_update_plain(ctx, &adamw, t[i], tl_gradient(ctx, t[i]), t[i + 1], t[i + 2]);
            tl_clear_gradient(ctx, t[i]);
        }
        tl_adapter_update(ctx, adapter, &adamw, weight, tl_scale(ctx, tl_sub(ctx, weight, target), 2));
    }
    assert_true(relative_error(merged, t[TL_START], 1) > 0.05);
}

static void fused_adamw_equals_the_plain_version_and_clips(void **state)
{
    (void)state;
    tl_no_gradients(ctx);
    tl_tensor t[2][3];
    for (int i = 0; i < 2; i++) {
        ts_device device = i ? test_device() : TS_CPU;
        tl_random random = tl_random_stream(3, 0);
        t[i][0] = random_leaf(&random, device, TL_SHAPE(70001), 1);
        t[i][1] = tl_zeros(ctx, device, TL_SHAPE(70001));
        t[i][2] = tl_zeros(ctx, device, TL_SHAPE(70001));
        for (int step = 1; step <= 4; step++) {
            tl_adamw adamw = {0.01, 0.9, 0.95, 1e-8, 0.1, 2, step};
            (i ? tl_adamw_update_plain : tl_adamw_update)(
                ctx, &adamw, t[i][0], random_leaf(&random, device, TL_SHAPE(70001), 50), t[i][1], t[i][2]);
        }
    }
    for (int k = 0; k < 3; k++)
        assert_true(relative_error(t[0][k], t[1][k], 0.1) < 1e-6);
    assert_double_equal(tl_item(ctx, TL_OP("max", TL_T(t[0][1]))), 2 * (1 - pow(0.9, 4)), 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(fused_attention_equals_the_plain_version),
        TEST(attention_does_not_depend_on_the_number_of_threads),
        TEST(huge_logits_with_equal_messages_give_no_gradient_to_queries),
        TEST(dense_layers_equal_their_steps_one_by_one),
        TEST(window_attention_equals_masked_full_attention),
        TEST(adapters_learn_as_autograd_would_have_them),
        TEST(fused_adamw_equals_the_plain_version_and_clips),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
