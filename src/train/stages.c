/* Each run of a job has the job's plan in its run.json: the "settings", the "runs" by stage, with their ids
 * drawn in advance, and its own "stage" and "run_id". */
#include "train/stages.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "nowcast/nowcaster.h"
#include "nowcast/task.h"
#include "parallel/comm.h"
#include "recipe/overrides.h"
#include "train/stop.h"

/* The base decides; without one, the settings do. */
static const tl_task *learner_for(tl_ctx *ctx, const tl_start *start)
{
    return (start->found.path ? tl_is_nowcaster(ctx, start->found.path)
                              : tl_settings_nowcast(start->settings))
               ? &tl_nowcast_task
               : &tl_forecast_task;
}

static json_t *continue_run(tl_ctx *ctx, const char *folder, const char *step, const json_t *settings,
                            double started)
{
    bool nowcasts = json_object_get(tl_json_at(tl_run_record(ctx, folder), "params"), "config.nowcast.part");
    return tl_continue_run(ctx, nowcasts ? &tl_nowcast_task : &tl_forecast_task, folder, step, settings,
                           started);
}

/* What can be checked without the weights, so that a late stage does not fail days from now. */
static void check_stage(tl_ctx *ctx, const tl_task *task, const json_t *settings, const char *stage)
{
    tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "stage %s", stage));
    json_t *own = tl_stage_settings(ctx, settings, stage), *value;
    const char *key;
    json_object_foreach (own, key, value) {
        bool dataset =
            tl_equal(key, "global") || (tl_after(key, "domains.") && tl_equal(tl_last_part(key), "dataset"));
        if (dataset && json_is_string(value))
            task->try_dataset(ctx, json_string_value(value));
    }
    /* Parses every value. */
    tl_recipe_change(ctx, own, NULL, 0, NULL);
    tl_scope_close(ctx, scope);
}

static json_t *plan_for(tl_ctx *ctx, const json_t *settings, const json_t *runs, const char *stage)
{
    json_t *kept = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value)
        json_object_set_new(kept, key,
                            strstr(key, "mlflow.uri") && json_is_string(value)
                                ? json_string(tl_address_parse(ctx, json_string_value(value)).address)
                                : json_incref(value));
    return tl_json_own(ctx, json_pack("{ss sO? sO so}", "stage", stage, "run_id",
                                      json_object_get(runs, stage), "runs", runs, "settings", kept));
}

/* NULL after the last. */
static const char *next_stage(const json_t *runs, const char *stage)
{
    void *next = json_object_iter_next((json_t *)runs, json_object_iter_at((json_t *)runs, stage));
    return next ? json_object_iter_key(next) : NULL;
}

/* Closes the scope, and with it the run's model and lock. */
static json_t *leave(tl_ctx *ctx, tl_scope scope, json_t *summary)
{
    json_incref(summary);
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, summary);
}

static json_t *start_stage(tl_ctx *ctx, tl_start start, const json_t *runs, const char *stage,
                           const char *output)
{
    tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "stage %s", stage));
    tl_note(ctx, "stage       %s", stage);
    start.plan = plan_for(ctx, start.settings, runs, stage);
    json_t *settings = tl_stage_settings(ctx, start.settings, stage);
    if (output)
        json_object_set_new_nocheck(settings, "output", json_string_nocheck(output));
    start.settings = settings;
    return leave(ctx, scope, tl_start_run(ctx, learner_for(ctx, &start), start));
}

/* Runs the stages after the one that the summary is of. */
static json_t *go_on(tl_ctx *ctx, tl_start start, const json_t *runs, const char *stage, json_t *summary)
{
    start.purpose = TL_WARM_START;
    start.domain = NULL;
    for (const char *next;
         tl_ok(ctx) && json_is_true(tl_json_at(summary, "finished")) && (next = next_stage(runs, stage));
         stage = next) {
        /* This also waits for rank 0's checkpoint. */
        if (tl_comm_any(ctx, tl_stop_requested())) {
            json_object_set_new(summary, "finished", json_false());
            break;
        }
        start.found = (tl_found){.path = tl_json_string(summary, "weights", "")};
        summary =
            start_stage(ctx, start, runs, next, tl_path_parent(ctx, tl_json_string(summary, "folder", "")));
    }
    json_object_update_new(summary, json_pack("{ss sO}", "stage", stage, "stages", runs));
    return summary;
}

static json_t *start_job(tl_ctx *ctx, tl_start start)
{
    const json_t *names = tl_stage_names(ctx, start.settings);
    json_t *runs = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *stage = json_string_value(json_array_get(names, i));
        check_stage(ctx, learner_for(ctx, &start), start.settings, stage);
        tl_check(ctx, json_object_set_new(runs, stage, json_string(tl_random_id(ctx))) == 0,
                 "the name of a stage is not UTF-8; change it");
    }
    runs = tl_comm_share(ctx, runs);
    if (!tl_ok(ctx) || json_object_size(runs) == 0)
        return tl_ok(ctx) ? tl_start_run(ctx, learner_for(ctx, &start), start) : NULL;
    const char *first = json_string_value(json_array_get(names, 0));
    return go_on(ctx, start, runs, first, start_stage(ctx, start, runs, first, NULL));
}

json_t *tl_train(tl_ctx *ctx, const json_t *settings, const char *command)
{
    return start_job(ctx,
                     (tl_start){TL_SCRATCH, .settings = settings, .command = command, .started = tl_clock()});
}

json_t *tl_warm_start(tl_ctx *ctx, const char *path, const char *domain, const json_t *settings,
                      const char *command)
{
    return start_job(ctx,
                     (tl_start){TL_WARM_START, {.path = path}, settings, domain, command, NULL, tl_clock()});
}

static const char *output_of(const json_t *settings)
{
    return tl_json_string(settings, "output", TL_DEFAULT_OUTPUT);
}

json_t *tl_fork(tl_ctx *ctx, tl_query query, const char *domain, const json_t *settings, const char *command)
{
    double started = tl_clock();
    query.output = output_of(settings);
    query.uri = tl_choose_uri(ctx, json_string_value(json_object_get(settings, "mlflow.uri")));
    tl_found found = tl_comm_is_root() ? tl_find_parent(ctx, query) : (tl_found){0};
    if (tl_comm_own().size > 1)
        found.path = tl_json_string(
            tl_comm_share(ctx, tl_json_own(ctx, json_pack("{ss*}", "path", found.path))), "path", NULL);
    return start_job(ctx, (tl_start){TL_FORK, found, settings, domain, command, NULL, started});
}

/* What is given on resuming holds for later stages too, unless they have their own. It adds no domain to
 * them. */
static json_t *later_settings(tl_ctx *ctx, const json_t *stored, const json_t *given)
{
    json_t *merged = tl_json_own(ctx, json_deep_copy(stored)), *value;
    const char *key;
    json_object_foreach ((json_t *)given, key, value)
        if (!tl_after(key, "domains.") || json_object_get(stored, key))
            json_object_set_nocheck(merged, key, value);
    return merged;
}

json_t *tl_resume(tl_ctx *ctx, tl_query query, const json_t *settings)
{
    double started = tl_clock();
    query.output = output_of(settings);
    const char *folder = tl_find_run(ctx, query);
    const json_t *record = folder ? tl_run_record(ctx, folder) : NULL,
                 *runs = tl_json_at(record, "plan.runs");
    const json_t *named = tl_stage_names(ctx, settings);
    for (size_t i = 0; i < json_array_size(named); i++)
        if (!json_object_get(runs, json_string_value(json_array_get(named, i))))
            tl_fail_usage(ctx, "the run has no stage %s; leave it out, or start it with tl-fork",
                          json_string_value(json_array_get(named, i)));
    if (!tl_ok(ctx) || !runs)
        return tl_ok(ctx) ? continue_run(ctx, folder, query.step, settings, started) : NULL;
    const char *stage = tl_json_string(record, "plan.stage", ""),
               *output = tl_path_parent(ctx, tl_path_absolute(ctx, NULL, folder));
    for (const char *later = stage; (later = next_stage(runs, later));) {
        const char *id = json_string_value(json_object_get(runs, later)),
                   *path = tl_format(ctx, "%s/%s", output, id ? id : "");
        if (!tl_require(ctx, id && tl_is_run_id(id), "%s/run.json has no valid id for stage %s", folder,
                        later) ||
            !tl_path_exists(path))
            continue;
        if (query.step)
            tl_fail_usage(ctx, "stage %s has started from this run already; use tl-fork --step", later);
        folder = path;
        stage = later;
    }
    record = tl_run_record(ctx, folder);
    tl_scope scope = tl_scope_open(ctx);
    tl_note(ctx, "stage       %s", stage);
    json_t *summary = leave(
        ctx, scope, continue_run(ctx, folder, query.step, tl_stage_settings(ctx, settings, stage), started));
    tl_start start = {.settings = later_settings(ctx, tl_json_at(record, "plan.settings"), settings),
                      .command = tl_json_string(record, "tags.command", ""),
                      .started = started};
    return go_on(ctx, start, runs, stage, summary);
}
