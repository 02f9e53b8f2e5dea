#include "runs/run.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/yaml.h"
#include "checkpoint/folder.h"
#include "parallel/comm.h"
#include "plot/loss_curve.h"
#include "recipe/command_line.h"
#include "runs/find.h"
#include "track/experiment.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* The record takes no more of the recipe's settings as params than this. */
enum { MOST_PARAMS = 300 };

static const char *const status_names[] = {
    [TL_RUN_FINISHED] = "FINISHED", [TL_RUN_KILLED] = "KILLED", [TL_RUN_FAILED] = "FAILED"};

const char *tl_run_path(tl_ctx *ctx, const tl_run *run, const char *name)
{
    return tl_format(ctx, "%s/%s", run->folder, name);
}

const char *tl_run_checkpoint(tl_ctx *ctx, const tl_run *run)
{
    return tl_run_path(ctx, run, TL_LAST_FILE);
}

/* Sets the key to a new reference, or removes the key if that is NULL. */
static void set_or_remove(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(object, key, value);
    else
        json_object_del(object, key);
}

void tl_run_write_record(tl_ctx *ctx, const tl_run *run)
{
    json_t *going_back = NULL;
    if (run->going_back.step >= 0)
        going_back =
            json_pack("{sI si}", "step", (json_int_t)run->going_back.step, "folder", run->going_back.folder);
    set_or_remove(run->record, "going_back", going_back);
    set_or_remove(run->record, "abandoned_best", tl_best_json(run->abandoned_best));
    json_object_set_new(run->record, "step", json_integer(run->saved_step));

    tl_json_write(ctx, tl_run_path(ctx, run, "run.json"), run->record);
}

/* Sets the members that tl_run_write_record writes. Without a record, they are those of a new run. */
static void read_record(tl_run *run)
{
    run->saved_step = tl_json_int(run->record, "step", 0);
    run->abandoned_best = tl_best_load(tl_json_at(run->record, "abandoned_best"));
    run->going_back.step = tl_json_int(run->record, "going_back.step", -1);
    run->going_back.folder = tl_json_int(run->record, "going_back.folder", 0);
}

void tl_run_choose_server(tl_ctx *ctx, tl_run *run, tl_recipe *recipe)
{
    run->uri = tl_mlflow_choose_uri(ctx, recipe->mlflow.uri);
    recipe->mlflow.uri = run->uri ? tl_address_parse(ctx, run->uri).address : NULL;
    if (!recipe->mlflow.experiment)
        recipe->mlflow.experiment = tl_environment("MLFLOW_EXPERIMENT_NAME");
}

/* Rank 0 draws it for all. */
static const char *new_id(tl_ctx *ctx)
{
    json_t *own = tl_json_own(ctx, json_pack("{ss}", "run_id", tl_random_id(ctx)));
    return tl_json_string(tl_comm_share(ctx, own), "run_id", "");
}

tl_run *tl_run_new(tl_ctx *ctx, const tl_recipe *recipe, const json_t *plan)
{
    tl_run *run = TL_NEW(ctx, tl_run, 1);
    run->id = plan ? tl_json_string(plan, "run_id", "") : new_id(ctx);
    run->folder = tl_format(ctx, "%s/%s", recipe->output, run->id);
    run->plan = plan;
    run->stage = tl_json_string(plan, "stage", NULL);
    read_record(run);
    return run;
}

static void lock(tl_ctx *ctx, const tl_run *run)
{
    tl_check(ctx, tl_file_lock(ctx, tl_run_path(ctx, run, ".lock")),
             "another process is training %s; wait for it, or fork the run", run->folder);
}

tl_run *tl_run_open(tl_ctx *ctx, const char *folder)
{
    tl_run *run = TL_NEW(ctx, tl_run, 1);
    run->folder = tl_path_absolute(ctx, NULL, folder);
    if (tl_run_record(ctx, folder) && tl_comm_is_root())
        lock(ctx, run);
    /* The others read nothing that another process may still change. */
    tl_comm_settle(ctx);

    run->record = tl_run_record(ctx, folder);
    run->id = tl_json_string(run->record, "run_id", "");
    run->plan = tl_json_at(run->record, "plan");
    run->stage = tl_json_string(run->plan, "stage", NULL);
    read_record(run);
    return tl_ok(ctx) ? run : NULL;
}

bool tl_run_has_finished(const tl_run *run)
{
    return tl_json_has(tl_json_at(run->record, "status"), status_names[TL_RUN_FINISHED]);
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new(object, key, json_string(text));
}

/* A param cannot change on a server, so a setting that a resumed run has changed becomes a tag. */
static void record_setting(tl_ctx *ctx, const tl_run *run, const char *key, json_t *value)
{
    json_t *params = tl_json_at(run->record, "params"), *tags = tl_json_at(run->record, "tags");
    const char *users_tag = tl_after(key, "mlflow.tags.");
    const char *param = tl_format(ctx, "config.%s", key);
    const char *resumed_tag = tl_format(ctx, "tlkit.resumed.%s", key);
    const json_t *first_value = json_object_get(params, param);
    bool has_changed = json_object_get(tags, resumed_tag) || (first_value && !json_equal(first_value, value));

    if (users_tag)
        json_object_set(tags, users_tag, value);
    else if (!first_value && json_object_size(params) < MOST_PARAMS)
        json_object_set(params, param, value);
    else if (has_changed)
        json_object_set(tags, resumed_tag, value);
}

/* Writes recipe.yaml, and run.json with all that may change when a run is resumed. `settings` are the
 * recipe's, by dotted key. */
static void record_settings(tl_ctx *ctx, const tl_run *run, const tl_recipe *recipe, json_t *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        record_setting(ctx, run, key, value);

    set_text(tl_json_at(run->record, "tags"), "SLURM_JOB_ID", tl_environment("SLURM_JOB_ID"));
    set_text(run->record, "uri", recipe->mlflow.uri);
    tl_experiment_record(run->record, recipe->mlflow.experiment);
    set_text(run->record, "name", recipe->mlflow.run_name ? recipe->mlflow.run_name : run->id);
    set_text(run->record, "status", "RUNNING");
    json_object_del(run->record, "end_time");
    json_object_set_new(run->record, "log_checkpoints", json_boolean(recipe->mlflow.log_checkpoints));

    const char *yaml = tl_yaml_text(ctx, settings);
    tl_file_write(ctx, tl_run_path(ctx, run, "recipe.yaml"), yaml, strlen(yaml));
    tl_run_write_record(ctx, run);
}

/* A new reference. Tags have Anemoi's names where Anemoi has them. `parent` may be NULL. */
static json_t *first_tags(tl_ctx *ctx, const tl_run *run, const json_t *parent, const char *command)
{
    json_t *tags = json_pack("{ss ss ss}", "projectName", "Anemoi", "tlkit.version", TL_VERSION,
                             "mlflow.source.type", "LOCAL");
    set_text(tags, "command", command);
    set_text(tags, "tlkit.stage", run->stage);
    set_text(tags, "mlflow.source.name", tl_format(ctx, "%.*s", (int)strcspn(command, " "), command));
    set_text(tags, "mlflow.user", tl_environment("USER"));
    set_text(tags, "train.user", tl_environment("USER"));
    if (parent) {
        set_text(tags, "forkedRun", "True");
        set_text(tags, TL_TAG_PARENT, tl_json_string(parent, "run_id", NULL));
        set_text(tags, "tlkit.parent.sha256", tl_json_string(parent, "sha256", NULL));
        set_text(tags, "tlkit.parent.step", tl_format(ctx, "%d", tl_json_int(parent, "step", 0)));
    }
    return tags;
}

static json_t *first_record(tl_ctx *ctx, const tl_run *run, tl_snapshot first, json_t *model_params,
                            const char *command)
{
    const json_t *parent = first.state->parent;
    json_t *params = json_pack("{ss sI}", "metadata.run_id", run->id, "metadata.model.trainable_parameters",
                               (json_int_t)tl_network_size(first.job->network));
    json_object_update(params, model_params);
    set_text(params, "config.training.fork_run_id", tl_json_string(parent, "run_id", NULL));

    json_t *tags = first_tags(ctx, run, parent, command);
    return tl_json_own(ctx, json_pack("{si ss sI si sO* sO* so so}", "format_version", TL_FORMAT_VERSION,
                                      "run_id", run->id, "start_time", (json_int_t)tl_now_ms(), "step", 0,
                                      "parent", parent, "plan", run->plan, "params", params, "tags", tags));
}

void tl_run_create(tl_ctx *ctx, tl_run *run, tl_snapshot first, json_t *model_params, const char *command)
{
    if (!tl_comm_is_root()) {
        tl_run_save(ctx, run, first);
        return;
    }
    if (!tl_ok(ctx))
        return;

    tl_path_make_folder(ctx, tl_path_parent(ctx, run->folder));
    if (!tl_ok(ctx)) {
        const char *problem = tl_recover(ctx);
        tl_fail(ctx, "%s; set output to a folder that you can write to", problem);
        return;
    }

    tl_draft *draft = tl_draft_name(ctx, run->folder);
    run->folder = draft->temporary;
    run->record = first_record(ctx, run, first, model_params, command);
    tl_path_make_folder(ctx, run->folder);
    lock(ctx, run);

    tl_json_write(ctx, tl_run_path(ctx, run, "tensors.json"), first.state->tensors);
    tl_file_write(ctx, tl_run_path(ctx, run, "metrics.jsonl"), "", 0);
    record_settings(ctx, run, first.job->recipe, first.state->recipe);
    tl_run_save(ctx, run, first);

    tl_draft_publish(ctx, draft);
    run->folder = draft->path;
}

void tl_run_continue(tl_ctx *ctx, tl_run *run, const tl_recipe *recipe, const tl_run_state *state)
{
    if (!tl_comm_is_root())
        return;
    tl_paths leftovers = tl_path_glob(ctx, run->folder, ".*.safetensors.*.part");
    for (size_t i = 0; i < leftovers.count; i++)
        unlink(leftovers.items[i]);

    set_text(tl_json_at(run->record, "tags"), "resumedRun", "True");
    record_settings(ctx, run, recipe, state->recipe);
}

void tl_run_start(tl_ctx *ctx, tl_run *run, const tl_recipe *recipe, int64_t step)
{
    if (!tl_comm_is_root())
        return;
    run->journal = tl_journal_open(ctx, tl_run_path(ctx, run, "metrics.jsonl"), step);
    if (run->uri && recipe->mlflow.live)
        run->sender = tl_sender_start(ctx, run->uri, run->folder);
}

void tl_run_link(tl_ctx *ctx, const char *path, const char *second_path)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_draft *draft = tl_draft_name(ctx, second_path);
    tl_check(ctx, link(path, draft->temporary) == 0,
             "cannot link %s: %s; choose an output on a file system with hard links", draft->path,
             strerror(errno));
    tl_draft_publish(ctx, draft);
    tl_scope_close(ctx, scope);
}

static int latest_first(const void *a, const void *b)
{
    return strverscmp(*(char *const *)b, *(char *const *)a);
}

tl_paths tl_run_step_files(tl_ctx *ctx, const tl_run *run)
{
    tl_paths files = tl_path_glob(ctx, run->folder, "step-[0-9]*[0-9].safetensors");
    if (files.count > 0)
        qsort((void *)files.items, files.count, sizeof(char *), latest_first);
    return files;
}

tl_best tl_run_best(const tl_run *run, const tl_run_state *state)
{
    return run->abandoned_best.step >= 0 ? run->abandoned_best : state->best;
}

void tl_run_note_last(tl_ctx *ctx, tl_run *run, const tl_run_state *state)
{
    /* Of the file that the folder stands for, the record has a name that a later save does not take over. */
    const char *file = tl_folder_weights_file(ctx, tl_run_state_json(ctx, state));
    if (tl_equal(file, TL_LAST_FILE))
        file = tl_folder_step_file(ctx, (int)state->step);
    int64_t weights_step =
        tl_equal(file, TL_BEST_FILE) ? tl_run_best(run, state).step : tl_find_step_in_name(file);

    run->saved_step = state->step;
    json_object_set_new(run->record, "weights_step", json_integer(weights_step));
    set_text(run->record, "weights_file", file);
    tl_run_write_record(ctx, run);
}

static void remove_old_steps(tl_ctx *ctx, const tl_run *run, const tl_run_state *state, int keep_last)
{
    tl_paths files = tl_run_step_files(ctx, run);
    int kept = 0;
    for (size_t i = 0; tl_ok(ctx) && i < files.count; i++) {
        long step = tl_find_step_in_name(tl_path_name(ctx, files.items[i]));
        if (step > state->step)
            continue;
        if (step == state->sound_step || kept < keep_last)
            kept++;
        else
            unlink(files.items[i]);
    }
}

void tl_run_keep(tl_ctx *ctx, tl_run *run, const tl_run_state *state, int keep_last)
{
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return;
    tl_scope scope = tl_scope_open(ctx);
    const char *last = tl_run_checkpoint(ctx, run);
    tl_run_link(ctx, last, tl_run_path(ctx, run, tl_folder_step_file(ctx, (int)state->step)));

    bool is_best = state->best.step == state->step && state->best.loss <= run->abandoned_best.loss;
    if (is_best) {
        tl_run_link(ctx, last, tl_run_path(ctx, run, TL_BEST_FILE));
        if (tl_ok(ctx))
            run->abandoned_best = tl_best_load(NULL);
    }

    if (tl_ok(ctx))
        tl_run_note_last(ctx, run, state);
    remove_old_steps(ctx, run, state, keep_last);
    tl_scope_close(ctx, scope);
}

void tl_run_save(tl_ctx *ctx, tl_run *run, tl_snapshot snapshot)
{
    json_t *description = tl_run_state_json(ctx, snapshot.state);
    json_object_update(description, snapshot.task_fields);

    tl_journal_flush(ctx, run->journal, true);
    tl_checkpoint_save(ctx, tl_run_checkpoint(ctx, run), description, snapshot.job->network,
                       snapshot.optimiser);
    tl_run_keep(ctx, run, snapshot.state, snapshot.job->recipe->train.keep_last);
}

static void write_last_files(tl_ctx *ctx, tl_run *run, tl_run_status status, int64_t step)
{
    tl_journal_flush(ctx, run->journal, true);
    /* A run that was killed, and resumed with fewer steps, has rows past its end. */
    if (status == TL_RUN_FINISHED)
        tl_journal_rewind(ctx, run->folder, step, tl_run_path(ctx, run, TL_ABANDONED));
    tl_loss_curve_write(ctx, run->folder, step);

    set_text(run->record, "status", status_names[status]);
    json_object_set_new(run->record, "end_time", json_integer(tl_now_ms()));
    tl_run_write_record(ctx, run);
}

json_t *tl_run_end(tl_ctx *ctx, tl_run *run, tl_run_status status, int64_t step)
{
    if (!tl_comm_is_root())
        return NULL;

    /* The first error is set aside, so that the files are written and sent all the same. */
    tl_status failure = ctx->status;
    const char *message = failure ? tl_recover(ctx) : NULL;
    write_last_files(ctx, run, status, step);
    if (!tl_ok(ctx) && !failure) {
        failure = TL_FAILED;
        message = tl_recover(ctx);
    }
    tl_recover(ctx);

    json_t *sent = NULL;
    if (run->sender)
        sent = tl_sender_finish(ctx, run->sender, status != TL_RUN_FINISHED);
    else if (run->uri)
        tl_note(ctx, "mlflow      nothing was sent; later, run:\n  tl-sync %s",
                tl_shell_word(ctx, run->folder));

    if (failure)
        tl_report(ctx, failure, "%s", message);
    return sent;
}
