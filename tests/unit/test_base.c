/* Scopes, the shim, and the small parsers. */
#include "support.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/team.h"
#include "base/threads.h"
#include "formats/pickle.h"
#include "geo/harmonics.h"
#include "optim/schedule.h"
#include "remote/address.h"
#include "track/http.h"
#include "track/journal.h"

static void an_exception_of_libtorch_becomes_an_error_that_sticks(void **state)
{
    (void)state;
    tl_scope scope = tl_scope_labelled(ctx, "layer 3");
    tl_tensor x = tl_zeros(ctx, test_placement().device, TL_SHAPE(2, 3));
    assert_false(tl_defined(TL_OP("mm", TL_T(x), TL_T(x))));
    assert_false(tl_defined(tl_add(ctx, x, x)));
    tl_scope_close(ctx, scope);
    assert_error("layer 3: mm: ");
    TL_OP("no_such_operator", TL_I(1));
    assert_error("no_such_operator");
    tl_add(ctx, x, x);
    assert_error("after its scope had closed");
}

static void sizes_are_read_in_their_usual_spellings(void **state)
{
    (void)state;
    static const char *const two[] = {"2GiB",  "2 gib",     "2G",          "2Gi",
                                      "2048M", "2048.0MiB", "2147483648B", "2.147483648GB"};
    static const char *const wrong[] = {"",    "20",    "GiB",  "-1GiB",  "0MiB",
                                        "2iB", "1,5GB", "nanG", "1e30TB", "2GiBs"};
    for (size_t i = 0; i < TL_COUNT(two); i++)
        assert_int_equal(tl_bytes_parse(two[i]), 1LL << 31);
    for (size_t i = 0; i < TL_COUNT(wrong); i++)
        assert_int_equal(tl_bytes_parse(wrong[i]), 0);
}

static int64_t available_with(const char *name, const char *text)
{
    tl_path_make_folder(ctx, tl_path_parent(ctx, temporary(name)));
    tl_file_write(ctx, temporary(name), text, strlen(text));
    return tl_available_bytes(ctx, temporary("."));
}

static void the_tightest_cgroup_above_the_process_limits_its_memory(void **state)
{
    (void)state;
    available_with("proc/self/status", "Name:\ttl\nRssAnon:\t 24 kB\n");
    assert_int_equal(available_with("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:  1000 kB\n"), 1 << 20);
    assert_int_equal(
        available_with("proc/self/cgroup", "5:cpu:/other\n4:memory:/old\n0::/slurm/job:7/step\n"), 1 << 20);
    assert_int_equal(available_with("sys/fs/cgroup/slurm/job:7/step/memory.max", "max\n"), 1 << 20);
    assert_int_equal(available_with("sys/fs/cgroup/slurm/job:7/memory.max", "900000\n"), 900000);
    assert_int_equal(available_with("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "800000\n"), 800000);
    assert_int_equal(available_with("sys/fs/cgroup/memory.max", "700000\n"), 700000);
}

static void dates_are_read_in_their_usual_spellings(void **state)
{
    (void)state;
    static const char *const six[] = {"2024-03-01T06", "2024-03-01 06:00", "2024-03-01t06:00:00Z",
                                      "2024030106",    "2024/3/1 6:00",    "2024-03-01T07:00+01:00"};
    static const char *const wrong[] = {
        "01/03/2024", "2023-02-29", "2024-13-01", "240301", "2024-03-01T25", "yesterday", ""};
    tl_period period;
    for (size_t i = 0; i < TL_COUNT(six); i++)
        assert_true(tl_date_parse(six[i], &period) && period.first == 1709272800 &&
                    period.last == period.first);
    for (size_t i = 0; i < TL_COUNT(wrong); i++)
        assert_false(tl_date_parse(wrong[i], &period));
    assert_true(tl_date_parse("2024-02", &period));
    assert_string_equal(tl_date_label(period.last).text, "2024-02-29T23:59:59");
    tl_random random = tl_random_stream(2, 0);
    for (int trial = 0; trial < 1000; trial++) {
        int64_t time = (int64_t)tl_random_uniform(&random, -3e9, 5e9);
        assert_true(tl_date_parse(tl_date_label(time).text, &period) && period.first == time);
    }
}

#define UNPICKLE(bytes) tl_pickle_read(ctx, bytes, sizeof(bytes) - 1)

static void pickles_are_read_as_data(void **state)
{
    (void)state;
    /* {"seed": 2**31, "less": -129, "rate": 0.5, "call": os.system("exit")} */
    const tl_py *root = UNPICKLE(
        "\x80\x02}("
        "X\4\0\0\0seed\x8a\5\0\0\0\x80\0X\4\0\0\0less\x8a\2\x7f\xffX\4\0\0\0rateG\x3f\xe0\0\0\0\0\0\0"
        "X\4\0\0\0callcos\nsystem\nX\4\0\0\0exit\x85Ru.");
    assert_string_equal(tl_json_text(ctx, tl_py_json(ctx, root), JSON_COMPACT),
                        "{\"seed\":2147483648,\"less\":-129,\"rate\":0.5,\"call\":\"<system>\"}");
    const tl_py *cycle = UNPICKLE("]q\0h\0a.");
    assert_ptr_equal(tl_py_item(cycle, 0), cycle);
    tl_py_json(ctx, cycle);
    assert_error("nested over");
    UNPICKLE("\x80\x02X\xff\xff\xff\x7f.");
    assert_error("damaged");
    UNPICKLE("]h\5a.");
    assert_error("damaged");
}

static void half_precision_is_decoded(void **state)
{
    (void)state;
    const uint16_t halves[] = {0x3c00, 0xc500, 0x0001, 0x7bff, 0x7c00, 0xbfc0};
    const double expected[] = {1, -5, 0x1p-24, 65504, INFINITY};
    for (size_t i = 0; i < TL_COUNT(expected); i++)
        assert_true(tl_dtype_read(halves, TL_F16, i) == expected[i]);
    assert_true(tl_dtype_read(halves, TL_BF16, 5) == -1.5);
}

static void a_draft_that_fails_leaves_the_old_file_alone(void **state)
{
    (void)state;
    const char *path = temporary("file");
    tl_file_write(ctx, path, "old", 3);
    tl_scope scope = tl_scope_open(ctx);
    tl_draft *draft = tl_draft_open(ctx, path);
    tl_draft_write(ctx, draft, "new", 3);
    tl_fail(ctx, "midway");
    tl_draft_publish(ctx, draft);
    tl_scope_close(ctx, scope);
    assert_error("midway");
    size_t size;
    assert_string_equal(tl_file_read(ctx, path, 10, &size), "old");
    assert_int_equal(tl_path_glob(ctx, tl_path_parent(ctx, path), ".*part").count, 0);
}

static void a_reopened_journal_drops_a_torn_line_and_repeats_no_row(void **state)
{
    (void)state;
    const char *path = temporary("metrics.jsonl");
    const char *text = "{\"key\": \"a\", \"step\": 5, \"value\": NaN, \"timestamp\": 1}\r\n{\"key\": \"b\", "
                       "\"step\": 5, \"val";
    tl_file_write(ctx, path, text, strlen(text));
    tl_journal *journal = tl_journal_open(ctx, path, 4);
    tl_journal_log(ctx, journal, "a", 5, NAN);
    tl_journal_log(ctx, journal, "b", 5, -INFINITY);
    tl_journal_log(ctx, journal, "/x(y)/../z/", 5, 0.25);
    tl_journal_flush(ctx, journal, true);
    tl_row rows[8];
    assert_int_equal(tl_journal_read(ctx, path, &(int64_t){0}, rows, 8), 3);
    assert_true(isnan(rows[0].value) && rows[1].value == -INFINITY && rows[2].value == 0.25);
    assert_string_equal(rows[2].key, "_x_y_/_./z_-ce988aad");
}

static void secrets_are_taken_out_of_addresses(void **state)
{
    (void)state;
    assert_string_equal(tl_scrub(tl_format(ctx, "see 'https://me:p@ss/w@host/a?token=1' now")),
                        "see 'https://host/a' now");
    assert_string_equal(tl_address_admit(ctx, "gs://me:p w@bucket/a b.nc?token=1"), "gs://bucket/a b.nc");
    const char *marked = tl_address_admit(ctx, "https://host/v@2/get?file=a");
    assert_string_equal(tl_address_admit(ctx, marked), marked);
    tl_address where = tl_address_parse(ctx, " HTTPS://me:p%40ss@host:5000/mlflow/?token=1#top\n");
    assert_string_equal(where.address, "https://host:5000/mlflow");
    assert_string_equal(where.password, "p@ss");
    static const char *const wrong[] = {"file:///mlruns", "host:5000", "http://me:12/ss@host",
                                        "http://me:12#ss@host"};
    for (size_t i = 0; i < TL_COUNT(wrong); i++) {
        tl_address_parse(ctx, wrong[i]);
        assert_error("must start with http");
    }
    assert_string_equal(tl_http_escape_path(ctx, "a b/c&d"), "a%20b/c%26d");
    tl_http_escape_path(ctx, "a/../../b");
    assert_error("leads out of its folder");
}

static void the_rate_follows_anemois_schedule(void **state)
{
    (void)state;
    tl_recipe recipe = {
        .train = {.steps = 20, .warmup = 2, .lr = 1e-3, .min_lr = 3e-7, .schedule = "cosine"}};
    static const double expected[][2] = {{0, 0}, {1, 5e-4}, {2, 9.755356e-4}, {10, 5.0015e-4}, {20, 3e-7}};
    for (size_t i = 0; i < TL_COUNT(expected); i++)
        assert_double_equal(tl_schedule_rate(&recipe, (int64_t)expected[i][0]) * 1e3, expected[i][1] * 1e3,
                            1e-7);
}

static void harmonics_give_back_a_field_and_its_slopes(void **state)
{
    (void)state;
    tl_rings grid = tl_harmonics_gaussian_rings(ctx, 16, 64),
             point = tl_harmonics_box_rings(ctx, 0.7, 2, 0, 1, 1);
    double *values = TL_NEW(ctx, double, grid.n_points);
    for (size_t i = 0; i < grid.n_points; i++) {
        double latitude = grid.rings[i / 64].latitude;
        values[i] = sin(latitude) * cos(latitude) * cimag(grid.turn[i]) + 3;
    }
    tl_spectrum spectrum;
    tl_harmonics_analyse(&grid, values, &spectrum);
    const double expected[] = {sin(0.7) * cos(0.7) * sin(2) + 3, sin(0.7) * cos(2), cos(1.4) * sin(2)};
    for (tl_derivative derivative = TL_VALUE; derivative <= TL_NORTHWARD; derivative++) {
        tl_harmonics_synthesise(&point, &spectrum, derivative, values);
        assert_double_equal(values[0], expected[derivative], 1e-10);
    }
}

/* The mean size of a team over many periods, on as many cores as it has threads, beside `busy` processes. A
 * thread that shares its core waits half the time. */
static double mean_team_size(tl_team *team, int threads, int busy, int periods)
{
    double sum = 0;
    for (int period = 0; period < periods; period++) {
        int size = tl_team_size(team, threads);
        sum += size;
        tl_team_review(team, threads, 0.05 + 0.5 * TL_MIN(size, TL_MAX(0, size + busy - threads)));
    }
    return sum / periods;
}

static void a_team_leaves_busy_cores_and_takes_them_back(void **state)
{
    (void)state;
    static const struct {
        int threads, busy, expected;
    } cases[] = {{2, 0, 2}, {2, 1, 1}, {2, 9, 1}, {1, 3, 1}, {64, 1, 63}, {64, 16, 48}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        tl_team team = {0};
        int threads = cases[i].threads;
        assert_true(fabs(mean_team_size(&team, threads, cases[i].busy, 2000) / cases[i].expected - 1) < 0.02);
        mean_team_size(&team, threads, 0, 130);
        assert_true(mean_team_size(&team, threads, 0, 10) == threads);
    }
}

static void a_short_task_costs_a_team_only_a_short_rest(void **state)
{
    (void)state;
    tl_team team = {0};
    for (int task = 0; task < 5; task++) {
        mean_team_size(&team, 2, 1, 1);
        assert_true(mean_team_size(&team, 2, 0, 20) >= 1.9);
    }
}

static void count_visits(void *payload, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        ((int *)payload)[i]++;
}

static void loops_visit_everything_once_on_more_threads_than_cores(void **state)
{
    (void)state;
    enum { ITEMS = 100003, LOOPS = 500, THREADS = 12 };
    int before = ts_threads(), *visits = TL_NEW(ctx, int, ITEMS);
    ts_set_threads(THREADS);
    for (int loop = 0; loop < LOOPS; loop++)
        tl_parallel_for(ctx, ITEMS, 1 + loop, count_visits, visits);
    int after = ts_threads();
    ts_set_threads(before);

    assert_int_equal(after, THREADS);
    for (int i = 0; i < ITEMS; i++)
        assert_int_equal(visits[i], LOOPS);
}

/* tests/commands/test_ci.py runs this with and without the data. */
static void the_reference_data_is_found(void **state)
{
    (void)state;
    assert_true(tl_path_is_folder(shared("anemoi/data")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_exception_of_libtorch_becomes_an_error_that_sticks),
        TEST(sizes_are_read_in_their_usual_spellings),
        TEST(the_tightest_cgroup_above_the_process_limits_its_memory),
        TEST(dates_are_read_in_their_usual_spellings),
        TEST(pickles_are_read_as_data),
        TEST(half_precision_is_decoded),
        TEST(a_draft_that_fails_leaves_the_old_file_alone),
        TEST(a_reopened_journal_drops_a_torn_line_and_repeats_no_row),
        TEST(secrets_are_taken_out_of_addresses),
        TEST(the_rate_follows_anemois_schedule),
        TEST(harmonics_give_back_a_field_and_its_slopes),
        TEST(a_team_leaves_busy_cores_and_takes_them_back),
        TEST(a_short_task_costs_a_team_only_a_short_rest),
        TEST(loops_visit_everything_once_on_more_threads_than_cores),
        TEST(the_reference_data_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
