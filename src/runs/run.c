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

const char *tl_run_path(tl_ctx *ctx, const tl_run *run, const char *name)
{
    return tl_format(ctx, "%s/%s", run->folder, name);
}

const char *tl_run_checkpoint(tl_ctx *ctx, const tl_run *run)
{
    return tl_run_path(ctx, run, TL_LAST_FILE);
}

void tl_run_write_record(tl_ctx *ctx, const tl_run *run)
{
    tl_json_write(ctx, tl_run_path(ctx, run, "run.json"), run->record);
}

void tl_run_choose_server(tl_ctx *ctx, tl_run *run, tl_recipe *recipe)
{
    run->uri = tl_choose_uri(ctx, recipe->mlflow.uri);
    recipe->mlflow.uri = run->uri ? tl_address_parse(ctx, run->uri).address : NULL;
    if (!recipe->mlflow.experiment)
        recipe->mlflow.experiment = tl_environment("MLFLOW_EXPERIMENT_NAME");
}

tl_run *tl_run_new(tl_ctx *ctx, const tl_recipe *recipe, const json_t *plan)
{
    tl_run *run = TL_NEW(ctx, tl_run, 1);
    run->plan = plan;
    run->id = tl_json_string(
        plan ? plan : tl_comm_share(ctx, tl_json_own(ctx, json_pack("{ss}", "run_id", tl_random_id(ctx)))),
        "run_id", "");
    run->folder = tl_format(ctx, "%s/%s", recipe->output, run->id);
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
    return tl_ok(ctx) ? run : NULL;
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new(object, key, json_string(text));
}

/* What may change when a run is resumed. Params cannot change on a server, so a changed one becomes a tag. */
static void record_settings(tl_ctx *ctx, const tl_run *run, const tl_recipe *recipe,
                            const json_t *description)
{
    const json_t *settings = tl_json_at(description, "recipe");
    json_t *params = tl_json_at(run->record, "params"), *tags = tl_json_at(run->record, "tags"), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value) {
        const char *param = tl_format(ctx, "config.%s", key), *tag = tl_format(ctx, "tlkit.resumed.%s", key);
        if (tl_after(key, "mlflow.tags."))
            json_object_set(tags, tl_after(key, "mlflow.tags."), value);
        else if (!json_object_get(params, param) && json_object_size(params) < 300)
            json_object_set(params, param, value);
        else if (json_object_get(tags, tag) ||
                 (json_object_get(params, param) && !json_equal(json_object_get(params, param), value)))
            json_object_set(tags, tag, value);
    }
    set_text(tags, "SLURM_JOB_ID", tl_environment("SLURM_JOB_ID"));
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

/* Tags and params have Anemoi's names where Anemoi has them. */
static json_t *first_record(tl_ctx *ctx, const tl_run *run, const tl_job *job, const json_t *description,
                            json_t *model_params, const char *command)
{
    json_t *parent = tl_json_at(description, "parent");
    json_t *params = json_pack("{ss sI}", "metadata.run_id", run->id, "metadata.model.trainable_parameters",
                               (json_int_t)tl_network_size(job->network));
    json_object_update(params, model_params);
    json_t *tags = json_pack("{ss ss ss}", "projectName", "Anemoi", "tlkit.version", TL_VERSION,
                             "mlflow.source.type", "LOCAL");
    set_text(tags, "command", command);
    set_text(tags, "tlkit.stage", tl_json_string(run->plan, "stage", NULL));
    set_text(tags, "mlflow.source.name", tl_format(ctx, "%.*s", (int)strcspn(command, " "), command));
    set_text(tags, "mlflow.user", tl_environment("USER"));
    set_text(tags, "train.user", tl_environment("USER"));
    if (parent) {
        set_text(tags, "forkedRun", "True");
        set_text(tags, TL_TAG_PARENT, tl_json_string(parent, "run_id", NULL));
        set_text(tags, "tlkit.parent.sha256", tl_json_string(parent, "sha256", NULL));
        set_text(tags, "tlkit.parent.step", tl_format(ctx, "%d", tl_json_int(parent, "step", 0)));
        set_text(params, "config.training.fork_run_id", tl_json_string(parent, "run_id", NULL));
    }
    return tl_json_own(ctx, json_pack("{si ss sI si sO* sO* so so}", "format_version", TL_FORMAT_VERSION,
                                      "run_id", run->id, "start_time", (json_int_t)tl_now_ms(), "step", 0,
                                      "parent", parent, "plan", run->plan, "params", params, "tags", tags));
}

void tl_run_create(tl_ctx *ctx, tl_run *run, const tl_job *job, json_t *description, tl_training_state state,
                   json_t *model_params, const char *command)
{
    if (!tl_comm_is_root())
        tl_run_save(ctx, run, job, description, state);
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return;
    tl_draft *draft = tl_draft_name(ctx, run->folder);
    run->folder = draft->temporary;
    run->record = first_record(ctx, run, job, description, model_params, command);
    tl_make_folder(ctx, run->folder);
    lock(ctx, run);
    tl_json_write(ctx, tl_run_path(ctx, run, "tensors.json"), tl_json_at(description, "tensors"));
    tl_file_write(ctx, tl_run_path(ctx, run, "metrics.jsonl"), "", 0);
    record_settings(ctx, run, job->recipe, description);
    tl_run_save(ctx, run, job, description, state);
    tl_draft_publish(ctx, draft);
    run->folder = draft->path;
}

void tl_run_continue(tl_ctx *ctx, tl_run *run, const tl_job *job, const json_t *description)
{
    if (!tl_comm_is_root())
        return;
    tl_paths leftovers = tl_glob(ctx, run->folder, ".*.safetensors.*.part");
    for (size_t i = 0; i < leftovers.count; i++)
        unlink(leftovers.items[i]);
    set_text(tl_json_at(run->record, "tags"), "resumedRun", "True");
    record_settings(ctx, run, job->recipe, description);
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
    tl_paths files = tl_glob(ctx, run->folder, "step-[0-9]*[0-9].safetensors");
    if (files.count > 0)
        qsort((void *)files.items, files.count, sizeof(char *), latest_first);
    return files;
}

json_t *tl_run_best(const tl_run *run, const json_t *description)
{
    json_t *abandoned = tl_json_at(run->record, "abandoned_best");
    return abandoned ? abandoned : tl_json_at(description, "best");
}

void tl_run_note_last(tl_ctx *ctx, const tl_run *run, const json_t *description)
{
    int step = tl_json_int(description, "step", 0);
    const char *file = tl_folder_weights_file(ctx, description);
    if (tl_equal(file, TL_LAST_FILE))
        file = tl_folder_step_file(ctx, step);
    long weights_step = tl_equal(file, TL_BEST_FILE) ? tl_json_int(tl_run_best(run, description), "step", 0)
                                                     : tl_step_of(file);

    json_object_update_new(run->record, json_pack("{si sI ss}", "step", step, "weights_step",
                                                  (json_int_t)weights_step, "weights_file", file));
    tl_run_write_record(ctx, run);
}

static void remove_old_steps(tl_ctx *ctx, const tl_run *run, const json_t *description, int keep_last)
{
    int last = tl_json_int(description, "step", 0), sound = tl_json_int(description, "sound_step", last),
        kept = 0;
    tl_paths files = tl_run_step_files(ctx, run);
    for (size_t i = 0; tl_ok(ctx) && i < files.count; i++) {
        long step = tl_step_of(tl_path_name(ctx, files.items[i]));
        if (step > last || step == sound || kept < keep_last)
            kept += step <= last;
        else
            unlink(files.items[i]);
    }
}

void tl_run_keep(tl_ctx *ctx, tl_run *run, const json_t *description, int keep_last)
{
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return;
    tl_scope scope = tl_scope_open(ctx);
    int step = tl_json_int(description, "step", 0);
    const char *last = tl_run_checkpoint(ctx, run);
    tl_run_link(ctx, last, tl_run_path(ctx, run, tl_folder_step_file(ctx, step)));

    double to_beat = tl_json_number(run->record, "abandoned_best.loss", INFINITY);
    if (tl_json_int(description, "best.step", -1) == step &&
        tl_json_number(description, "best.loss", INFINITY) <= to_beat) {
        tl_run_link(ctx, last, tl_run_path(ctx, run, TL_BEST_FILE));
        if (tl_ok(ctx))
            json_object_del(run->record, "abandoned_best");
    }

    if (tl_ok(ctx))
        tl_run_note_last(ctx, run, description);
    remove_old_steps(ctx, run, description, keep_last);
    tl_scope_close(ctx, scope);
}

void tl_run_save(tl_ctx *ctx, tl_run *run, const tl_job *job, json_t *description, tl_training_state state)
{
    tl_journal_flush(ctx, run->journal, true);
    tl_checkpoint_save(ctx, tl_run_checkpoint(ctx, run), description, job->network, state);
    tl_run_keep(ctx, run, description, job->recipe->train.keep_last);
}

json_t *tl_run_end(tl_ctx *ctx, tl_run *run, const char *status, int64_t step)
{
    if (!tl_comm_is_root())
        return NULL;
    tl_status failure = ctx->status;
    const char *message = failure ? tl_recover(ctx) : NULL;
    tl_journal_flush(ctx, run->journal, true);
    /* A run that was killed, and resumed with fewer steps, has rows past its end. */
    if (tl_equal(status, "FINISHED"))
        tl_journal_rewind(ctx, run->folder, step, tl_run_path(ctx, run, TL_ABANDONED));
    tl_loss_curve_write(ctx, run->folder, step);
    set_text(run->record, "status", status);
    json_object_set_new(run->record, "end_time", json_integer(tl_now_ms()));
    tl_run_write_record(ctx, run);
    if (!tl_ok(ctx) && !failure)
        failure = TL_FAILED, message = tl_recover(ctx);
    tl_recover(ctx);
    json_t *sent = run->sender ? tl_sender_finish(ctx, run->sender, !tl_equal(status, "FINISHED")) : NULL;
    if (!run->sender && run->uri)
        tl_note(ctx, "mlflow      nothing was sent; later, run:\n  tl-sync %s",
                tl_shell_word(ctx, run->folder));
    if (failure)
        tl_report(ctx, failure, "%s", message);
    return sent;
}
