#include "track/rows.h"

#include "base/file.h"
#include "track/keys.h"

enum { BATCH = 1000 };

static int64_t offset_of(const tl_delivery *delivery, const char *key)
{
    return json_integer_value(json_object_get(delivery->state, key));
}

static const char *step_key(tl_ctx *ctx, int64_t step)
{
    return tl_format(ctx, "%lld", (long long)step);
}

/* A new reference to the set of steps that the server has for the key. */
static json_t *stored_steps(tl_ctx *ctx, const tl_delivery *delivery, const char *key)
{
    json_t *steps = json_object();
    tl_scope scope = tl_scope_open(ctx);
    const char *query = tl_format(ctx, TL_API "metrics/get-history?run_id=%s&metric_key=%s&max_results=25000",
                                  delivery->run_id, tl_http_escape(ctx, key, false));
    for (const char *token = ""; token;) {
        const char *path =
            tl_format(ctx, "%s%s%s", query, *token ? "&page_token=" : "", tl_http_escape(ctx, token, false));
        const json_t *page = tl_mlflow_call(ctx, delivery->server, (tl_request){.path = path}, false),
                     *rows = tl_json_at(page, "metrics");
        size_t before = json_object_size(steps);
        for (size_t i = 0; i < json_array_size(rows); i++)
            json_object_set_new(
                steps, step_key(ctx, json_integer_value(tl_json_at(json_array_get(rows, i), "step"))),
                json_true());
        token = tl_json_string(page, "next_page_token", "");
        token = *token && json_object_size(steps) > before ? token : NULL;
    }
    tl_scope_close(ctx, scope);
    return steps;
}

/* `histories` caches the server's steps by key; NULL if the rows cannot be there. */
static json_t *rows_to_send(tl_ctx *ctx, const tl_delivery *delivery, tl_row *rows, size_t count,
                            json_t *histories)
{
    json_t *list = json_array(), *listed = tl_json_own(ctx, json_object());
    for (tl_row *row = rows; tl_ok(ctx) && row < rows + count; row++) {
        row->key = tl_mlflow_key(ctx, row->key);
        if (histories && !json_object_get(histories, row->key))
            json_object_set_new(histories, row->key, stored_steps(ctx, delivery, row->key));
        const char *step = step_key(ctx, row->step), *identity = tl_format(ctx, "%s %s", step, row->key);
        if (!json_object_get(json_object_get(histories, row->key), step) &&
            !json_object_get(listed, identity))
            json_array_append_new(list, tl_row_json(*row));
        json_object_set_new(listed, identity, json_true());
    }
    return list;
}

/* Returns the number of rows that it has dealt with. */
static size_t deliver_batch(tl_ctx *ctx, const tl_delivery *delivery, json_t *histories)
{
    tl_row *rows = TL_NEW(ctx, tl_row, BATCH);
    const char *path = delivery->journal->path;
    int64_t start = offset_of(delivery, "sent");
    size_t count = 0;
    tl_journal_seek(ctx, delivery->journal, start);
    while (count < BATCH && tl_journal_next(ctx, delivery->journal, &rows[count]))
        count++;
    int64_t end = delivery->journal->end;

    /* Rows that a power cut took from the journal would be written again, after the server had them. */
    if (count == 0 || !tl_require(ctx, tl_path_sync(path), "cannot sync %s to disk", path))
        return 0;
    for (tl_failures failures = {0}; tl_ok(ctx);) {
        bool doubtful = start < offset_of(delivery, "doubtful");
        tl_delivery_settle(ctx, delivery, 2);
        json_t *list = rows_to_send(ctx, delivery, rows, count, doubtful ? histories : NULL);
        const json_t *body =
            tl_json_own(ctx, json_pack("{ss so}", "run_id", delivery->run_id, "metrics", list));
        json_object_set_new(delivery->state, "doubtful",
                            json_integer(TL_MAX(end, offset_of(delivery, "doubtful"))));
        tl_reply reply = json_array_size(list) > 0
                             ? tl_delivery_post_once(ctx, delivery, "runs/log-batch", body)
                             : (tl_reply){0};
        if (!reply.problem)
            break;
        json_object_clear(histories);
        reply.transient |= reply.status == 400 && failures.count < 6;
        tl_mlflow_back_off(ctx, delivery->server, &failures, reply);
    }
    tl_delivery_note(ctx, delivery, "sent", json_integer(end));
    return count;
}

size_t tl_rows_deliver(tl_ctx *ctx, const tl_delivery *delivery)
{
    json_t *histories = tl_json_own(ctx, json_object());
    size_t total = 0;
    for (size_t count = BATCH; count == BATCH && tl_ok(ctx); total += count) {
        tl_scope scope = tl_scope_open(ctx);
        count = deliver_batch(ctx, delivery, histories);
        tl_scope_close(ctx, scope);
    }
    return total;
}
