#include "checkpoint/anemoi/dates.h"

#include "base/text.h"
#include "checkpoint/training_dates.h"
#include "dataset/definition_dates.h"

bool tl_import_split(tl_ctx *ctx, const tl_import *import, const char *path, tl_period *period)
{
    tl_selected_dates set = TL_ALL_DATES;
    tl_definition_narrow_dates(ctx, &set, tl_import_setting(import, import->config, path));
    *period = set.period;
    return !set.loose_first && !set.loose_last && period->first <= period->last &&
           (period->first > INT64_MIN || period->last < INT64_MAX);
}

bool tl_import_split_is_limited(tl_ctx *ctx, const tl_import *import, const char *path)
{
    tl_selected_dates set = TL_ALL_DATES;
    tl_definition_narrow_dates(ctx, &set, tl_import_setting(import, import->config, path));
    return set.loose_first || set.loose_last || set.period.first > INT64_MIN || set.period.last < INT64_MAX;
}

/* The metadata describes the training set, but some releases of anemoi-datasets give it the first and last
 * date of the whole dataset. Its number of dates is right in all. */
static tl_period training_period(tl_ctx *ctx, const tl_import *import)
{
    const json_t *dataset = tl_import_setting(import, import->metadata, "dataset");
    tl_selected_dates set = TL_ALL_DATES;
    tl_selected_dates_narrow(ctx, &set, tl_json_at(dataset, "start_date"), tl_json_at(dataset, "end_date"));

    tl_definition_narrow_dates(ctx, &set, tl_import_setting(import, import->config, "dataloader.training"));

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
