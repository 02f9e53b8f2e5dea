/* The CPU's own products, for every instruction set, against the same layers in ordinary operators. */
#include "support.h"

#include "kernels/fused.h"
#include "kernels/selftest.h"

#ifdef __x86_64__
#include "amx.h"
#endif

/* Skips the test on a processor without AVX-512 bf16, which the kernels for AMX need too. */
static tl_placement in_bf16(bool with_amx)
{
    tl_placement on = tl_device_place(ctx, (tl_device_request){"cpu", .precision = "bf16"});
    if (!on.bf16)
        skip();
#ifdef __x86_64__
    static tl_bf16_kernels kernels;
    kernels.linear = with_amx ? &tl_linear_kernels_amx : &tl_linear_kernels_bf16;
    on.bf16 = &kernels;
    emulate_amx();
#endif
    (void)with_amx;
    return on;
}

static void expect_plain_numbers(tl_placement on, tl_checked which, tl_problem problem)
{
    double error = tl_selftest_error(ctx, on, which, problem);
    assert_ok();
    if (!(error < (on.products == TS_BFLOAT16 ? 2e-2 : 2e-5)))
        fail_msg("%s, %d threads: %d x %d x %d with seed %d is off by %g", tl_fused_kernels(on)->name,
                 on.threads, (int)problem.rows, (int)problem.width, (int)problem.out, (int)problem.seed,
                 error);
}

/* Work is shared out as for `on.threads`, even where fewer threads do it. */
static void check_shapes(tl_placement on)
{
    tl_random random = tl_random_stream(18, 0);
    int threads = on.threads;
    for (uint64_t seed = 0; seed < 24; seed++) {
        tl_problem problem = {.seed = seed, .heads = 1};
        problem.rows = 1 + (int64_t)tl_random_index(&random, seed % 4 ? 60 : 400);
        problem.width = 8 + (int64_t)tl_random_index(&random, 100);
        problem.out = 1 + (int64_t)tl_random_index(&random, 100);
        on.threads = threads + (int)(seed % 5);
        expect_plain_numbers(on, seed % 7 == 6 ? TL_CHECK_MODULATION : TL_CHECK_LINEAR, problem);
    }

    /* Large layers: with several runs and groups either way, and with more threads than tiles of outputs. */
    on.threads = threads;
    expect_plain_numbers(on, TL_CHECK_LINEAR, (tl_problem){2, 19, 1, 1061, 261});
    expect_plain_numbers(on, TL_CHECK_LINEAR, (tl_problem){1, 17, 1, 259, 1043});
    on.threads = 16 * threads;
    expect_plain_numbers(on, TL_CHECK_LINEAR, (tl_problem){3, 31, 1, 521, 261});
}

static tl_placement in_fp32(const tl_kernels *set)
{
    return (tl_placement){.device = TS_CPU,
                          .products = TS_FLOAT32,
                          .threads = ts_threads(),
                          .own_products = true,
                          .kernels = set};
}

static void any_shape_is_right_in_fp32(void **state)
{
    (void)state;
    for (const tl_kernels *const *set = tl_cpu_sets(); *set; set++)
        check_shapes(in_fp32(*set));
}

static void any_shape_is_right_by_avx512_bf16(void **state)
{
    (void)state;
    check_shapes(in_bf16(false));
}

static void any_shape_is_right_by_amx(void **state)
{
    (void)state;
    check_shapes(in_bf16(true));
}

static void the_gradient_of_large_weights_sums_many_rows_in_turns(void **state)
{
    (void)state;
    const tl_problem problem = {0, 1301, 1, 365, 361};
    expect_plain_numbers(in_fp32(*tl_cpu_sets()), TL_CHECK_LINEAR, problem);
    expect_plain_numbers(in_bf16(false), TL_CHECK_LINEAR, problem);
}

static void do_nothing(void *job, int64_t begin, int64_t end)
{
    (void)job, (void)begin, (void)end;
}

static void the_check_at_start_up_notices_any_kernel_for_amx_that_fails(void **state)
{
    (void)state;
    tl_placement on = in_bf16(true);
    assert_true(tl_selftest_products(ctx, on));

    tl_linear_kernels broken = *on.bf16->linear;
    on.bf16 = &(tl_bf16_kernels){.linear = &broken};
    tl_kernel **all[] = {&broken.pack, &broken.forward, &broken.backward, &broken.weights};
    for (size_t k = 0; k < TL_COUNT(all); k++) {
        tl_kernel *right = *all[k];
        *all[k] = do_nothing;
        assert_false(tl_selftest_products(ctx, on));
        *all[k] = right;
    }
    assert_ok();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_shape_is_right_in_fp32),
        TEST(any_shape_is_right_by_avx512_bf16),
        TEST(any_shape_is_right_by_amx),
        TEST(the_gradient_of_large_weights_sums_many_rows_in_turns),
        TEST(the_check_at_start_up_notices_any_kernel_for_amx_that_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
