/* The kernels against the same equations in ordinary operators: each set of the CPU's, and those for CUDA. */
#include "support.h"

#include "kernels/noise.h"
#include "kernels/reference.h"
#include "kernels/selftest.h"
#include "kernels/window.h"
#include "optim/lora.h"
#include "parallel/comm.h"

enum { MAX_PLACES = 8 };

/* Returns how many. The last two are like a GPU, in float32 and in bfloat16. */
static size_t list_places(tl_placement *places)
{
    size_t count = 0;
    for (const tl_kernels *const *set = tl_cpu_sets(); *set; set++)
        places[count++] =
            (tl_placement){TS_CPU, TS_FLOAT32, ts_threads(), .own_products = true, .kernels = *set};
    places[count++] = (tl_placement){TS_CPU, TS_FLOAT32, ts_threads(), .kernels = *tl_cpu_sets()};
    places[count++] = gpu_or_emulator(TS_FLOAT32);
    places[count++] = gpu_or_emulator(TS_BFLOAT16);
    return count;
}

static void check_everywhere(tl_checked which, const tl_problem *problems, size_t count, uint64_t turns,
                             bool cpu_only)
{
    tl_placement places[MAX_PLACES];
    for (size_t i = 0, n = list_places(places) - (cpu_only ? 2 : 0); i < n; i++) {
        for (size_t p = 0; p < count; p++) {
            for (uint64_t turn = 0; turn < turns; turn++) {
                tl_problem problem = problems[p];
                problem.seed += turn;
                double error = tl_selftest_error(ctx, places[i], which, problem);
                assert_ok();
                if (!(error < (places[i].products == TS_BFLOAT16 ? 2e-2 : 2e-5)))
                    fail_msg("%s (place %zu): problem %zu, turn %d is off by %g", places[i].kernels->name, i,
                             p, (int)turn, error);
            }
        }
    }
}

static void attention_equals_the_plain_version(void **state)
{
    (void)state;
    static const tl_problem problems[] = {{0, 1, 1, 1, 1},     {2, 150, 16, 1, 4},   {4, 90, 3, 5, 18},
                                          {6, 200, 4, 8, 3},   {8, 30, 8, 16, 11},   {10, 9, 16, 16, 12},
                                          {12, 7, 8, 64, 11},  {14, 12, 11, 12, 67}, {16, 5, 2, 137, 7},
                                          {18, 3, 1, 256, 11}, {20, 6, 2, 136, 3},   {22, 70, 16, 24, 11},
                                          {26, 9, 32, 8, 3},   {24, 4, 2, 40, 90}};
    check_everywhere(TL_CHECK_ATTENTION, problems, TL_COUNT(problems), 2, false);
}

static void linear_layers_equal_their_steps_one_by_one(void **state)
{
    (void)state;
    static const tl_problem small[] = {
        {0, 1, 1, 3, 1}, {12, 7, 1, 5, 3}, {24, 40, 1, 16, 40}, {36, 5, 1, 300, 9}};
    check_everywhere(TL_CHECK_LINEAR, small, TL_COUNT(small), 12, false);
    check_everywhere(TL_CHECK_MODULATION, small, TL_COUNT(small), 4, false);
    /* Several tiles, and weights beyond the cache with several runs of depth. */
    static const tl_problem large[] = {{0, 1100, 1, 64, 72}, {3, 450, 1, 301, 875}};
    check_everywhere(TL_CHECK_LINEAR, large, TL_COUNT(large), 3, true);
    check_everywhere(TL_CHECK_MODULATION, large, TL_COUNT(large), 2, true);
}

static void the_other_kernels_equal_their_plain_versions(void **state)
{
    (void)state;
    static const tl_problem problems[] = {
        {0, 1, 1, 3, 1}, {4, 1100, 2, 3, 2}, {8, 33, 3, 24, 8}, {12, 5, 2, 301, 3}};
    static const tl_checked others[] = {TL_CHECK_COMBINE, TL_CHECK_HEAD_NORM, TL_CHECK_LOSS,  TL_CHECK_ADAMW,
                                        TL_CHECK_SPARSE,  TL_CHECK_NOISE,     TL_CHECK_PIECES};
    for (size_t i = 0; i < TL_COUNT(others); i++)
        check_everywhere(others[i], problems, TL_COUNT(problems), others[i] == TL_CHECK_LOSS ? 4 : 2, false);
}

static void sums_over_edges_and_norms_of_rows_equal_their_plain_versions(void **state)
{
    (void)state;
    static const tl_problem problems[] = {
        {0, 1, 1, 3, 1}, {4, 150, 1, 16, 1}, {8, 9, 3, 48, 1}, {12, 5, 1, 301, 1}};
    check_everywhere(TL_CHECK_EDGES, problems, TL_COUNT(problems), 2, false);
    check_everywhere(TL_CHECK_NORM, problems, TL_COUNT(problems), 4, false);
}

static void folds_and_single_passes_equal_their_plain_versions(void **state)
{
    (void)state;
    static const tl_problem problems[] = {
        {0, 1, 1, 8, 1}, {2, 150, 1, 40, 7}, {4, 17, 3, 48, 20}, {6, 3, 1, 1024, 9}};
    check_everywhere(TL_CHECK_FOLD, problems, TL_COUNT(problems), 1, false);
    check_everywhere(TL_CHECK_ONE_PASS, problems, TL_COUNT(problems), 2, false);
    /* A whole warp shares the last sums. */
    check_everywhere(TL_CHECK_ONE_PASS, &(tl_problem){0, 1500, 1, 8, 1}, 1, 2, false);
}

/* Odd numbers of rows and columns, several tiles, and several runs of depth in the gradient of the weights.
 */
static void the_cpus_products_in_bf16_are_within_its_rounding(void **state)
{
    (void)state;
    static const tl_problem problems[] = {{0, 7, 1, 5, 9},
                                          {12, 40, 1, 16, 40},
                                          {24, 5, 1, 300, 9},
                                          {36, 1100, 1, 64, 72},
                                          {48, 150, 1, 131, 291}};
    static const tl_checked checks[] = {TL_CHECK_LINEAR, TL_CHECK_MODULATION, TL_CHECK_EDGES, TL_CHECK_NORM};
    tl_placement on = tl_device_place(ctx, (tl_device_request){"cpu", .precision = "bf16"});
    for (size_t c = 0; c < TL_COUNT(checks); c++) {
        double worst = 0;
        for (size_t p = 0; p < TL_COUNT(problems); p++) {
            tl_problem problem = problems[p];
            for (int turn = 0; turn < (checks[c] == TL_CHECK_LINEAR ? 12 : 4); turn++, problem.seed++)
                worst = fmax(worst, tl_selftest_error(ctx, on, checks[c], problem));
        }
        assert_ok();
        print_message("check %zu in bf16: %.1e\n", c, worst);
        assert_true(worst < 2e-2);
    }
}

static void the_crps_is_its_definition_for_2_to_50_members(void **state)
{
    (void)state;
    check_everywhere(TL_CHECK_CRPS, &(tl_problem){0, 3, 1, 10, 1}, 1, 49, false);
}

static void do_nothing(void *job, int64_t begin, int64_t end)
{
    (void)job, (void)begin, (void)end;
}

static void the_check_at_start_up_notices_any_kernel_that_fails(void **state)
{
    (void)state;
    tl_placement on = gpu_or_emulator(TS_BFLOAT16);
    tl_selftest_kernels(ctx, on);
    assert_ok();
    tl_kernels broken = *on.kernels;
    on.kernels = &broken;
#define ADDRESS(kernel) &broken.kernel,
    tl_kernel **all[] = { TL_COMMON_KERNELS(ADDRESS) TL_ATTENTION_KERNELS(ADDRESS) TL_GPU_KERNELS(ADDRESS) };
    for (size_t k = 0; k < TL_COUNT(all); k++) {
        tl_kernel *right = *all[k];
        *all[k] = do_nothing;
        double worst = 0;
        for (tl_checked which = 0; which < TL_CHECKS; which++)
            for (uint64_t seed = 1; seed <= 2 && worst <= 0.1; seed++)
                worst = fmax(worst, tl_selftest_error(ctx, on, which, (tl_problem){seed, 20, 2, 4, 5}));
        assert_true(worst > 0.1);
        *all[k] = right;
    }
    broken.combine = do_nothing;
    tl_selftest_kernels(ctx, on);
    assert_error("kernels for sums of rows differ from their plain version");
}

static tl_kernel *attend_for_real;
static tl_attention_form broken_form;

static void attend_unless_broken(void *job, int64_t begin, int64_t end)
{
    if (((tl_attention_job *)job)->form != broken_form)
        attend_for_real(job, begin, end);
}

static void the_check_at_start_up_covers_each_form_of_attention(void **state)
{
    (void)state;
    tl_placement on = gpu_or_emulator(TS_BFLOAT16);
    tl_kernels broken = *on.kernels;
    attend_for_real = broken.attention_targets;
    broken.attention_targets = attend_unless_broken;
    on.kernels = &broken;
    for (broken_form = 0; broken_form < TL_FORMS; broken_form++) {
        tl_selftest_kernels(ctx, on);
        assert_error("kernels for attention differ from their plain version");
    }
}

static tl_workspace some_work(tl_placement on)
{
    tl_workspace w = {ctx, on, .tile_rows = 100, .peak = {.scratch = 8 << 20}};
    tl_workspace_begin(&w);
    return w;
}

static tl_matrix random_matrix(tl_workspace *w, tl_random *random, int64_t rows, int64_t columns,
                               ts_dtype type, double size)
{
    tl_matrix m = tl_take(w, rows, columns, type, true);
    tl_copy(ctx, tl_view(w, m),
            TL_OP("detach", TL_T(random_leaf(random, TS_CPU, TL_SHAPE(rows, columns), size))));
    return m;
}

/* Each of 200 targets has the edges from 6 sources. With `equal`, so are all messages. Returns dq, dk and dW.
 */
static tl_tensor attention_gradients(tl_placement on, double size, bool equal)
{
    enum { NODES = 200, EDGES = 6 * NODES, C = 32 };
    tl_workspace w = some_work(on);
    tl_random random = tl_random_stream(5, 0);
    int32_t *source = TL_NEW(ctx, int32_t, EDGES), *target = TL_NEW(ctx, int32_t, EDGES);
    for (int32_t e = 0; e < EDGES; e++) {
        source[e] = (int32_t)tl_random_index(&random, NODES);
        target[e] = e / 6;
    }
    tl_tiling tiling =
        tl_tiling_new(ctx, (tl_links){source, target, EDGES, .n_sources = NODES, .n_targets = NODES}, NODES);
    tl_tiling_upload(ctx, &tiling, on);
    tl_matrix m[8];
    for (int i = 0; i < 8; i++)
        m[i] = random_matrix(&w, &random, NODES, C, i < 4 ? tl_storage(on) : TS_FLOAT32,
                             i < 2 ? size : i < 4 || i == 7);
    if (equal)
        TL_OP("fill_.Scalar", TL_T(tl_view(&w, m[2])), TL_R(1));
    tl_attention a = {.heads = 2, .fixed = random_matrix(&w, &random, EDGES, 3, TS_FLOAT32, 1)};
    a.layer.weight.value = random_matrix(&w, &random, C, 3, TS_FLOAT32, !equal);
    a.layer.weight.gradient = random_matrix(&w, &random, C, 3, TS_FLOAT32, 0);
    a = tl_attention_prepare(&w, a, true);
    tl_operands x = {m[0], m[1], m[2], m[3]};
    tl_attention_backward(&w, &a, tiling.tiles, x, tl_attention_forward(&w, &a, tiling.tiles, x, true),
                          (tl_operands){m[4], m[5], m[6], m[7]});
    return TL_CAT(0, tl_view(&w, m[4]), tl_view(&w, m[5]), equal ? (tl_tensor){0} : tl_view(&w, a.d_rows));
}

static void attention_does_not_depend_on_the_number_of_threads(void **state)
{
    (void)state;
    int before = ts_threads();
    tl_tensor one =
        attention_gradients(tl_device_place(ctx, (tl_device_request){"cpu", "fp32", .threads = 1}), 1, false);
    tl_tensor three =
        attention_gradients(tl_device_place(ctx, (tl_device_request){"cpu", "fp32", .threads = 3}), 1, false);
    ts_set_threads(before);
    assert_true(relative_error(one, three, 1) == 0);
    assert_true(relative_error(one, TL_OP("zeros_like", TL_T(one)), 1) > 0.1);
}

static void huge_logits_with_equal_messages_give_no_gradient_to_queries_and_keys(void **state)
{
    (void)state;
    const tl_placement places[] = {tl_device_place(ctx, (tl_device_request){"cpu", "bf16", .threads = 0}),
                                   gpu_or_emulator(TS_BFLOAT16)};
    for (size_t i = 0; i < TL_COUNT(places); i++) {
        tl_tensor gradients = attention_gradients(places[i], 300, true);
        assert_true(relative_error(gradients, TL_OP("zeros_like", TL_T(gradients)), 1) < 1e-3);
    }
}

static void logits_far_apart_give_the_cpus_gradients_on_a_gpu(void **state)
{
    (void)state;
    tl_tensor expected =
        attention_gradients(tl_device_place(ctx, (tl_device_request){"cpu", "fp32", .threads = 0}), 6, false);
    assert_true(relative_error(attention_gradients(gpu_or_emulator(TS_FLOAT32), 6, false), expected, 1) <
                1e-4);
}

static tl_tensor masked_attention(tl_tensor qkv, tl_window window)
{
    tl_tensor parts[3];
    int64_t channels = tl_size(ctx, qkv, 1) / 3, n = tl_size(ctx, qkv, 0);
    for (int p = 0; p < 3; p++)
        parts[p] = TL_OP("transpose.int",
                         TL_T(tl_reshape(ctx, tl_narrow(ctx, qkv, 1, p * channels, channels),
                                         TL_SHAPE(1, n, window.heads, channels / window.heads))),
                         TL_I(1), TL_I(2));
    float *mask = TL_NEW(ctx, float, (size_t)(n * n));
    for (int64_t i = 0; i < n * n; i++)
        mask[i] = llabs(i / n - i % n) <= window.reach ? 0 : -INFINITY;
    tl_tensor out = TL_OP("scaled_dot_product_attention", TL_T(parts[0]), TL_T(parts[1]), TL_T(parts[2]),
                          TL_T(tl_from_floats(ctx, mask, TS_CPU, TL_SHAPE(n, n))));
    return tl_reshape(ctx, TL_OP("transpose.int", TL_T(out), TL_I(1), TL_I(2)), TL_SHAPE(-1, channels));
}

static tl_operands operands_of(tl_matrix qkv, tl_matrix out, int64_t first, int64_t count)
{
    return (tl_operands){tl_part_of(qkv, first, count, 0, 12), tl_columns(qkv, 12, 12),
                         tl_columns(qkv, 24, 12), tl_rows(out, first, count)};
}

static void window_attention_equals_masked_full_attention(void **state)
{
    (void)state;
    static const int64_t cases[][3] = {{1, 1, 0},     {50, 2, 0},   {128, 4, 1},
                                       {129, 1, 128}, {401, 2, 37}, {300, 4, TL_MAX_NODES}};
    for (size_t c = 0; c < TL_COUNT(cases); c++) {
        tl_workspace w = some_work(test_placement());
        int64_t nodes = cases[c][0];
        tl_window window = {.heads = cases[c][1], .reach = cases[c][2]};
        tl_random random = tl_random_stream(c, 2);
        tl_matrix qkv = random_matrix(&w, &random, nodes, 36, TS_FLOAT32, 2),
                  d_qkv = random_matrix(&w, &random, nodes, 36, TS_FLOAT32, 0);
        tl_matrix out = random_matrix(&w, &random, nodes, 12, TS_FLOAT32, 1),
                  d_out = random_matrix(&w, &random, nodes, 12, TS_FLOAT32, 1);
        for (int64_t first = 0, count; first < nodes; first += count) {
            count = TL_MIN(170, nodes - first);
            window.first = first;
            tl_operands x = operands_of(qkv, out, first, count);
            tl_window_backward(&w, window, x, tl_window_forward(&w, window, x, false),
                               operands_of(d_qkv, d_out, first, count));
        }
        tl_tensor leaf = tl_convert(ctx, tl_view(&w, qkv), TS_FLOAT32, TS_CPU);
        tl_require_gradient(ctx, leaf, true);
        tl_tensor expected = masked_attention(leaf, window);
        tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, expected,
                                                  tl_convert(ctx, tl_view(&w, d_out), TS_FLOAT32, TS_CPU)))));
        assert_true(relative_error(tl_view(&w, out), expected, 0.1) < 1e-5);
        assert_true(relative_error(tl_view(&w, d_qkv), tl_gradient(ctx, leaf), 0.1) < 2e-5);
    }
}

/* Windows of no reach, within a tile, across tiles and beyond all nodes; and heads that it does not take. */
static void flash_attention_equals_the_plain_version_in_any_tile(void **state)
{
    (void)state;
    static const tl_problem problems[] = {{0, 1, 1, 8, 0},
                                          {2, 1, 2, 16, 1},
                                          {4, 20, 2, 8, 0},
                                          {6, 50, 3, 24, 7},
                                          {8, 20, 2, 64, 20},
                                          {10, 20, 1, 8, 33},
                                          {12, 9, 1, 256, TL_MAX_NODES},
                                          {14, 9, 2, 12, 4},
                                          {16, 5, 1, 264, 2},
                                          {18, 6, 17, 8, 3}};
    check_everywhere(TL_CHECK_WINDOW, problems, TL_COUNT(problems), 2, false);
    tl_placement on = gpu_or_emulator(TS_BFLOAT16);
    tl_random random = tl_random_stream(15, 0);
    for (uint64_t seed = 0; seed < 40; seed++) {
        tl_problem problem = {seed, 1 + (int64_t)tl_random_index(&random, 12), 2, 8,
                              (int64_t)tl_random_index(&random, 30)};
        assert_true(tl_selftest_error(ctx, on, TL_CHECK_WINDOW, problem) < 2e-2);
    }
}

/* A trial goes through a tile in the middle, and counts the launches. */
static tl_total window_launches(ts_dtype products, int64_t width)
{
    tl_workspace w = {ctx, gpu_or_emulator(products), .tile_rows = 4096};
    tl_matrix own = tl_take(&w, 4096, 4 * width, products, true),
              keys = tl_take(&w, 20000, 4 * width, products, true);
    tl_window_forward(&w, (tl_window){4, 512, .first = 8192}, (tl_operands){own, keys, keys, own}, false);
    return w.bill.parts[TL_COST_WINDOW];
}

static void a_tile_is_one_call_of_flash_attention_on_the_keys_in_reach(void **state)
{
    (void)state;
    tl_total flash = window_launches(TS_BFLOAT16, 64);
    assert_true(flash.launches == 1 && flash.bytes == 2.0 * 256 * (2 * 4096 + 2 * (4096 + 2 * 512)));
    assert_true(window_launches(TS_FLOAT32, 64).launches > 4 &&
                window_launches(TS_BFLOAT16, 60).launches > 4);
}

static void lora_learns_as_autograd_would_have_it(void **state)
{
    (void)state;
    tl_workspace w = some_work(test_placement());
    tl_random random = tl_random_stream(4, 0);
    tl_tensor weight = tl_view(&w, random_matrix(&w, &random, 9, 14, TS_FLOAT32, 1));
    tl_tensor target = tl_view(&w, random_matrix(&w, &random, 9, 14, TS_FLOAT32, 1));
    const tl_lora *adapter = tl_lora_new(&w, 9, 14, 3, 2, 1, 1);
    tl_copy(ctx, adapter->tensors[TL_LORA_START], weight);
    tl_tensor t[TL_LORA_TENSORS], merged = {0};
    for (int i = 0; i < TL_LORA_TENSORS; i++)
        t[i] = TL_OP("clone", TL_T(adapter->tensors[i]));
    tl_require_gradient(ctx, t[TL_LORA_DOWN], true);
    tl_require_gradient(ctx, t[TL_LORA_UP], true);
    for (int step = 1; step <= 5; step++) {
        tl_adamw adamw = {0.05, 0.9, 0.95, 1e-2, 0.1, 32, step};
        merged = tl_add(ctx, t[TL_LORA_START],
                        tl_scale(ctx, TL_OP("mm", TL_T(t[TL_LORA_UP]), TL_T(t[TL_LORA_DOWN])), 2));
        assert_true(relative_error(weight, merged, 1) < 1e-5);
        tl_backward(ctx, TL_OP("sum", TL_T(tl_reference_squared_error(ctx, merged, target))));
        for (int i = TL_LORA_DOWN; i <= TL_LORA_UP; i += TL_LORA_UP - TL_LORA_DOWN) {
            tl_reference_adamw(ctx, &adamw, t[i], tl_gradient(ctx, t[i]), t[i + 1], t[i + 2]);
            TL_OP("zero_", TL_T(tl_gradient(ctx, t[i])));
        }
        tl_lora_update(&w, adapter, &adamw, weight, tl_scale(ctx, tl_sub(ctx, weight, target), 2));
    }
    assert_true(relative_error(merged, t[TL_LORA_START], 1) > 0.05);
}

/* As one rank, which sends to itself. tests/commands has several, on CPUs. */
static void nccl_passes_its_trial(void **state)
{
    (void)state;
    if (test_placement().device != TS_CUDA)
        skip();
    tl_comm_connect(ctx, test_placement());
    assert_ok();
    tl_comm_end(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(attention_equals_the_plain_version),
        TEST(linear_layers_equal_their_steps_one_by_one),
        TEST(the_other_kernels_equal_their_plain_versions),
        TEST(sums_over_edges_and_norms_of_rows_equal_their_plain_versions),
        TEST(folds_and_single_passes_equal_their_plain_versions),
        TEST(the_cpus_products_in_bf16_are_within_its_rounding),
        TEST(the_crps_is_its_definition_for_2_to_50_members),
        TEST(the_check_at_start_up_notices_any_kernel_that_fails),
        TEST(the_check_at_start_up_covers_each_form_of_attention),
        TEST(attention_does_not_depend_on_the_number_of_threads),
        TEST(huge_logits_with_equal_messages_give_no_gradient_to_queries_and_keys),
        TEST(window_attention_equals_masked_full_attention),
        TEST(logits_far_apart_give_the_cpus_gradients_on_a_gpu),
        TEST(flash_attention_equals_the_plain_version_in_any_tile),
        TEST(a_tile_is_one_call_of_flash_attention_on_the_keys_in_reach),
        TEST(lora_learns_as_autograd_would_have_it),
        TEST(nccl_passes_its_trial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
