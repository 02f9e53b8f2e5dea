#include "track/sync.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "remote/web.h"
#include "track/links.h"
#include "track/rewind.h"
#include "track/rows.h"
#include "track/server_run.h"
#include "track/verifications.h"

#include <sys/stat.h>

static const char *in_folder(tl_ctx *ctx, const tl_delivery *delivery, const char *name)
{
    return tl_format(ctx, "%s/%s", delivery->folder, name);
}

json_t *tl_run_record(tl_ctx *ctx, const char *folder)
{
    const char *path = tl_format(ctx, "%s/run.json", folder);
    tl_check(ctx, tl_path_exists(path),
             "%s is not a run folder, which has a run.json; give <output>/<run id>", folder);
    json_t *record = tl_json_read(ctx, path);
    tl_check(ctx, tl_is_run_id(tl_json_string(record, "run_id", "")), "%s has no valid run_id", path);
    return tl_ok(ctx) ? record : NULL;
}

static bool has_changed(const tl_delivery *delivery, const char *key, const json_t *value)
{
    return value && !json_equal(value, json_object_get(delivery->state, key));
}

static void deliver_pairs(tl_ctx *ctx, const tl_delivery *delivery, const char *kind)
{
    json_t *pairs = tl_json_at(delivery->record, kind);
    if (!has_changed(delivery, kind, pairs))
        return;
    tl_mlflow_log_pairs(ctx, delivery->server, delivery->run_id, kind, pairs);
    tl_delivery_note(ctx, delivery, kind, json_incref(pairs));
}

static void deliver_files(tl_ctx *ctx, const tl_delivery *delivery)
{
    static const char *const names[] = {"recipe.yaml", "tensors.json", "loss.svg", "maps.svg", "spectra.svg"};
    for (size_t i = 0; i < TL_COUNT(names); i++)
        tl_delivery_upload_file(ctx, delivery, names[i]);
}

/* Uploads the weights that the folder stands for. Each step has a name of its own, since a broken upload
 * spoils the file that it replaces. The tags come last, so that they name only a whole file. */
static void deliver_checkpoint(tl_ctx *ctx, const tl_delivery *delivery)
{
    const json_t *record = delivery->record;
    int step = tl_json_int(record, "weights_step", tl_json_int(record, "step", 0));
    const char *name = tl_format(ctx, "step-%06d.safetensors", step);
    const char *path =
        in_folder(ctx, delivery, tl_path_name(ctx, tl_json_string(record, "weights_file", name)));
    struct stat status = {0};
    if (!tl_require(ctx, lstat(path, &status) == 0 && S_ISREG(status.st_mode),
                    "%s is missing, so it was not uploaded", path))
        return;

    /* The upload gets 15 s, and a second for each 2 MB. */
    tl_patience *patience = delivery->server->http->patience;
    if (patience)
        patience->deadline = patience->limit = tl_clock() + 15 + (double)status.st_size / 2e6;

    const char *hash = tl_file_sha256(ctx, path), *hash_tag = tl_format(ctx, TL_TAG_CHECKPOINT "%s", name);
    const char *uploaded = tl_mlflow_value(delivery->run, "tags", hash_tag);
    if (!uploaded || !tl_equal(uploaded, hash))
        tl_delivery_upload(ctx, delivery, tl_format(ctx, "checkpoints/%s", name), path);
    tl_mlflow_log_pairs(ctx, delivery->server, delivery->run_id, "tags",
                        tl_json_own(ctx, json_pack("{ss si}", hash_tag, hash, TL_TAG_WEIGHTS_STEP, step)));
}

static void deliver_status(tl_ctx *ctx, const tl_delivery *delivery)
{
    json_t *update = tl_json_own(ctx, json_pack("{ss ss sO* ss}", "run_id", delivery->run_id, "status",
                                                tl_json_string(delivery->record, "status", "RUNNING"),
                                                "end_time", tl_json_at(delivery->record, "end_time"),
                                                "run_name", tl_json_string(delivery->record, "name", "")));
    if (has_changed(delivery, "update", update) &&
        tl_mlflow_post(ctx, delivery->server, "runs/update", json_incref(update)))
        tl_delivery_note(ctx, delivery, "update", json_incref(update));
}

/* Waits until no other process is sending the folder. */
static void lock_folder(tl_ctx *ctx, const tl_delivery *delivery)
{
    enum { TRIES_A_SECOND = 4, MOST_TRIES = 60 * TRIES_A_SECOND };
    const char *path = in_folder(ctx, delivery, ".sync.lock");
    for (int tries = 0; tl_ok(ctx); tries++) {
        if (tl_file_lock(ctx, path))
            return;
        if (tl_require(ctx, tries < MOST_TRIES,
                       "another process has been sending %s for a minute; try again later", delivery->folder))
            tl_http_pause(ctx, delivery->server->http, 1.0 / TRIES_A_SECOND);
    }
}

static void open_state(tl_ctx *ctx, tl_delivery *delivery)
{
    lock_folder(ctx, delivery);

    const char *path = in_folder(ctx, delivery, "mlflow.json");
    const char *address = delivery->server->http->where.address;
    delivery->states = tl_path_exists(path) ? tl_json_read(ctx, path) : tl_json_own(ctx, json_object());
    if (!json_is_object(json_object_get(delivery->states, address)))
        json_object_set_new(delivery->states, address, json_object());
    delivery->state = json_object_get(delivery->states, address);
    tl_check(ctx, delivery->state, "%s is damaged; remove it, and nothing will be sent twice", path);
}

static void deliver_artifacts(tl_ctx *ctx, const tl_delivery *delivery, tl_sync_options options)
{
    const char *store = tl_json_string(delivery->state, "artifact_uri", "");
    bool checkpoint = !options.running &&
                      (options.checkpoint || json_is_true(tl_json_at(delivery->record, "log_checkpoints")));

    if (tl_mlflow_serves(store))
        deliver_files(ctx, delivery);
    else if (!options.running)
        tl_note(ctx,
                "mlflow      no artifacts were sent: the server keeps them at %s, and runs without "
                "--serve-artifacts",
                store);

    if (checkpoint && tl_require(ctx, tl_mlflow_serves(store),
                                 "the checkpoint was not uploaded; start the server with --serve-artifacts"))
        deliver_checkpoint(ctx, delivery);
}

/* Returns the number of rows that it sent. */
static size_t deliver(tl_ctx *ctx, tl_delivery *delivery, tl_sync_options options)
{
    delivery->journal = tl_journal_reader_open(ctx, in_folder(ctx, delivery, "metrics.jsonl"), 0);
    delivery->rewinds = tl_rewind_list(ctx, delivery->journal);
    tl_server_run_choose(ctx, delivery, options.experiment, options.again);
    if (!tl_ok(ctx))
        return 0;

    size_t rows = tl_rows_deliver(ctx, delivery);
    rows += tl_verifications_deliver(ctx, delivery);
    deliver_pairs(ctx, delivery, "tags");
    deliver_pairs(ctx, delivery, "params");
    if (!tl_json_at(delivery->state, "linked"))
        tl_links_deliver(ctx, delivery);
    deliver_status(ctx, delivery);
    if (!options.running)
        tl_server_run_remove_twins(ctx, delivery);

    deliver_artifacts(ctx, delivery, options);
    return rows;
}

/* Returns a new reference. */
static json_t *result_json(tl_ctx *ctx, const tl_delivery *delivery, size_t rows)
{
    const char *experiment = tl_web_escape(ctx, tl_json_string(delivery->state, "experiment_id", ""));
    const char *url = tl_format(ctx, "%s/#/experiments/%s/runs/%s", delivery->server->http->where.address,
                                experiment, delivery->run_id);
    return json_pack("{ss sO ss ss sI}", "folder", delivery->folder, "run_id",
                     tl_json_at(delivery->record, "run_id"), "mlflow_run_id", delivery->run_id, "url", url,
                     "rows", (json_int_t)rows);
}

json_t *tl_sync(tl_ctx *ctx, tl_mlflow *server, const char *folder, tl_sync_options options)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_delivery delivery = {.server = server, .folder = folder};
    if (tl_run_record(ctx, folder))
        open_state(ctx, &delivery);

    /* Read under the lock and before the journal, so that a run is finished on the server only with all its
     * rows. */
    delivery.record = tl_run_record(ctx, folder);
    size_t rows = tl_ok(ctx) ? deliver(ctx, &delivery, options) : 0;

    json_t *result = tl_ok(ctx) ? result_json(ctx, &delivery, rows) : NULL;
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, result);
}
