/* Each run of a job has the job's plan in its run.json: the "settings", the "runs" by stage, with their ids
 * drawn in advance, and its own "stage" and "run_id". */
#include "train/stages.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "dataset/definition_operations.h"
#include "parallel/comm.h"
#include "recipe/datasets.h"
#include "recipe/overrides.h"

/* The base decides; without one, the settings do. */
static const tl_task *task_to_start(tl_ctx *ctx, const tl_task *const *tasks, const tl_start *start)
{
    const char *base = start->found.path;
    for (const tl_task *const *task = tasks; tl_ok(ctx) && *task; task++) {
        if (base && (*task)->owns_base(ctx, base))
            return *task;
        if (!base && (*task)->owns_settings && (*task)->owns_settings(start->options.settings))
            return *task;
    }
    return tasks[0];
}

/* The run's record decides, since its last checkpoint may be the one that cannot be read. */
static const tl_task *task_to_resume(tl_ctx *ctx, const tl_task *const *tasks, const char *folder)
{
    const json_t *params = tl_json_at(tl_run_record(ctx, folder), "params");
    for (const tl_task *const *task = tasks; *task; task++)
        if (json_object_get(params, (*task)->telling_param))
            return *task;
    return tasks[0];
}

/* Checks what needs no weights, so that a late stage does not fail days from now. */
static void check_stage(tl_ctx *ctx, const tl_task *task, const json_t *settings, const char *stage)
{
    tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "stage %s", stage));
    json_t *own = tl_overrides_of_stage(ctx, settings, stage);

    const char *key;
    json_t *value;
    json_object_foreach (own, key, value) {
        if (tl_datasets_key_length(key) == 0 || json_is_null(value))
            continue;
        const json_t *folders = json_object_get(own, "data.search");
        const json_t *located =
            folders ? tl_definition_locate(ctx, value, (tl_search){.folders = folders}) : value;
        if (located)
            task->try_dataset(ctx, tl_definition_text(ctx, located));
    }

    /* This parses every value. */
    tl_recipe_change(ctx, own, NULL, 0, NULL);
    tl_scope_close(ctx, scope);
}

/* The plan is written to disk, so its server's address has no password. */
static json_t *plan_for(tl_ctx *ctx, const json_t *settings, const json_t *runs, const char *stage)
{
    json_t *kept = json_object();
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        if (strstr(key, "mlflow.uri") && json_is_string(value))
            json_object_set_new(kept, key,
                                json_string(tl_address_parse(ctx, json_string_value(value)).address));
        else
            json_object_set(kept, key, value);
    }

    return tl_json_own(ctx, json_pack("{ss sO? sO so}", "stage", stage, "run_id",
                                      json_object_get(runs, stage), "runs", runs, "settings", kept));
}

/* NULL after the last stage. */
static const char *next_stage(const json_t *runs, const char *stage)
{
    void *next = json_object_iter_next((json_t *)runs, json_object_iter_at((json_t *)runs, stage));
    return next ? json_object_iter_key(next) : NULL;
}

/* `output` takes the place of the stage's own setting, unless it is NULL. The scope holds the run's model and
 * its lock. */
static void start_stage(tl_ctx *ctx, const tl_task *const *tasks, tl_start start, const json_t *runs,
                        const char *stage, const char *output)
{
    tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "stage %s", stage));
    tl_note(ctx, "stage       %s", stage);

    json_t *settings = tl_overrides_of_stage(ctx, start.options.settings, stage);
    if (output)
        json_object_set_new_nocheck(settings, "output", json_string_nocheck(output));
    start.plan = plan_for(ctx, start.options.settings, runs, stage);
    start.options.settings = settings;

    tl_train_new_run(ctx, task_to_start(ctx, tasks, &start), start);
    tl_scope_close(ctx, scope);
}

/* The start's summary is that of `stage`. Returns the JSON of the last stage that ran. */
static json_t *run_later_stages(tl_ctx *ctx, const tl_task *const *tasks, tl_start start, const json_t *runs,
                                const char *stage)
{
    tl_summary *summary = start.summary;
    start.purpose = TL_WARM_START;
    start.options.domain = NULL;
    while (tl_ok(ctx) && summary->finished && next_stage(runs, stage)) {
        /* This also waits for rank 0's checkpoint. */
        if (tl_comm_any(ctx, tl_stop_requested(start.stop))) {
            summary->finished = false;
            break;
        }

        stage = next_stage(runs, stage);
        start.found = (tl_found){.path = tl_format(ctx, "%s", summary->weights)};
        const char *output = tl_format(ctx, "%s", tl_path_parent(ctx, summary->folder));
        tl_summary_clear(summary);
        start_stage(ctx, tasks, start, runs, stage, output);
    }

    json_t *json = tl_summary_json(ctx, summary);
    json_object_update_new(json, json_pack("{ss sO}", "stage", stage, "stages", runs));
    return json;
}

/* Starts the job's clock too. */
static tl_start new_start(tl_ctx *ctx, tl_purpose purpose, tl_train_options options)
{
    tl_stop *stop = TL_NEW(ctx, tl_stop, 1);
    *stop = tl_stop_new(options.catches_signals);
    return (tl_start){.purpose = purpose, .options = options, .stop = stop, .summary = tl_summary_new(ctx)};
}

static json_t *start_job(tl_ctx *ctx, const tl_task *const *tasks, tl_start start)
{
    const tl_task *task = task_to_start(ctx, tasks, &start);
    const json_t *names = tl_overrides_stage_names(ctx, start.options.settings);
    json_t *runs = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *stage = json_string_value(json_array_get(names, i));
        check_stage(ctx, task, start.options.settings, stage);
        int refused = json_object_set_new(runs, stage, json_string(tl_random_id(ctx)));
        tl_check(ctx, !refused, "the name of a stage is not UTF-8; change it");
    }

    runs = tl_comm_share(ctx, runs);
    if (!tl_ok(ctx))
        return NULL;
    if (json_object_size(runs) == 0) {
        tl_train_new_run(ctx, task, start);
        return tl_summary_json(ctx, start.summary);
    }

    const char *first = json_string_value(json_array_get(names, 0));
    start_stage(ctx, tasks, start, runs, first, NULL);
    return run_later_stages(ctx, tasks, start, runs, first);
}

json_t *tl_train(tl_ctx *ctx, const tl_task *const *tasks, tl_train_options options)
{
    return start_job(ctx, tasks, new_start(ctx, TL_SCRATCH, options));
}

json_t *tl_warm_start(tl_ctx *ctx, const tl_task *const *tasks, const char *path, tl_train_options options)
{
    tl_start start = new_start(ctx, TL_WARM_START, options);
    start.found = tl_find_checkpoint(ctx, path, options.settings);
    return start_job(ctx, tasks, start);
}

json_t *tl_fork(tl_ctx *ctx, const tl_task *const *tasks, tl_query query, tl_train_options options)
{
    tl_start start = new_start(ctx, TL_FORK, options);
    start.found = tl_find_weights(ctx, query, options.settings);
    return start_job(ctx, tasks, start);
}

/* What is given on resuming holds for later stages too, unless they have their own. It adds no domain to
 * them. */
static json_t *later_settings(tl_ctx *ctx, const json_t *stored, const json_t *given)
{
    json_t *merged = tl_json_own(ctx, json_deep_copy(stored));
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)given, key, value)
        if (!tl_after(key, "domains.") || json_object_get(stored, key))
            json_object_set_nocheck(merged, key, value);
    return merged;
}

static void refuse_new_stages(tl_ctx *ctx, const json_t *runs, const json_t *settings)
{
    const json_t *names = tl_overrides_stage_names(ctx, settings);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *stage = json_string_value(json_array_get(names, i));
        if (!json_object_get(runs, stage))
            tl_fail_usage(ctx, "the run has no stage %s; leave it out, or start it with tl-fork", stage);
    }
}

typedef struct {
    const char *name, *folder;
} started_stage;

/* The last stage of the run's job that has a folder. If that is not the run's own, `step` must be NULL. */
static started_stage latest_stage(tl_ctx *ctx, const char *folder, const json_t *record, const char *step)
{
    const json_t *runs = tl_json_at(record, "plan.runs");
    const char *output = tl_path_parent(ctx, tl_path_absolute(ctx, NULL, folder));
    started_stage latest = {.name = tl_json_string(record, "plan.stage", ""), .folder = folder};

    for (const char *later = next_stage(runs, latest.name); later; later = next_stage(runs, later)) {
        const char *id = json_string_value(json_object_get(runs, later));
        if (!tl_require(ctx, id && tl_is_run_id(id), "%s/run.json has no valid id for stage %s",
                        latest.folder, later))
            break;
        const char *path = tl_format(ctx, "%s/%s", output, id);
        if (!tl_path_exists(path))
            continue;
        if (step)
            tl_fail_usage(ctx, "stage %s has started from this run already; use tl-fork --step", later);
        latest = (started_stage){.name = later, .folder = path};
    }
    return latest;
}

json_t *tl_resume(tl_ctx *ctx, const tl_task *const *tasks, tl_query query, tl_train_options options)
{
    tl_start start = new_start(ctx, TL_RESUME, options);
    query.output = tl_find_output(options.settings);
    const char *folder = tl_find_run(ctx, query);
    const json_t *record = folder ? tl_run_record(ctx, folder) : NULL;
    const json_t *runs = tl_json_at(record, "plan.runs");
    refuse_new_stages(ctx, runs, options.settings);
    if (!tl_ok(ctx))
        return NULL;
    if (!runs) {
        tl_train_continue_run(ctx, task_to_resume(ctx, tasks, folder), folder, query.step, start);
        return tl_summary_json(ctx, start.summary);
    }

    started_stage stage = latest_stage(ctx, folder, record, query.step);
    record = tl_run_record(ctx, stage.folder);
    tl_scope scope = tl_scope_open(ctx);
    tl_note(ctx, "stage       %s", stage.name);
    start.options.settings = tl_overrides_of_stage(ctx, options.settings, stage.name);
    const tl_task *task = task_to_resume(ctx, tasks, stage.folder);
    tl_train_continue_run(ctx, task, stage.folder, query.step, start);
    tl_scope_close(ctx, scope);

    start.options.settings = later_settings(ctx, tl_json_at(record, "plan.settings"), options.settings);
    start.options.command = tl_json_string(record, "tags.command", "");
    return run_later_stages(ctx, tasks, start, runs, stage.name);
}
