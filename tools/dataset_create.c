/* tl-dataset create. Declared in dataset_actions.h. An option's text is NULL if it is not given. */
#include "dataset_actions.h"

#include "base/lists.h"
#include "base/text.h"
#include "dataset/create.h"
#include "dataset/open.h"

static void refuse(tl_ctx *ctx, const char *name, const char *text, const char *wanted)
{
    tl_fail_usage(ctx, "--%s is '%s'; give %s", name, text, wanted);
}

static json_t *names_option(tl_ctx *ctx, const char *name, const char *text)
{
    if (!text)
        return NULL;
    json_t *names = tl_json_own(ctx, json_array());
    tl_words words = tl_split(ctx, text, ", []");
    for (size_t i = 0; i < words.count; i++)
        json_array_append_new(names, json_string(words.items[i]));
    if (json_array_size(names) == 0)
        refuse(ctx, name, text, "names with commas between them");
    return names;
}

static json_t *rename_option(tl_ctx *ctx, const char *text)
{
    json_t *rename = tl_json_own(ctx, json_object());
    const json_t *pairs = names_option(ctx, "rename", text);
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *pair = json_string_value(json_array_get(pairs, i)), *sign = strchr(pair, '=');
        if (sign && sign[1])
            json_object_setn_new(rename, pair, (size_t)(sign - pair), json_string(sign + 1));
        else
            refuse(ctx, "rename", text, "pairs such as temp=2t,mask=lsm");
    }
    return rename;
}

/* A year, month or day starts with its first second and ends with its last. */
static const tl_period *date_option(tl_ctx *ctx, const char *name, const char *text)
{
    tl_period *period = TL_NEW(ctx, tl_period, 1);
    if (!tl_date_parse(text, period))
        refuse(ctx, name, text, "a date such as 2024-03-01T06");
    return period;
}

/* Seconds; 0 if it is not given. */
static int64_t duration_option(tl_ctx *ctx, const char *name, const char *text, const char *wanted)
{
    int64_t seconds = text ? tl_duration_parse(text) : 0;
    if (text && (seconds == 0 || seconds > INT32_MAX))
        refuse(ctx, name, text, wanted);
    return seconds;
}

static int64_t accumulation_option(tl_ctx *ctx, const char *text)
{
    if (text && tl_equal(text, "start"))
        return TL_SINCE_START;
    if (text && tl_equal(text, "day"))
        return TL_SINCE_MIDNIGHT;
    return duration_option(ctx, "accumulated-over", text, "a duration such as 1h, or start, or day");
}

/* Whether the option is given as the second of its two choices. */
static bool is_second_choice(tl_ctx *ctx, const char *name, const char *text, const char *first,
                             const char *second)
{
    if (text && !tl_equal(text, first) && !tl_equal(text, second))
        refuse(ctx, name, text, tl_format(ctx, "%s or %s", first, second));
    return text && tl_equal(text, second);
}

static tl_from_files_options choices_of(tl_ctx *ctx, const char *const *options)
{
    tl_from_files_options choices = {.forcings = options[FORCINGS] != NULL};
    choices.variables = names_option(ctx, "variables", options[VARIABLES]);
    choices.statics = names_option(ctx, "static", options[STATIC]);
    choices.rename = rename_option(ctx, options[RENAME]);

    if (options[START])
        choices.first = &date_option(ctx, "start", options[START])->first;
    if (options[END])
        choices.last = &date_option(ctx, "end", options[END])->last;
    choices.frequency = duration_option(ctx, "frequency", options[FREQUENCY], "a duration such as 6h");
    if (options[MIN_LEAD] && !tl_among(options[MIN_LEAD], "0 0h"))
        choices.least_lead = duration_option(ctx, "min-lead", options[MIN_LEAD], "a duration such as 6h");

    if (options[DUPLICATES]) {
        bool takes_last = is_second_choice(ctx, "duplicates", options[DUPLICATES], "first", "last");
        choices.duplicates = takes_last ? TL_LAST_DUPLICATE : TL_FIRST_DUPLICATE;
    }
    choices.nearest = is_second_choice(ctx, "regrid", options[REGRID], "none", "nearest");
    choices.grid_winds = is_second_choice(ctx, "winds", options[WINDS], "earth", "grid");
    return choices;
}

/* The options that say how files are read. */
static bool has_file_options(const char *const *options)
{
    for (int option = VARIABLES; option <= FORCINGS; option++)
        if (options[option])
            return true;
    return false;
}

json_t *tl_run_create(tl_ctx *ctx, const tl_arguments *arguments)
{
    const char *const *options = arguments->options;
    if (arguments->n_words < 2 || !options[OUTPUT])
        tl_fail_usage(ctx, "give files and --output, as in: tl-dataset create era5/*.nc --output era5.zarr");

    if (tl_ok(ctx) && has_file_options(options) && tl_dataset_is_defined(ctx, arguments->words[1]))
        tl_fail_usage(ctx,
                      "a definition takes only --output, --statistics-end and --jobs; use its keys select, "
                      "rename, start, end and frequency, or make a dataset of its files first");

    tl_create_options creation = {.inputs = arguments->words + 1,
                                  .n_inputs = arguments->n_words - 1,
                                  .output = options[OUTPUT],
                                  .overwrite = arguments->overwrite};
    creation.accumulated_over = accumulation_option(ctx, options[ACCUMULATED_OVER]);
    creation.choices = choices_of(ctx, options);
    if (options[STATISTICS_END])
        creation.statistics_end = &date_option(ctx, "statistics-end", options[STATISTICS_END])->last;
    creation.jobs = tl_whole_option(ctx, "jobs", options[JOBS], 1, 1024, 0);
    return tl_ok(ctx) ? tl_create_dataset(ctx, &creation) : NULL;
}

void tl_print_created(FILE *out, const json_t *result)
{
    fprintf(out, "wrote %s: %zu variables at %d points, from %s to %s every %s, with %d dates missing\n",
            tl_json_string(result, "output", "the dataset"), json_array_size(tl_json_at(result, "variables")),
            tl_json_int(result, "points", 0), tl_json_string(result, "first", ""),
            tl_json_string(result, "last", ""), tl_json_string(result, "frequency", ""),
            tl_json_int(result, "missing", 0));
}
