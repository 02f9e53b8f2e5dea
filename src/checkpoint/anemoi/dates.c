#include "checkpoint/anemoi/dates.h"

#include "base/text.h"
#include "checkpoint/training_dates.h"

/* The dates of Anemoi's training set. An end is loose if a setting limits it that is no date, such as 80%. */
typedef struct {
    tl_period period;
    bool loose_first, loose_last;
} training_set;

/* Anemoi also writes years, months and days as numbers, such as 202012. */
static bool parse_date(tl_ctx *ctx, const json_t *value, tl_period *date)
{
    const char *text = json_is_string(value) ? json_string_value(value) : tl_json_text(ctx, value, 0);
    bool is_month = strlen(text) == 6 && strspn(text, "0123456789") == 6;
    return tl_date_parse(is_month ? tl_format(ctx, "%.4s-%s", text, text + 4) : text, date);
}

/* `start` and `end` may be NULL. */
static void narrow(tl_ctx *ctx, training_set *set, const json_t *start, const json_t *end)
{
    tl_period date;
    if (start && parse_date(ctx, start, &date))
        set->period.first = TL_MAX(set->period.first, date.first);
    else
        set->loose_first |= start != NULL;

    if (end && parse_date(ctx, end, &date))
        set->period.last = TL_MIN(set->period.last, date.last);
    else
        set->loose_last |= end != NULL;
}

static void narrow_by_config(tl_ctx *ctx, training_set *set, const json_t *config);

/* The members follow each other, so the set reaches from the first date of any to the last of any. */
static void narrow_to_any(tl_ctx *ctx, training_set *set, const json_t *members)
{
    tl_period hull = {INT64_MAX, INT64_MIN};
    for (size_t m = 0; m < json_array_size(members); m++) {
        training_set own = *set;
        narrow_by_config(ctx, &own, json_array_get(members, m));
        hull = (tl_period){TL_MIN(hull.first, own.period.first), TL_MAX(hull.last, own.period.last)};
        set->loose_first |= own.loose_first;
        set->loose_last |= own.loose_last;
    }
    if (hull.first <= hull.last)
        set->period = hull;
}

/* Any level of a dataset's config may have a start and an end. */
static void narrow_by_config(tl_ctx *ctx, training_set *set, const json_t *config)
{
    narrow_to_any(ctx, set, config);
    narrow(ctx, set, tl_json_at(config, "start"), tl_json_at(config, "end"));

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value) {
        if (tl_among(key, "dataset dataset_config concat"))
            narrow_by_config(ctx, set, value);
        for (size_t m = 0; tl_among(key, "cutout join") && m < json_array_size(value); m++)
            narrow_by_config(ctx, set, json_array_get(value, m));
    }
}

bool tl_import_split(tl_ctx *ctx, const tl_import *import, const char *path, tl_period *period)
{
    training_set set = {.period = {INT64_MIN, INT64_MAX}};
    narrow_by_config(ctx, &set, tl_import_setting(import, import->config, path));
    *period = set.period;
    return !set.loose_first && !set.loose_last && period->first <= period->last &&
           (period->first > INT64_MIN || period->last < INT64_MAX);
}

bool tl_import_split_is_limited(tl_ctx *ctx, const tl_import *import, const char *path)
{
    training_set set = {.period = {INT64_MIN, INT64_MAX}};
    narrow_by_config(ctx, &set, tl_import_setting(import, import->config, path));
    return set.loose_first || set.loose_last || set.period.first > INT64_MIN || set.period.last < INT64_MAX;
}

/* The metadata describes the training set, but some releases of anemoi-datasets give it the first and last
 * date of the whole dataset. Its number of dates is right in all. */
static tl_period training_period(tl_ctx *ctx, const tl_import *import)
{
    const json_t *dataset = tl_import_setting(import, import->metadata, "dataset");
    training_set set = {.period = {INT64_MIN, INT64_MAX}};
    narrow(ctx, &set, tl_json_at(dataset, "start_date"), tl_json_at(dataset, "end_date"));

    narrow_by_config(ctx, &set, tl_import_setting(import, import->config, "dataloader.training"));

    double dates = json_number_value(json_array_get(tl_json_at(dataset, "shape"), 0));
    double length = (dates - 1) * (double)tl_duration_parse(tl_json_string(dataset, "frequency", ""));
    bool closed = set.period.first > INT64_MIN && set.period.last < INT64_MAX;
    if (closed && length > 0 && length < (double)(set.period.last - set.period.first)) {
        if (set.loose_last && !set.loose_first)
            set.period.last = set.period.first + (int64_t)length;
        if (set.loose_first && !set.loose_last)
            set.period.first = set.period.last - (int64_t)length;
    }
    return set.period;
}

/* A new reference, or NULL for a run from scratch. */
static json_t *started_from(const json_t *config, const char *own_id)
{
    const char *fork = tl_json_string(config, "training.fork_run_id", NULL);
    const char *file = tl_json_string(config, "system.input.warm_start",
                                      tl_json_string(config, "hardware.files.warm_start", NULL));
    /* A resumed run names a file of its own folder. */
    bool of_other_run = file && strchr(file, '/') && !(*own_id && strstr(file, own_id));
    if (!fork && !of_other_run)
        return NULL;
    return json_pack("{ss* ss*}", "run_id", fork, "path", of_other_run ? file : NULL);
}

void tl_import_dates(tl_ctx *ctx, const tl_import *import)
{
    json_t *description = import->checkpoint->description;
    json_t *exported = tl_json_at(import->metadata, TL_EXPORTED_DATES);
    if (json_is_array(exported)) {
        json_object_set(description, TL_BASE_DATES, exported);
        return;
    }

    json_t *rows = json_array();
    const char *id = tl_json_string(description, "run_id", "");
    bool untrained = tl_json_int(description, "step", 0) == 0 &&
                     tl_json_int(import->metadata, "training.global_step", -1) == 0;
    tl_period period = training_period(ctx, import);
    bool dated = period.first <= period.last && (period.first > INT64_MIN || period.last < INT64_MAX);
    if (!untrained && dated)
        tl_training_dates_add(rows, (tl_trainer){.run_id = id}, period);

    /* An export that does not list its dates says nothing of its ancestors. */
    if ((!untrained && !dated) || tl_json_at(import->metadata, "tlkit_version"))
        tl_training_dates_add_unknown(rows, id);
    json_object_update_new(description, json_pack("{so so*}", TL_BASE_DATES, rows, TL_STARTED_FROM,
                                                  started_from(import->config, id)));
}
