/* Dataset definitions: against anemoi-datasets, whose results tests/make_definitions.py has stored, and
 * against bad input. */
#include "base/file.h"
#include "dataset/open.h"
#include "formats/toml.h"
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <zlib.h>

static const char *folder(void)
{
    const char *fresh = tl_environment("TL_TEST_DEFINITIONS");
    return fresh ? fresh : "tests/data/definitions";
}

static const char *fixture(const char *name)
{
    return tl_path_absolute(ctx, folder(), name);
}

static tl_dataset *open_text(const char *text)
{
    return tl_dataset_open_definition(ctx, tl_definition_parse(ctx, text), (tl_search){.base = folder()});
}

static const char *write_text(const char *name, const char *text)
{
    const char *path = temporary(name);
    tl_path_make_folder(ctx, tl_path_parent(ctx, path));
    tl_file_write(ctx, path, text, strlen(text));
    return path;
}

static float *read_all(tl_ctx *own, const tl_dataset *dataset, size_t date, size_t member)
{
    float *values = TL_NEW(own, float, dataset->n_fields * dataset->n_points);
    tl_dataset_read_member(own, dataset, date, member, values,
                           TL_NEW(own, char, tl_dataset_scratch_bytes(dataset)));
    return values;
}

/* Of the dates that have data, by date, member, field and point. Adding zero makes the sign of a zero the
 * same. */
static uLong checksum_of_values(tl_ctx *own, const tl_dataset *dataset)
{
    uLong crc = 0;
    size_t count = dataset->n_fields * dataset->n_points;
    for (size_t d = 0; d < dataset->n_dates; d++) {
        for (size_t m = 0; m < dataset->n_members && !dataset->missing[d]; m++) {
            tl_scope scope = tl_scope_open(own);
            float *values = read_all(own, dataset, d, m);
            for (size_t i = 0; i < count; i++)
                values[i] += 0.0F;
            crc = crc32_z(crc, (const Bytef *)values, count * sizeof *values);
            tl_scope_close(own, scope);
        }
    }
    return crc;
}

/* The part of a digest that has to be exact. */
static json_t *digest_of(const tl_dataset *dataset)
{
    json_t *missing = json_array();
    for (size_t d = 0; d < dataset->n_dates; d++)
        if (dataset->missing[d])
            json_array_append_new(missing, json_integer((json_int_t)d));

    size_t bytes = dataset->n_points * sizeof(double);
    uLong points = crc32_z(crc32_z(0, (const Bytef *)dataset->latitudes, bytes),
                           (const Bytef *)dataset->stored_longitudes, bytes);
    uLong dates = crc32_z(0, (const Bytef *)dataset->dates, dataset->n_dates * sizeof(int64_t));
    return tl_json_own(
        ctx, json_pack("{sO s[iiii] so sI sI sI}", "variables", tl_json_at(dataset->attributes, "variables"),
                       "shape", (int)dataset->n_dates, (int)dataset->n_fields, (int)dataset->n_members,
                       (int)dataset->n_points, "missing", missing, "dates", (json_int_t)dates, "points",
                       (json_int_t)points, "values", (json_int_t)checksum_of_values(ctx, dataset)));
}

static bool sums_agree(const tl_statistics *of_fields, size_t count, const json_t *expected)
{
    double sums[4] = {0};
    for (size_t f = 0; f < count; f++) {
        const double own[] = {of_fields[f].mean, of_fields[f].stdev, of_fields[f].minimum,
                              of_fields[f].maximum};
        for (size_t s = 0; s < TL_COUNT(sums); s++)
            sums[s] += own[s] * sqrt(2.0 + (double)f);
    }

    bool agree = true;
    for (size_t s = 0; s < TL_COUNT(sums); s++)
        agree &=
            fabs(sums[s] - json_number_value(json_array_get(expected, s))) <= 1e-11 * (fabs(sums[s]) + 1);
    return agree;
}

/* The key of the digest that differs, or NULL. */
static const char *difference_from(const tl_dataset *dataset, const json_t *expected)
{
    const char *key;
    json_t *value, *digest = digest_of(dataset);
    json_object_foreach (digest, key, value)
        if (!json_equal(value, json_object_get(expected, key)))
            return key;

    tl_statistics *statistics = TL_NEW(ctx, tl_statistics, dataset->n_fields);
    for (size_t f = 0; f < dataset->n_fields; f++)
        statistics[f] = dataset->fields[f].statistics;
    if (!sums_agree(statistics, dataset->n_fields, tl_json_at(expected, "statistics")))
        return "statistics";
    const tl_statistics *tendencies = tl_dataset_tendencies(ctx, dataset, 21600);
    return sums_agree(tendencies, dataset->n_fields, tl_json_at(expected, "tendencies")) ? NULL
                                                                                         : "tendencies";
}

static void check_random_stretches(const tl_dataset *dataset, tl_random *random)
{
    size_t date = tl_dataset_sample_dates(ctx, dataset, 1).indices[0];
    size_t n_points = dataset->n_points, n_stretches = tl_stretches(n_points);
    bool *wanted = TL_NEW(ctx, bool, dataset->n_fields * n_stretches);
    for (size_t i = 0; i < dataset->n_fields * n_stretches; i++)
        wanted[i] = tl_random_index(random, 3) == 0;

    float *part = TL_NEW(ctx, float, dataset->n_fields * n_points),
          *whole = read_all(ctx, dataset, date, 0);
    tl_dataset_read_wanted(ctx, dataset, date, wanted, part,
                           TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset)));
    tl_dataset_check(ctx, dataset, date);
    for (size_t i = 0; i < dataset->n_fields * n_points; i++)
        if (wanted[i / n_points * n_stretches + i % n_points / TL_STRETCH] && part[i] != whole[i])
            fail_msg("value %zu differs when only some stretches are read", i);
}

static void random_definitions_equal_anemois(void **state)
{
    (void)state;
    const json_t *cases = tl_json_read(ctx, fixture("cases.json"));
    assert_true(json_array_size(cases) >= 100);
    tl_random random = tl_random_stream(1, 0);
    int n_different = 0;
    for (size_t i = 0; i < json_array_size(cases); i++) {
        tl_scope scope = tl_scope_open(ctx);
        const char *text =
            tl_json_text(ctx, tl_json_at(json_array_get(cases, i), "definition"), JSON_COMPACT);
        const tl_dataset *dataset = open_text(text);
        const char *difference =
            dataset ? difference_from(dataset, tl_json_at(json_array_get(cases, i), "digest"))
                    : tl_recover(ctx);
        if (difference)
            printf("case %zu: %s: %s\n", i, difference, text);
        else if (dataset)
            check_random_stretches(dataset, &random);
        n_different += difference != NULL;
        assert_ok();
        tl_scope_close(ctx, scope);
    }
    assert_int_equal(n_different, 0);
}

/* The merge of anemoi-datasets 0.5.47 fails on any input, so the random definitions have none. */
static void a_merge_puts_dates_together_again(void **state)
{
    (void)state;
    const json_t *whole = digest_of(open_text("{dataset: globe.zarr.zip}"));
    const tl_dataset *merged =
        open_text("{merge: [{dataset: globe.zarr.zip, start: '06:00', frequency: 12h}, "
                  "{dataset: globe.zarr.zip, frequency: 12h}]}");
    assert_true(json_equal(digest_of(merged), whole) && merged->frequency == 21600);

    const tl_dataset *with_gap = open_text("{merge: [later.zip, {dataset: globe.zarr.zip, end: 2019}], "
                                           "allow_gaps_in_dates: true}");
    assert_string_equal(tl_json_text(ctx, tl_json_at(digest_of(with_gap), "missing"), 0),
                        "[7, 8, 9, 10, 11]");
}

typedef struct {
    const tl_dataset *dataset;
    uLong checksum;
} reading;

static void *read_on_thread(void *payload)
{
    reading *r = payload;
    tl_ctx own = {0};
    r->checksum = checksum_of_values(&own, r->dataset);
    tl_ctx_close(&own);
    return NULL;
}

static void threads_read_zipped_stores_at_once(void **state)
{
    (void)state;
    const tl_dataset *dataset =
        open_text("{concat: [globe.zarr.zip, later.zip], drop: tp, area: [70, -9, 0, 99]}");
    assert_ok();
    pthread_t threads[4];
    reading readings[4];
    for (size_t t = 0; t < TL_COUNT(threads); t++) {
        readings[t].dataset = dataset;
        assert_int_equal(pthread_create(&threads[t], NULL, read_on_thread, &readings[t]), 0);
    }
    for (size_t t = 0; t < TL_COUNT(threads); t++) {
        pthread_join(threads[t], NULL);
        assert_int_equal(readings[t].checksum, checksum_of_values(ctx, dataset));
    }
}

static void a_view_keeps_what_fields_and_grids_mean(void **state)
{
    (void)state;
    const tl_dataset *view =
        open_text("{dataset: outer.zip, select: [2t, msl, tp], rename: {tp: rain}, thinning: 2, "
                  "rescale: {2t: [K, degC], msl: [0.01, 0]}, trim_edge: [1, 2, 3, 4], end: null}");
    assert_ok();
    assert_true(view->rows == 14 && view->columns == 15 && view->frequency == 21600);
    assert_string_equal(view->fields[0].meaning.units, "degC");
    assert_string_equal(view->fields[1].meaning.units, "");
    assert_string_equal(tl_json_string(view->attributes, "variables_metadata.rain.units", ""), "m");
    assert_true(isnan(tl_dataset_tendencies(ctx, view, 3600)[0].stdev));

    /* A model's units apply on top of the view's. */
    double before = tl_dataset_tendencies(ctx, view, 21600)[2].stdev;
    float value = read_all(ctx, view, 0, 0)[2 * view->n_points];
    tl_dataset_convert(ctx, view, 2, "mm", (tl_conversion){.scale = 1000});
    assert_true(tl_dataset_tendencies(ctx, view, 21600)[2].stdev == 1000 * before);
    assert_true(read_all(ctx, view, 0, 0)[2 * view->n_points] == 1000 * value);
}

static void descriptions_can_be_cut_and_combined(void **state)
{
    (void)state;
    write_text("globe.yaml", "{octahedral: 8, frequency: 6h, variables: [a, b, c]}");
    write_text("box.yaml",
               "{rows: 20, columns: 30, spacing_km: 99, latitude: 50, longitude: 5, frequency: 3h, "
               "variables: [a, b]}");
    const tl_dataset *view = tl_dataset_open(
        ctx, write_text("both.yaml",
                        "cutout: [{dataset: box.yaml, thinning: 2}, globe.yaml]\nadjust: all\nend: 2020"));
    assert_ok();
    assert_true(view->described && view->n_fields == 2 && view->frequency == 21600);
    assert_true(view->n_points > 150 + 500 && view->n_points < 150 + 544);
    assert_true(tl_dataset_scratch_bytes(view) > 0 && isnan(tl_dataset_tendencies(ctx, view, 21600)->mean));
}

static void bad_definitions_are_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{dataset: outer.zip, selct: [2t]}",
         "'selct' is no key of a dataset's definition; did you mean select?"},
        {"{dataset: outer.zip, interpolate_frequency: 1h}",
         "has interpolate_frequency, which tlkit does not"},
        {"{dataset: outer.zip, shuffle: true}", "has shuffle"},
        {"{dataset: outer.zip, min_distance_km: 0}", "option of a combination such as cutout"},
        {"{dataset: outer.zip, join: [outer.zip]}", "both dataset and join"},
        {"{select: [2t]}", "names no dataset"},
        {"{join: []}", "lists no dataset"},
        {"[outer.zip, 7]", "7 is no dataset"},
        {"{dataset: outer.zip", "the dataset's definition: line"},
        {"{dataset: absent.zarr}", "absent.zarr does not exist"},
        {"{dataset: 'gs://bucket/era5.zarr'}", "is of a kind that tlkit does not read"},
        {"{dataset: outer.zip, select: [2d]}", "select names 2d, which"},
        {"{dataset: outer.zip, select: [2t, 2t]}", "names 2t twice"},
        {"{dataset: outer.zip, select: 2t, drop: 2t}", "drop leaves no variable"},
        {"{dataset: outer.zip, reorder: [2t]}", "names 1 of the 6"},
        {"{dataset: outer.zip, rename: {2t: msl}}", "two variables named msl"},
        {"{dataset: outer.zip, rescale: {2t: [K, m]}}", "cannot convert 2t from K to m"},
        {"{dataset: outer.zip, rescale: {2t: 2}}", "must give 2t a pair"},
        {"{dataset: outer.zip, start: 2021}", "no date lies between start (2021)"},
        {"{dataset: outer.zip, end: soon}", "end is soon"},
        {"{dataset: outer.zip, frequency: 9h}", "has dates every 6h"},
        {"{dataset: outer.zip, area: [1, 2, 3]}", "[north, west, south, east]"},
        {"{dataset: outer.zip, trim_edge: 15}", "trim_edge leaves no point"},
        {"{dataset: outer.zip, thinning: 2, method: mean}", "no method of thinning"},
        {"{dataset: later.zip, thinning: 2}", "needs a grid of rows and columns"},
        {"{dataset: later.zip, mask: mask.npy}", "mask.npy"},
        {"{dataset: members.zip, number: 0}", "number must be from 1 to 3"},
        {"{dataset: outer.zip, statistics: later.zip}", "has no vis"},
        {"{join: [globe.zarr.zip, later.zip]}", "add adjust: dates"},
        {"{join: [outer.zip, later.zip], adjust: dates}", "the same points"},
        {"{concat: [later.zip, globe.zarr.zip]}", "in the order of their dates"},
        {"{concat: [{dataset: globe.zarr.zip, end: 2019}, later.zip]}", "fill_missing_gaps"},
        {"{merge: [later.zip, later.zip]}", "in two parts"},
        {"{cutout: [outer.zip]}", "2 to 32 datasets"},
        {"{cutout: [outer.zip, globe.zarr.zip], adjust: dates}", "add adjust: variables"},
        {"{cutout: [outer.zip, globe.zarr.zip], adjust: all}", "reorder: sort"},
        {"{grids: [later.zip, later.zip], axis: 2}", "only along axis 3"},
        {"{grids: [{dataset: later.zip, select: 2t}, {dataset: later.zip, select: tp, rename: {tp: 2t}}]}",
         "check_variables_compatibility: {ignore_units: [2t]}"},
    };
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        assert_null(open_text(cases[i][0]));
        assert_error(cases[i][1]);
    }
    open_text(
        "{grids: [{dataset: later.zip, select: 2t}, {dataset: later.zip, select: tp, rename: {tp: 2t}}], "
        "check_variables_compatibility: {ignore_units: [2t]}, shuffle: false, name: both}");
}

static void files_of_definitions_are_limited(void **state)
{
    (void)state;
    write_text("a/one.yaml", "dataset: ../two.json");
    tl_dataset_open(ctx, write_text("two.json", "{\"join\": [\"a/one.yaml\"]}"));
    assert_error("two.json refers to itself");

    /* Each file names the next one twice, or once. */
    for (int i = 0; i < 40; i++) {
        write_text(tl_format(ctx, "wide%d.yaml", i),
                   tl_format(ctx, "[wide%d.yaml, wide%d.yaml]", i + 1, i + 1));
        write_text(tl_format(ctx, "deep%d.yaml", i), tl_format(ctx, "dataset: deep%d.yaml", i + 1));
    }
    write_text("wide40.yaml", tl_format(ctx, "dataset: '%s'", fixture("later.zip")));
    tl_dataset_open(ctx, temporary("wide20.yaml"));
    assert_error("names over 2048 datasets");
    tl_dataset_open(ctx, temporary("deep0.yaml"));
    assert_error("nested over 64 deep");
    assert_non_null(tl_dataset_open(ctx, temporary("wide37.yaml")));
}

static const char *located(const char *text, tl_search search)
{
    return tl_json_text(ctx, tl_definition_locate(ctx, tl_definition_parse(ctx, text), search), 0);
}

static void leaves_are_found_in_folders_and_on_the_search_path(void **state)
{
    (void)state;
    const char *home = tl_path_parent(ctx, write_text("file", "")), *own_home = tl_environment("HOME");
    own_home = tl_format(ctx, "%s", own_home ? own_home : "");
    static const char *const stores[] = {"stores/era5.zarr/x", "new/a/data.zarr/x", "new/b/data.zarr/x",
                                         "new/od.zarr.zip"};
    for (size_t i = 0; i < TL_COUNT(stores); i++)
        write_text(stores[i], "");
    write_text(".config/anemoi/settings.secrets.toml", "not TOML, and never read");
    write_text(".config/anemoi/settings.toml",
               tl_format(ctx,
                         "[datasets]\npath = [\n 's3://ml', # remote\n '%s/stores/',\n]\n"
                         "[datasets.named]\n\"my.set\" = \"~/new/od.zarr.zip\"\nfar = 'https://a:b@x/y.zarr'",
                         home));
    setenv("HOME", home, true);

    assert_string_equal(
        located("{join: [era5, my.set], select: era5, end: null}", (tl_search){0}),
        tl_format(ctx, "{\"join\": [\"%s/stores/era5.zarr\", \"%s/new/od.zarr.zip\"], \"select\": \"era5\"}",
                  home, home));
    assert_string_equal(located("far", (tl_search){0}), "\"https://x/y.zarr\"");
    located("/old/era5.zarr", (tl_search){0});
    assert_error("/old/era5.zarr does not exist");
    located("cerra", (tl_search){0});
    assert_error("AWS"); /* It is looked for in S3, whose settings the tests spoil. */
    write_text(".config/anemoi/settings.toml",
               tl_format(ctx, "[datasets]\npath = ['%s/stores/']\n[datasets.named]\n", home));
    located("cerra", (tl_search){0});
    assert_error("list its folder under [datasets] path");
    assert_string_equal(located("cerra", (tl_search){.may_be_absent = true}), "\"cerra\"");

    setenv("ANEMOI_CONFIG_OVERRIDE_PATH",
           write_text("override.yaml", "datasets: {use_search_path_not_found: true}"), true);
    assert_non_null(strstr(located("/old/era5.zarr/", (tl_search){0}), "stores/era5.zarr"));
    unsetenv("ANEMOI_CONFIG_OVERRIDE_PATH");

    tl_search moved = {.folders = tl_json_own(ctx, json_pack("[s]", temporary("new")))};
    assert_string_equal(located("[/old/b/data.zarr, 's3://ml/od.zarr', od]", moved),
                        tl_format(ctx,
                                  "[\"%s/new/b/data.zarr\", \"%s/new/od.zarr.zip\", \"%s/new/od.zarr.zip\"]",
                                  home, home, home));
    located("[/2020/od.zarr, /2021/od.zarr]", moved);
    assert_error("both /2020/od.zarr and /2021/od.zarr would be read from");
    setenv("HOME", own_home, true);
}

static void toml_is_read_in_all_its_spellings(void **state)
{
    (void)state;
    const json_t *tree =
        tl_toml_parse(ctx, "a.'b c' = 1_0 # n\r\n[[t]]\nx = {y = [true, \"\\u00e9\\t\"], z = []}\n[[t]]\n"
                           "[t.u]\nv = \"\"\"\nl\\\n  m\"\"\"\"\nw = '''\\'''\nd = 2020-01-01 06:00:00Z\n");
    assert_string_equal(tl_json_text(ctx, tree, JSON_COMPACT),
                        "{\"a\":{\"b c\":\"1_0\"},\"t\":[{\"x\":{\"y\":[true,\"\xc3\xa9\\t\"],\"z\":[]}},"
                        "{\"u\":{\"v\":\"lm\\\"\",\"w\":\"\\\\\",\"d\":\"2020-01-01 06:00:00Z\"}}]}");

    static const char *const faults[] = {"a = 1\na = 2", "a = 1\n[a]", "\na = \"b",  "\na = [1",
                                         "\n[a",         "\na",        "\na = 'b' c"};
    for (size_t i = 0; i < TL_COUNT(faults); i++) {
        tl_toml_parse(ctx, faults[i]);
        assert_error("line 2 is not valid TOML");
    }
}

/* Whatever byte is wrong, the result is an error or a dataset that can be read without harm. */
static void damaged_archives_do_no_harm(void **state)
{
    (void)state;
    size_t size;
    char *bytes = tl_file_read(ctx, fixture("later.zip"), 1 << 20, &size);
    const char *path = temporary("damaged.zip");
    uLong sound = checksum_of_values(ctx, open_text("later.zip"));
    int n_refused = 0;
    for (size_t at = 0; at < size; at += size / 60) {
        tl_scope scope = tl_scope_open(ctx);
        bytes[at] ^= 0x10;
        FILE *stream = fopen(path, "wb");
        assert_true(stream && fwrite(bytes, 1, size, stream) == size && fclose(stream) == 0);
        bytes[at] ^= 0x10;

        const tl_dataset *dataset = tl_dataset_open(ctx, path);
        uLong checksum = dataset ? checksum_of_values(ctx, dataset) : 0;
        assert_true(!tl_ok(ctx) || checksum == sound);
        n_refused += !tl_ok(ctx);
        tl_recover(ctx);
        tl_scope_close(ctx, scope);
    }
    assert_true(n_refused > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(random_definitions_equal_anemois),     TEST(a_merge_puts_dates_together_again),
        TEST(threads_read_zipped_stores_at_once),   TEST(a_view_keeps_what_fields_and_grids_mean),
        TEST(descriptions_can_be_cut_and_combined), TEST(bad_definitions_are_refused_by_name),
        TEST(files_of_definitions_are_limited),     TEST(leaves_are_found_in_folders_and_on_the_search_path),
        TEST(toml_is_read_in_all_its_spellings),    TEST(damaged_archives_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
