/* Recipes as people save and type them, and input that is too large. */
#include "support.h"

#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "formats/pickle.h"
#include "recipe/command_line.h"

#include <stdlib.h>
#include <zip.h>

static const char *const clean = "split:\n"
                                 "  train: [2026-02-01T00, 2026-03-01]\n"
                                 "variables:\n"
                                 "  drop: [tp, cp]\n"
                                 "train:\n"
                                 "  steps: 5000\n"
                                 "  lr: 0.0001\n"
                                 "  time_limit: 36h\n"
                                 "mlflow: {live: false, experiment: Espa\303\261a}\n";

/* The complete recipe, or "" after an error. `word` may be NULL. */
static const char *meaning(const char *text, size_t size, const char *word)
{
    const char *words[] = {temporary("recipe.yaml"), word};
    tl_file_write(ctx, words[0], text, size);
    const tl_recipe *recipe = tl_recipe_new(ctx, tl_command_line_settings(ctx, words, word ? 2 : 1), NULL, 0);
    return tl_ok(ctx) ? tl_json_text(ctx, tl_recipe_json(ctx, recipe, 0), 0) : "";
}

static const char *replaced(const char *text, const char *old, const char *with)
{
    const char *at = strstr(text, old);
    return at ? tl_format(ctx, "%.*s%s%s", (int)(at - text), text, with,
                          replaced(at + strlen(old), old, with))
              : text;
}

static void spellings_of_a_recipe_mean_the_same(void **state)
{
    (void)state;
    static const char *const changes[][2] = {
        {"\n", "\r\n"},
        {"\n", "\r"},
        {"\n", " \t\n\n"},
        {"split:", "\xef\xbb\xbfsplit:"},
        {"split:", "\xef\xbb\xbf# note\n---\nSplit:"},
        {"5000", "\"5000\""},
        {"5000", "' 5000 '"},
        {"5000", "5_000"},
        {"5000", "5e3"},
        {"5000", "5000.0"},
        {"0.0001", "'1E-4'"},
        {"0.0001", ".0001"},
        {"false", "\"False\""},
        {"false", "no"},
        {"2026-02-01T00", "2026-02-01 00:00"},
        {"2026-02-01T00", "20260201"},
        {"2026-02-01T00", "'20260201'"},
        {"2026-02-01T00", "2026-02"},
        {"2026-02-01T00", "202602010000"},
        {"2026-02-01T00", "2026-02-01_00:00:00"},
        {"2026-02-01T00", "2026-02-01  00:00 GMT"},
        {"2026-02-01T00", "2026-01-31T23:00:00.000-01:00"},
        {"2026-02-01T00", "1 Feb 2026 00:00"},
        {"2026-03-01", "20260301"},
        {"2026-03-01", "2026/3/1"},
        {"2026-03-01", "01-MAR-2026"},
        {"2026-03-01", "'March 1, 2026'"},
        {"[2026-02-01T00, 2026-03-01]", "\n  - 2026-02-01 00:00\n  - 20260301"},
        {"[2026-02-01T00, 2026-03-01]", "20260201,20260301"},
        {"[tp, cp]", "tp, cp"},
        {"[tp, cp]", "['tp', \"cp\",]"},
        {"36h", "36"},
        {"36h", "1.5 days"},
        {"36h", "1-12:00:00"},
        {"variables:\n  drop", "variables.drop"}};
    const char *expected = meaning(clean, strlen(clean), NULL);
    assert_non_null(strstr(expected, "\"split.train\": [\"2026-02-01T00:00:00\", \"2026-03-01T23:59:59\"]"));
    for (size_t c = 0; c < TL_COUNT(changes); c++) {
        const char *text = replaced(clean, changes[c][0], changes[c][1]);
        assert_string_not_equal(text, clean);
        if (!tl_equal(meaning(text, strlen(text), NULL), expected))
            fail_msg("%s\n%s", text, ctx->message);
    }
    static const char *const words[] = {"train.steps=5000\r", "train.steps='5000'",
                                        "mlflow.experiment=Espa\303\261a\r",
                                        "split.train=[2026-02-01 00:00,20260301]", "variables.drop=tp,cp"};
    for (size_t w = 0; w < TL_COUNT(words); w++)
        assert_string_equal(meaning(clean, strlen(clean), words[w]), expected);
    /* UTF-16, which Windows calls Unicode. */
    const char *latin = replaced(clean, "\xc3\xb1", "\xf1");
    char wide[1024] = "\xff\xfe";
    for (size_t i = 0; latin[i]; i++)
        wide[2 + 2 * i] = latin[i];
    assert_string_equal(meaning(wide, 2 + 2 * strlen(latin), NULL), expected);
}

static void what_is_ambiguous_or_broken_gets_its_cause(void **state)
{
    (void)state;
    static const char *const changes[][3] = {
        {"2026-03-01", "01/03/2026", "'01/03/2026', which is no date with the year first"},
        {"2026-03-01", "1 Mar 26", "no date with the year first"},
        {"2026-03-01", "30 Feb 2026", "no date"},
        {"5000", "5,000", "train.steps is '5,000'"},
        {"36h", "23:30", "11:30:00"},
        {"steps: ", "steps:\xc2\xa0", "no-break spaces"},
        {"split:", "```yaml\nsplit:", "remove the lines with ```"},
        {"\xc3\xb1", "\xf1", "save the recipe as UTF-8"}};
    for (size_t c = 0; c < TL_COUNT(changes); c++) {
        const char *text = replaced(clean, changes[c][0], changes[c][1]);
        meaning(text, strlen(text), NULL);
        assert_error(changes[c][2]);
    }
    meaning("", 0, NULL);
    assert_error("recipe.yaml: the file is empty");
}

static void durations_are_read_in_their_usual_spellings(void **state)
{
    (void)state;
    static const char *const right[] = {"36h",
                                        " 36 H\r",
                                        "36",
                                        "36.0",
                                        "1.5d",
                                        "2160min",
                                        "129600s",
                                        "1d12h",
                                        "1 day, 12:00:00",
                                        "36:00:00",
                                        "1-12",
                                        "1-12:00",
                                        "1-12:00:00",
                                        "P1DT12H",
                                        "PT36H",
                                        "35 hours 59 minutes 60 seconds"};
    static const char *const wrong[] = {"",     "h",   "-6h", "6x",  "1h1d",     "1h1h", "1h30",      "6:00",
                                        "0.5s", "P1M", "P6",  "1e3", "6 hoursx", "1-",   "99999999h", "1,5h"};
    for (size_t i = 0; i < TL_COUNT(right); i++)
        assert_int_equal(tl_duration_parse(right[i]), 36 * 3600);
    for (size_t i = 0; i < TL_COUNT(wrong); i++)
        if (tl_duration_parse(wrong[i]))
            fail_msg("%s", wrong[i]);
    tl_random random = tl_random_stream(3, 0);
    for (int trial = 0; trial < 1000; trial++) {
        int64_t seconds = (1 + (int64_t)tl_random_index(&random, 3599)) * (trial % 2 ? 60 : 1);
        assert_int_equal(tl_duration_parse(tl_duration_label((double)seconds).text), seconds);
    }
}

static char *repeated(const char *start, const char *part, size_t times, const char *end)
{
    char *text = TL_NEW(ctx, char, strlen(start) + times * strlen(part) + strlen(end) + 1),
         *to = stpcpy(text, start);
    while (times-- > 0)
        to = stpcpy(to, part);
    stpcpy(to, end);
    return text;
}

static void oversized_recipes_are_refused(void **state)
{
    (void)state;
    const char *aliases = "a0: &a0 {x: 1, y: 1}\n";
    for (int i = 1; i < 15; i++)
        aliases =
            tl_format(ctx, "%sa%d: &a%d {x: *a%d, y: *a%d, z: *a%d}\n", aliases, i, i, i - 1, i - 1, i - 1);
    const char *const cases[][2] = {{repeated("", "# a comment\n", 100000, ""), "over the limit"},
                                    {repeated("train: ", "{a: ", 200000, ""), "nested at most 32"},
                                    {repeated("train:\n", "- ", 400000, ""), "nested at most 32"},
                                    {repeated("variables.drop: [", "a,", 400000, "a]"), "20000 values"},
                                    {repeated("global: ", "a", 500000, ""), "4096 bytes"},
                                    {repeated("a: [", "&a [],", 150000, "]"), "1000 aliases"},
                                    {aliases, "20000 values"}};
    for (size_t c = 0; c < TL_COUNT(cases); c++) {
        meaning(cases[c][0], strlen(cases[c][0]), NULL);
        assert_error(cases[c][1]);
    }
    meaning(clean, strlen(clean), repeated("train=", "[", 100000, ""));
    assert_error("nested at most 32");
}

static void open_zipped(const char *pickle, int method)
{
    const char *path = temporary("other.ckpt");
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    zip_source_t *source = zip ? zip_source_buffer(zip, pickle, strlen(pickle), 0) : NULL;
    if (!source)
        abort();
    assert_int_equal(zip_file_add(zip, "a/data.pkl", source, 0), 0);
    zip_set_file_compression(zip, 0, method, 0);
    assert_int_equal(zip_close(zip), 0);
    tl_checkpoint_open(ctx, path);
}

static void open_safetensors(uint64_t length, const char *header)
{
    tl_draft *file = tl_draft_open(ctx, temporary("other.safetensors"));
    tl_draft_write(ctx, file, &length, sizeof length);
    tl_draft_write(ctx, file, header, strlen(header));
    tl_draft_publish(ctx, file);
    tl_checkpoint_open(ctx, temporary("other.safetensors"));
}

static void oversized_checkpoints_are_refused(void **state)
{
    (void)state;
    /* A tuple in a tuple, 200,000 times. */
    const char *tuples = repeated("\x80\x02)", "\x85", 200000, ".");
    tl_py_json(ctx, tl_pickle_read(ctx, tuples, strlen(tuples)));
    assert_error("nested over 100 deep");
    open_zipped(tuples, ZIP_CM_STORE);
    assert_error("holds no Anemoi graph");
    open_zipped(repeated("\x80\x02", "N", 1000000, "."), ZIP_CM_DEFLATE);
    assert_error("data.pkl is missing or damaged");
    const char *deep = repeated("", "{\"a\":", 200000, "");
    open_safetensors(strlen(deep), deep);
    assert_error("depth");
    open_safetensors(1ULL << 40, "{}");
    assert_error("truncated");
    const char *wide = repeated("{\"a\":[", "[],", 2100000, "[]]}");
    open_safetensors(strlen(wide), wide);
    assert_error("4 million values");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(spellings_of_a_recipe_mean_the_same),         TEST(what_is_ambiguous_or_broken_gets_its_cause),
        TEST(durations_are_read_in_their_usual_spellings), TEST(oversized_recipes_are_refused),
        TEST(oversized_checkpoints_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
