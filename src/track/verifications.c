#include "track/verifications.h"

#include "base/file.h"
#include "base/text.h"
#include "track/keys.h"
#include "track/rewind.h"
#include "track/rows.h"

#define FOLDER "verifications"
#define RECORD "verification.json"
#define JOURNAL "metrics.jsonl"
#define REPORT "report.html"
#define CSV "scores.csv"

static const char *path_in(tl_ctx *ctx, const char *folder, const char *name)
{
    return tl_format(ctx, "%s/%s", folder, name);
}

/* It is the same for the same scores of the same step. */
static const char *fingerprint_of(tl_ctx *ctx, const tl_verification *verification)
{
    json_t *rows = tl_json_own(ctx, json_pack("[I]", (json_int_t)verification->step));
    for (size_t r = 0; r < verification->n_rows; r++) {
        tl_row row = verification->rows[r];
        json_array_append_new(rows, json_pack("[s I f]", row.key, (json_int_t)row.step, row.value));
    }
    const char *text = tl_json_text(ctx, rows, JSON_REAL_PRECISION(6));
    return tl_sha256(ctx, (tl_bytes){text, strlen(text)});
}

static void write_journal(tl_ctx *ctx, const char *path, const char *name,
                          const tl_verification *verification)
{
    tl_draft *journal = tl_draft_open(ctx, path);
    for (size_t r = 0; tl_ok(ctx) && r < verification->n_rows; r++) {
        tl_row row = verification->rows[r];
        row.key = tl_mlflow_key(ctx, tl_format(ctx, TL_VERIFY_KEYS "%s/%s", name, row.key));
        fprintf(journal->stream, "%s\n", tl_row_line(ctx, row));
    }
    tl_draft_publish(ctx, journal);
}

static void copy_into(tl_ctx *ctx, const char *folder, const char *name, const char *source)
{
    tl_bytes content = tl_file_map(ctx, source);
    tl_file_write(ctx, path_in(ctx, folder, name), content.data, content.size);
}

/* Whether the run has gone back to before the verified step since the verification was made. */
static bool is_abandoned(const json_t *record, const json_t *rewinds)
{
    for (size_t i = (size_t)tl_json_int(record, "rewinds", 0); i < json_array_size(rewinds); i++)
        if (tl_json_int(json_array_get(rewinds, i), "step", 0) < tl_json_int(record, "step", 0))
            return true;
    return false;
}

const char *tl_verifications_add(tl_ctx *ctx, const char *folder, const tl_verification *verification)
{
    const char *all = path_in(ctx, folder, FOLDER), *fingerprint = fingerprint_of(ctx, verification);
    const json_t *rewinds =
        tl_rewind_list(ctx, tl_journal_reader_open(ctx, path_in(ctx, folder, JOURNAL), 0));
    tl_path_make_folder(ctx, all);

    const char *name = verification->name, *own = path_in(ctx, all, name);
    for (int number = 2; tl_ok(ctx) && tl_path_exists(own); number++) {
        const json_t *earlier = tl_json_read(ctx, path_in(ctx, own, RECORD));
        if (tl_json_has(tl_json_at(earlier, "fingerprint"), fingerprint) && !is_abandoned(earlier, rewinds)) {
            copy_into(ctx, own, REPORT, verification->report);
            copy_into(ctx, own, CSV, verification->csv);
            return name;
        }
        name = tl_format(ctx, "%s-%d", verification->name, number);
        own = path_in(ctx, all, name);
    }

    tl_draft *draft = tl_draft_name(ctx, own);
    tl_path_make_folder(ctx, draft->temporary);
    write_journal(ctx, path_in(ctx, draft->temporary, JOURNAL), name, verification);
    copy_into(ctx, draft->temporary, REPORT, verification->report);
    copy_into(ctx, draft->temporary, CSV, verification->csv);
    tl_json_write(
        ctx, path_in(ctx, draft->temporary, RECORD),
        tl_json_own(ctx, json_pack("{sI sI ss}", "step", (json_int_t)verification->step, "rewinds",
                                   (json_int_t)json_array_size(rewinds), "fingerprint", fingerprint)));
    tl_draft_publish(ctx, draft);
    return name;
}

/* The part of the delivery's state that is about one verification. */
static json_t *state_of(tl_ctx *ctx, const tl_delivery *delivery, const char *name)
{
    const char *key = path_in(ctx, FOLDER, name);
    if (json_is_object(json_object_get(delivery->state, key)))
        return json_object_get(delivery->state, key);

    /* Another copy of the run's folder may have sent rows. */
    json_t *state = json_object();
    const json_t *metrics = tl_json_at(delivery->run, "data.metrics");
    const char *prefix = tl_format(ctx, TL_VERIFY_KEYS "%s/", name);
    for (size_t i = 0; i < json_array_size(metrics); i++)
        if (tl_after(tl_json_string(json_array_get(metrics, i), "key", ""), prefix))
            json_object_set_new(state, "doubtful", json_integer(INT64_MAX));
    json_object_set_new(delivery->state, key, state);
    return state;
}

static size_t deliver_one(tl_ctx *ctx, const tl_delivery *delivery, const char *folder)
{
    const char *name = tl_path_name(ctx, folder);
    const json_t *record = tl_json_read(ctx, path_in(ctx, folder, RECORD));
    if (!tl_ok(ctx) || !tl_is_run_id(name) || is_abandoned(record, delivery->rewinds))
        return 0;

    tl_delivery own = *delivery;
    own.state = state_of(ctx, delivery, name);
    own.journal = tl_journal_reader_open(ctx, path_in(ctx, folder, JOURNAL), 0);
    size_t rows = tl_rows_deliver(ctx, &own);
    if (!tl_json_at(own.state, "tagged")) {
        tl_mlflow_set_tag(ctx, delivery->server, delivery->run_id,
                          tl_format(ctx, "tlkit.verify.%s.step", name),
                          tl_format(ctx, "%d", tl_json_int(record, "step", 0)));
        tl_delivery_note(ctx, &own, "tagged", json_true());
    }

    tl_delivery_upload_file(ctx, delivery, tl_format(ctx, FOLDER "/%s/" REPORT, name));
    tl_delivery_upload_file(ctx, delivery, tl_format(ctx, FOLDER "/%s/" CSV, name));
    return rows;
}

size_t tl_verifications_deliver(tl_ctx *ctx, const tl_delivery *delivery)
{
    tl_paths records = tl_path_glob(ctx, delivery->folder, FOLDER "/*/" RECORD);
    size_t rows = 0;
    for (size_t i = 0; tl_ok(ctx) && i < records.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        rows += deliver_one(ctx, delivery, tl_path_parent(ctx, records.items[i]));
        tl_scope_close(ctx, scope);
    }
    return rows;
}
