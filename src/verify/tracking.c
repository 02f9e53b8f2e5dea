#include "verify/tracking.h"

#include "base/date.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folder.h"
#include "track/sync.h"
#include "track/verifications.h"

#include <unistd.h>

/* The metrics that go to the server. The CSV file has all. */
static const tl_metric logged[] = {TL_METRIC_RMSE, TL_METRIC_BIAS, TL_METRIC_CRPS, TL_METRIC_SPREAD_RATIO,
                                   TL_METRIC_CSI_1};

tl_tracked_runs tl_tracking_find_runs(tl_ctx *ctx, const tl_verify_request *request)
{
    tl_tracked_runs runs = {0};
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        const char *file = tl_checkpoint_file(ctx, request->paths[c]), *folder = tl_path_parent(ctx, file);
        if (!tl_path_exists(tl_format(ctx, "%s/run.json", folder)))
            continue;
        if (access(folder, W_OK) != 0) {
            tl_note(ctx, "mlflow      %s cannot be written to, so it gets no scores", folder);
            continue;
        }
        runs.items[runs.count++] =
            (tl_tracked_run){.path = request->paths[c],
                             .folder = folder,
                             .step = tl_json_int(tl_folder_glance(ctx, file), "step", 0)};
    }
    if (runs.count == 0)
        tl_fail_usage(ctx,
                      "--mlflow needs a checkpoint in the folder of a run that you can write to; give such "
                      "a run, or leave the option out");
    return runs;
}

static const char *name_of(const json_t *scores, const char *path)
{
    size_t i;
    const json_t *model;
    json_array_foreach (tl_json_at(scores, "models"), i, model)
        if (tl_json_has(tl_json_at(model, "checkpoint"), path))
            return tl_json_string(model, "name", "");
    return "";
}

/* A step is a whole number, so leads that are no whole hours are counted in minutes. */
static bool has_whole_leads(const tl_scoring *scoring, const json_t *rows)
{
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        if (fmod(tl_json_number(row, scoring->lead_unit.key, 0), 1) != 0)
            return false;
    return true;
}

static void collect_rows(tl_ctx *ctx, const tl_scoring *scoring, const json_t *all, const char *model,
                         tl_verification *verification)
{
    bool is_whole = has_whole_leads(scoring, all);
    const char *unit = is_whole ? scoring->lead_unit.name : "minutes";
    double factor = is_whole ? 1 : scoring->lead_unit.seconds / 60.0;
    int64_t now = tl_now_ms();
    verification->rows = TL_NEW(ctx, tl_row, json_array_size(all) * TL_COUNT(logged));

    size_t i;
    const json_t *row;
    json_array_foreach (all, i, row) {
        double lead = tl_json_number(row, scoring->lead_unit.key, NAN);
        if (isnan(lead) || !tl_json_has(tl_json_at(row, "model"), model))
            continue;
        for (size_t m = 0; m < TL_COUNT(logged); m++) {
            const char *metric = tl_metrics[logged[m]].key;
            if (tl_json_at(row, metric))
                verification->rows[verification->n_rows++] =
                    (tl_row){.key = tl_format(ctx, "%s/%s/%s_by_%s", tl_json_string(row, "area", ""),
                                              tl_json_string(row, "variable", ""), metric, unit),
                             .step = llround(lead * factor),
                             .timestamp = now,
                             .value = tl_json_number(row, metric, NAN)};
        }
    }
}

/* Returns the run's entry for the field "mlflow", or NULL after an error. */
static json_t *keep_in_run(tl_ctx *ctx, const tl_tracked_run *run, const tl_scoring *scoring,
                           const json_t *scores)
{
    tl_verification verification = {.name = tl_format(ctx, "%.10s_%.10s", tl_json_string(scores, "first", ""),
                                                      tl_json_string(scores, "last", "")),
                                    .step = run->step,
                                    .report = tl_json_string(scores, "report", ""),
                                    .csv = tl_json_string(scores, "csv", "")};
    collect_rows(ctx, scoring, tl_json_at(scores, "scores"), name_of(scores, run->path), &verification);
    const char *name = tl_verifications_add(ctx, run->folder, &verification);
    return tl_ok(ctx) ? tl_json_own(ctx, json_pack("{ss ss sn}", "folder", run->folder, "name", name, "url"))
                      : NULL;
}

/* `given` is the address in the settings, or NULL. */
static void send_run(tl_ctx *ctx, const char *given, json_t *entry)
{
    const char *folder = tl_json_string(entry, "folder", ""), *word = tl_shell_word(ctx, folder);
    const char *uri =
        tl_mlflow_choose_uri(ctx, given ? given : tl_json_string(tl_run_record(ctx, folder), "uri", NULL));
    if (!uri) {
        tl_note(ctx, "mlflow      no server is set, so nothing was sent; later, run:\n  tl-sync %s --uri URI",
                word);
        return;
    }

    tl_mlflow *server = tl_mlflow_new(ctx, uri, NULL);
    const json_t *sent = tl_ok(ctx) ? tl_sync(ctx, server, folder, (tl_sync_options){0}) : NULL;
    if (sent) {
        json_object_set(entry, "url", tl_json_at(sent, "url"));
        return;
    }
    const char *problem = tl_recover(ctx);
    tl_fail(ctx, "the scores are written, but not all were sent: %s; when that is mended, run tl-sync %s%s",
            problem, word,
            given ? tl_format(ctx, " --uri %s", tl_shell_word(ctx, tl_scrub(tl_format(ctx, "%s", given))))
                  : "");
}

void tl_tracking_log(tl_ctx *ctx, const tl_tracked_runs *runs, const tl_verify_request *request,
                     const tl_scoring *scoring, json_t *scores)
{
    /* All runs have their scores on disk before a server can fail. */
    json_t *entries = json_array();
    json_object_set_new(scores, "mlflow", entries);
    for (int r = 0; tl_ok(ctx) && r < runs->count; r++)
        json_array_append(entries, keep_in_run(ctx, &runs->items[r], scoring, scores));

    const char *given = json_string_value(json_object_get(request->settings, "mlflow.uri"));
    for (size_t e = 0; tl_ok(ctx) && e < json_array_size(entries); e++)
        send_run(ctx, given, json_array_get(entries, e));
}
