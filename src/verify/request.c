#include "verify/request.h"

#include "base/lists.h"
#include "base/path.h"
#include "base/text.h"
#include "catalog/series.h"
#include "forecast/init_times.h"
#include "remote/address.h"

/* The index of the model with this name, or the count if there is none. */
static int find_model(const tl_requested_files *models, int count, const char *name)
{
    int m = 0;
    while (m < count && !tl_equal(models[m].name, name))
        m++;
    return m;
}

/* The length of the NAME in NAME=PATH. It is 0 if the word is a path alone, or the rest of one. */
static int name_length(const char *word)
{
    size_t length = strcspn(word, "=/");
    return word[length] == '=' ? (int)length : 0;
}

/* A shell leaves the tilde of NAME=~/file as it is. An address loses its secrets. */
static const char *expanded(tl_ctx *ctx, const char *path)
{
    return tl_after(path, "~/") ? tl_path_absolute(ctx, NULL, path) : tl_address_admit(ctx, path);
}

/* A comma parts two paths, unless a file's name has it. */
static void add_path(tl_ctx *ctx, tl_requested_files *model, const char *word)
{
    const char *joined = tl_format(ctx, "%s,%s", model->paths[model->count - 1], word);
    if (tl_path_exists(joined))
        model->paths[model->count - 1] = joined;
    else
        model->paths[model->count++] = expanded(ctx, word);
}

static void set_periods(tl_ctx *ctx, tl_requested_files *models, int count, const char *text)
{
    tl_words words = tl_split(ctx, text, ",");
    for (size_t w = 0; w < words.count; w++) {
        const char *word = words.items[w];
        int length = name_length(word), m = find_model(models, count, tl_format(ctx, "%.*s", length, word));
        const char *value = length > 0 ? word + length + 1 : "";
        int64_t period = tl_equal(value, "start") ? TL_SINCE_START : tl_duration_parse(value);
        if (m < count && period != 0 && period < INT32_MAX)
            models[m].accumulated_over = period;
        else
            tl_fail_usage(ctx,
                          "--accumulated-over has '%s'; give a name of --forecasts and a period, as ifs=6h "
                          "or ifs=start",
                          word);
    }
}

void tl_request_set_forecasts(tl_ctx *ctx, tl_verify_request *request, const char *forecasts,
                              const char *periods)
{
    tl_words words = tl_split(ctx, forecasts, ",");
    tl_requested_files *models = TL_NEW(ctx, tl_requested_files, words.count), *model = NULL;
    int count = 0;
    for (size_t w = 0; tl_ok(ctx) && w < words.count; w++) {
        const char *word = words.items[w];
        int length = name_length(word);
        if (length == 0 && model) {
            add_path(ctx, model, word);
            continue;
        }
        if (length == 0 || !word[length + 1]) {
            tl_fail_usage(ctx, "--forecasts has '%s'; give a name and a path, as ifs=forecasts/", word);
            return;
        }

        const char *name = tl_format(ctx, "%.*s", length, word);
        model = &models[find_model(models, count, name)];
        if (model == &models[count])
            models[count++] =
                (tl_requested_files){.name = name, .paths = TL_NEW(ctx, const char *, words.count)};
        model->paths[model->count++] = expanded(ctx, word + length + 1);
    }

    set_periods(ctx, models, count, periods);
    request->forecasts = models;
    request->n_forecasts = count;
}

size_t tl_request_shown_start(tl_ctx *ctx, const tl_verify_request *request, const int64_t *starts,
                              size_t count)
{
    if (!request->shown_start)
        return count / 2;

    tl_period wanted = tl_date_option(ctx, "case", request->shown_start);
    for (size_t s = 0; s < count; s++)
        if (starts[s] >= wanted.first && starts[s] <= wanted.last)
            return s;
    tl_fail_usage(ctx, "--case is '%s', which is none of the starts; they run from %s to %s",
                  request->shown_start, tl_date_label(starts[0]).text, tl_date_label(starts[count - 1]).text);
    return 0;
}
