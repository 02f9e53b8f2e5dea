#include "track/rows.h"

#include "base/file.h"
#include "remote/web.h"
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

/* Returns a new reference to the set of steps that the server has for the key, as the keys of an object. */
static json_t *stored_steps(tl_ctx *ctx, const tl_delivery *delivery, const char *key)
{
    json_t *steps = json_object();
    tl_scope scope = tl_scope_open(ctx);
    const char *query = tl_format(ctx, TL_API "metrics/get-history?run_id=%s&metric_key=%s&max_results=25000",
                                  delivery->run_id, tl_web_escape(ctx, key));

    for (const char *path = query;;) {
        const json_t *page = tl_mlflow_call(ctx, delivery->server, (tl_request){.path = path}, TL_MUST_EXIST);
        const json_t *rows = tl_json_at(page, "metrics");
        size_t before = json_object_size(steps);
        for (size_t i = 0; i < json_array_size(rows); i++) {
            int64_t step = json_integer_value(tl_json_at(json_array_get(rows, i), "step"));
            json_object_set_new(steps, step_key(ctx, step), json_true());
        }

        /* A page that brings nothing new also ends it, so that no server can keep us here. */
        const char *token = tl_json_string(page, "next_page_token", "");
        if (!*token || json_object_size(steps) == before)
            break;
        path = tl_format(ctx, "%s&page_token=%s", query, tl_web_escape(ctx, token));
    }
    tl_scope_close(ctx, scope);
    return steps;
}

/* Returns a new list of those rows that the server lacks, each once. `histories` caches the server's steps by
 * key. It is NULL if none of the rows can be on the server. */
static json_t *rows_to_send(tl_ctx *ctx, const tl_delivery *delivery, tl_row *rows, size_t count,
                            json_t *histories)
{
    json_t *list = json_array(), *listed = tl_json_own(ctx, json_object());
    for (tl_row *row = rows; tl_ok(ctx) && row < rows + count; row++) {
        row->key = tl_mlflow_key(ctx, row->key);
        if (histories && !json_object_get(histories, row->key))
            json_object_set_new(histories, row->key, stored_steps(ctx, delivery, row->key));

        const char *step = step_key(ctx, row->step), *identity = tl_format(ctx, "%s %s", step, row->key);
        bool on_server = json_object_get(json_object_get(histories, row->key), step) != NULL;
        if (!on_server && !json_object_get(listed, identity))
            json_array_append_new(list, tl_row_json(*row));
        json_object_set_new(listed, identity, json_true());
    }
    return list;
}

/* The rows between two byte offsets of the journal. */
typedef struct {
    tl_row *rows;
    size_t count;
    int64_t start, end;
} batch;

static batch read_batch(tl_ctx *ctx, const tl_delivery *delivery)
{
    batch b = {.rows = TL_NEW(ctx, tl_row, BATCH), .start = offset_of(delivery, "sent")};
    tl_journal_seek(ctx, delivery->journal, b.start);
    while (b.count < BATCH && tl_journal_next(ctx, delivery->journal, &b.rows[b.count]))
        b.count++;
    b.end = delivery->journal->end;
    return b;
}

/* Makes one attempt. The batch becomes doubtful before it is sent, and stays so if no reply comes. */
static tl_reply post_batch(tl_ctx *ctx, const tl_delivery *delivery, batch b, json_t *histories)
{
    bool doubtful = b.start < offset_of(delivery, "doubtful");
    tl_delivery_settle(ctx, delivery, 2);
    json_t *list = rows_to_send(ctx, delivery, b.rows, b.count, doubtful ? histories : NULL);
    const json_t *body = tl_json_own(ctx, json_pack("{ss so}", "run_id", delivery->run_id, "metrics", list));

    json_object_set_new(delivery->state, "doubtful",
                        json_integer(TL_MAX(b.end, offset_of(delivery, "doubtful"))));
    if (json_array_size(list) == 0)
        return (tl_reply){0};
    return tl_delivery_post_once(ctx, delivery, "runs/log-batch", body);
}

/* Returns the number of rows that it has dealt with. */
static size_t deliver_batch(tl_ctx *ctx, const tl_delivery *delivery, json_t *histories)
{
    batch b = read_batch(ctx, delivery);
    /* Rows that a power cut took from the journal would be written again, after the server had them. */
    const char *path = delivery->journal->path;
    if (b.count == 0 || !tl_require(ctx, tl_path_sync(path), "cannot sync %s to disk", path))
        return 0;

    for (tl_failures failures = {0}; tl_ok(ctx);) {
        tl_reply reply = post_batch(ctx, delivery, b, histories);
        if (!reply.problem)
            break;

        /* A 400 may be a clash with an earlier attempt that arrived late, which fresh histories will show. */
        json_object_clear(histories);
        reply.transient |= reply.status == 400 && failures.count < 6;
        tl_mlflow_back_off(ctx, delivery->server, &failures, reply);
    }
    tl_delivery_note(ctx, delivery, "sent", json_integer(b.end));
    return b.count;
}

size_t tl_rows_deliver(tl_ctx *ctx, const tl_delivery *delivery)
{
    json_t *histories = tl_json_own(ctx, json_object());
    size_t total = 0, count = BATCH;
    while (count == BATCH && tl_ok(ctx)) {
        tl_scope scope = tl_scope_open(ctx);
        count = deliver_batch(ctx, delivery, histories);
        total += count;
        tl_scope_close(ctx, scope);
    }
    return total;
}
