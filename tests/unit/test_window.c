/* The CPU's fused window attention, in each instruction set and in bfloat16. */
#include "support.h"

#include "kernels/selftest.h"
#include "kernels/window.h"

enum { MAX_PLACES = 4 };

/* Returns how many. */
static size_t list_places(tl_placement *places)
{
    size_t count = 0;
    for (const tl_kernels *const *set = tl_cpu_sets(); *set; set++)
        places[count++] = (tl_placement){TS_CPU, TS_FLOAT32, ts_threads(), .kernels = *set};
    places[count++] = tl_device_place(ctx, (tl_device_request){"cpu", .precision = "bf16"});
    return count;
}

static void any_head_and_window_equal_masked_attention(void **state)
{
    (void)state;
    static const int64_t widths[] = {1, 3, 8, 16, 17, 24, 32, 48, 64, 83, 128},
                         reaches[] = {0, 1, 31, 32, 63, 64, 65, 130, TL_MAX_NODES};
    tl_placement places[MAX_PLACES];
    tl_random random = tl_random_stream(18, 0);
    for (size_t i = 0, n = list_places(places); i < n; i++) {
        for (size_t turn = 0; turn < TL_COUNT(widths); turn++) {
            tl_problem problem = {.seed = turn,
                                  .rows = 1 + (int64_t)tl_random_index(&random, 90),
                                  .heads = 1 + (int)(turn % 2),
                                  .width = widths[turn],
                                  .out = reaches[(turn + 2 * i) % TL_COUNT(reaches)]};
            double error = tl_selftest_error(ctx, places[i], TL_CHECK_WINDOW, problem);
            assert_ok();
            if (!(error < (places[i].products == TS_BFLOAT16 ? 2e-2 : 2e-5)))
                fail_msg("place %zu, turn %zu is off by %g", i, turn, error);
        }
    }
}

enum { NODES = 330, HEADS = 2, CHANNELS = HEADS * 12, REACH = 70 };

typedef struct {
    int threads;
    int64_t tile;
    double size; /* of queries and keys */
    bool equal_values;
    ts_dtype operands; /* the type that holds them; their values always fit bfloat16 */
} trial;

/* Returns [node, 4 CHANNELS]: the gradients of q, k and v, and the result. */
static tl_tensor attend(tl_placement on, trial t)
{
    int before = ts_threads();
    ts_set_threads(on.threads = t.threads);
    tl_workspace w = {ctx, on, .peak = {.scratch = 4 << 20}};
    tl_workspace_begin(&w);
    tl_random random = tl_random_stream(7, 0);
    tl_matrix given[4], found = tl_take(&w, NODES, (int64_t)4 * CHANNELS, TS_FLOAT32, true), parts[4];
    tl_clear(&w, found);
    for (int64_t i = 0; i < 4; i++) {
        given[i] = tl_take(&w, NODES, CHANNELS, t.operands, true);
        parts[i] = tl_columns(found, i * CHANNELS, CHANNELS);
        tl_tensor values = random_leaf(&random, TS_CPU, TL_SHAPE(NODES, CHANNELS), i < 2 ? t.size : 1);
        tl_copy(ctx, tl_view(&w, given[i]), tl_cast(ctx, TL_OP("detach", TL_T(values)), TS_BFLOAT16));
    }
    if (t.equal_values)
        TL_OP("fill_.Scalar", TL_T(tl_view(&w, given[2])), TL_R(1));

    for (int64_t first = 0; first < NODES; first += t.tile) {
        int64_t count = TL_MIN(t.tile, NODES - first);
        tl_window window = {HEADS, REACH, .first = first};
        tl_operands x = {tl_rows(given[0], first, count), given[1], given[2],
                         tl_rows(parts[3], first, count)},
                    d = {tl_rows(parts[0], first, count), parts[1], parts[2],
                         tl_rows(given[3], first, count)};
        tl_window_backward(&w, window, x, tl_window_forward(&w, window, x, false), d);
    }
    ts_set_threads(before);
    assert_true(w.library == 0);
    return tl_view(&w, found);
}

/* A product in bfloat16 takes the queries in pairs, so there the tiles must be even. */
static void the_bits_depend_on_neither_threads_nor_tiles_nor_storage(void **state)
{
    (void)state;
    tl_placement places[MAX_PLACES];
    for (size_t i = 0, n = list_places(places); i < n; i++) {
        tl_tensor whole = attend(places[i], (trial){1, NODES, 2, .operands = TS_FLOAT32});
        assert_true(relative_error(whole, TL_OP("zeros_like", TL_T(whole)), 1) > 0.1);
        const trial others[] = {{3, NODES, 2, .operands = TS_FLOAT32},
                                {5, 200, 2, .operands = TS_FLOAT32},
                                {1, places[i].bf16 ? 46 : 45, 2, .operands = TS_BFLOAT16}};
        for (size_t t = 0; t < TL_COUNT(others); t++)
            assert_true(relative_error(attend(places[i], others[t]), whole, 1) == 0);
    }
}

static void huge_logits_with_equal_values_give_those_and_no_gradient_to_queries_and_keys(void **state)
{
    (void)state;
    tl_placement places[MAX_PLACES];
    for (size_t i = 0, n = list_places(places); i < n; i++) {
        tl_tensor found = attend(places[i], (trial){1, NODES, 300, .equal_values = true, TS_FLOAT32}),
                  gradients = tl_narrow(ctx, found, 1, 0, (int64_t)2 * CHANNELS),
                  out = tl_narrow(ctx, found, 1, (int64_t)3 * CHANNELS, CHANNELS);
        assert_true(relative_error(gradients, TL_OP("zeros_like", TL_T(gradients)), 1) < 1e-3);
        assert_true(relative_error(out, TL_OP("ones_like", TL_T(out)), 1) < 1e-6);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_head_and_window_equal_masked_attention),
        TEST(the_bits_depend_on_neither_threads_nor_tiles_nor_storage),
        TEST(huge_logits_with_equal_values_give_those_and_no_gradient_to_queries_and_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
