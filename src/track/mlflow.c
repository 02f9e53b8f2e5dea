#include "track/mlflow.h"

#include "base/date.h"
#include "base/text.h"
#include "remote/web.h"
#include "track/keys.h"

#include <math.h>
#include <stdlib.h>

const char *tl_mlflow_choose_uri(tl_ctx *ctx, const char *given)
{
    const char *inherited = tl_environment("MLFLOW_TRACKING_URI");
    if (!inherited || !tl_ok(ctx))
        return given;

    const char *address = tl_address_parse(ctx, inherited).address;
    if (tl_ok(ctx))
        return !given || tl_equal(given, address) ? inherited : given;

    const char *problem = tl_recover(ctx);
    if (!given)
        tl_note(ctx, "mlflow      MLFLOW_TRACKING_URI is not used: %s", problem);
    return given;
}

tl_mlflow *tl_mlflow_new(tl_ctx *ctx, const char *uri, tl_patience *patience)
{
    tl_mlflow *server = TL_NEW(ctx, tl_mlflow, 1);
    server->http = tl_http_new(ctx, tl_address_parse(ctx, uri), patience);
    server->login = tl_login_new(ctx, server->http);
    return server;
}

tl_reply tl_mlflow_try(tl_ctx *ctx, tl_mlflow *server, tl_request request)
{
    bool had_token = tl_clock() < server->login->renew_at;
    tl_reply reply = tl_login_renew(ctx, server->login);
    if (!reply.problem)
        reply = tl_http_send(ctx, server->http, request);

    /* The server may end a token early, so the next attempt fetches a new one. */
    if (had_token && reply.status == 401) {
        server->login->renew_at = 0;
        reply.transient = true;
    }
    return reply;
}

static bool is_worth_retrying(const tl_failures *failures, tl_reply reply)
{
    enum { DEFAULT_RETRIES = 14, MOST_SECONDS = 90 };
    const char *setting = tl_environment("MLFLOW_HTTP_REQUEST_MAX_RETRIES");
    long retries = setting ? strtol(setting, NULL, 10) : DEFAULT_RETRIES;
    return reply.transient && failures->count <= retries && tl_clock() - failures->since < MOST_SECONDS;
}

void tl_mlflow_back_off(tl_ctx *ctx, const tl_mlflow *server, tl_failures *failures, tl_reply reply)
{
    if (failures->count == 0)
        failures->since = tl_clock();
    failures->count++;
    if (!tl_require(ctx, is_worth_retrying(failures, reply), "%s: %s", server->http->where.address,
                    reply.problem))
        return;

    /* The pause doubles from 20 ms to 2 s. A server may ask for a longer one, of up to 30 s. */
    double own = fmin(ldexp(0.01, failures->count), 2), asked = fmin(reply.retry_after, 30);
    tl_http_pause(ctx, server->http, fmax(own, asked));

    /* If time ran out during the pause, the last reply says more about the cause. */
    if (!tl_ok(ctx)) {
        tl_recover(ctx);
        tl_fail(ctx, "%s: %s", server->http->where.address, reply.problem);
    }
}

json_t *tl_mlflow_call(tl_ctx *ctx, tl_mlflow *server, tl_request request, tl_mlflow_absence absence)
{
    for (tl_failures failures = {0}; tl_ok(ctx);) {
        tl_reply reply = tl_mlflow_try(ctx, server, request);
        if (!reply.problem)
            return reply.json;
        if (absence == TL_MAY_BE_ABSENT && reply.status == 404)
            return NULL;

        /* An earlier attempt that arrives late makes this one clash, once. */
        reply.transient |= reply.status == 400 && failures.count < 2;
        tl_mlflow_back_off(ctx, server, &failures, reply);
    }
    return NULL;
}

json_t *tl_mlflow_post(tl_ctx *ctx, tl_mlflow *server, const char *endpoint, json_t *body)
{
    tl_check(ctx, tl_json_own(ctx, body), "a name for MLflow is not valid UTF-8");
    return tl_mlflow_call(ctx, server,
                          (tl_request){.path = tl_format(ctx, TL_API "%s", endpoint), .body = body},
                          TL_MUST_EXIST);
}

json_t *tl_mlflow_run(tl_ctx *ctx, tl_mlflow *server, const char *run_id)
{
    const char *path = tl_format(ctx, TL_API "runs/get?run_id=%s", tl_web_escape(ctx, run_id));
    return tl_json_at(tl_mlflow_call(ctx, server, (tl_request){.path = path}, TL_MAY_BE_ABSENT), "run");
}

/* Returns the entries under `key` of all pages of a search. Takes over the reference to the body. */
static json_t *all_pages(tl_ctx *ctx, tl_mlflow *server, const char *endpoint, json_t *body, const char *key)
{
    enum { PAGE_ENTRIES = 1000, MOST_PAGES = 100 };
    json_t *all = tl_json_own(ctx, json_array());
    tl_json_own(ctx, body);
    json_object_set_new(body, "max_results", json_integer(PAGE_ENTRIES));

    for (int page = 0;; page++) {
        if (!tl_require(ctx, page < MOST_PAGES, "%s lists over 100,000 %s", server->http->where.address, key))
            break;
        const json_t *reply = tl_mlflow_post(ctx, server, endpoint, json_incref(body));
        json_array_extend(all, tl_json_at(reply, key));
        if (!*tl_json_string(reply, "next_page_token", ""))
            break;
        json_object_set(body, "page_token", tl_json_at(reply, "next_page_token"));
    }
    return all;
}

/* Returns a new reference. */
static json_t *all_experiment_ids(tl_ctx *ctx, tl_mlflow *server)
{
    const json_t *experiments = all_pages(ctx, server, "experiments/search", json_object(), "experiments");
    json_t *ids = json_array();
    for (size_t i = 0; i < json_array_size(experiments); i++)
        json_array_append(ids, tl_json_at(json_array_get(experiments, i), "experiment_id"));
    return ids;
}

json_t *tl_mlflow_search(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *filter)
{
    json_t *ids = experiment_id ? json_pack("[s]", experiment_id) : all_experiment_ids(ctx, server);
    return all_pages(ctx, server, "runs/search",
                     json_pack("{so ss s[s]}", "experiment_ids", ids, "filter", filter, "order_by",
                               "attributes.start_time ASC"),
                     "runs");
}

json_t *tl_mlflow_tagged(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *tag,
                         const char *id)
{
    return tl_mlflow_search(ctx, server, experiment_id, tl_format(ctx, "tags.`%s` = '%s'", tag, id));
}

const char *tl_mlflow_value(const json_t *run, const char *kind, const char *key)
{
    const json_t *pairs = tl_json_at(tl_json_at(run, "data"), kind);
    for (size_t i = 0; i < json_array_size(pairs); i++)
        if (tl_json_has(tl_json_at(json_array_get(pairs, i), "key"), key))
            return tl_json_string(json_array_get(pairs, i), "value", NULL);
    return NULL;
}

int64_t tl_mlflow_integer(const json_t *run, const char *tag, int64_t otherwise)
{
    const char *text = tl_mlflow_value(run, "tags", tag);
    return text ? strtoll(text, NULL, 10) : otherwise;
}

/* Converts an object to MLflow's list of keys and values. Values are cut to `longest` bytes. */
static json_t *list_pairs(tl_ctx *ctx, const json_t *object, size_t longest)
{
    json_t *pairs = tl_json_own(ctx, json_array()), *value;
    const char *key;
    json_object_foreach ((json_t *)object, key, value) {
        const char *text = json_is_string(value) ? json_string_value(value)
                                                 : tl_json_text(ctx, value, JSON_REAL_PRECISION(15));
        size_t length = strnlen(text, longest);
        while ((text[length] & 0xc0) == 0x80) /* not within a character */
            length--;
        json_array_append_new(pairs,
                              json_pack("{ss ss%}", "key", tl_mlflow_key(ctx, key), "value", text, length));
    }
    return pairs;
}

void tl_mlflow_log_pairs(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *kind,
                         const json_t *object)
{
    enum { BATCH = 100 };
    const json_t *pairs = list_pairs(ctx, object, tl_equal(kind, "params") ? 500 : 5000);
    for (size_t first = 0; first < json_array_size(pairs); first += BATCH) {
        json_t *batch = json_array();
        for (size_t i = first; i < TL_MIN(first + BATCH, json_array_size(pairs)); i++)
            json_array_append(batch, json_array_get(pairs, i));
        tl_mlflow_post(ctx, server, "runs/log-batch", json_pack("{ss so}", "run_id", run_id, kind, batch));
    }
}

void tl_mlflow_set_tag(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *key, const char *value)
{
    tl_mlflow_log_pairs(ctx, server, run_id, "tags", tl_json_own(ctx, json_pack("{ss}", key, value)));
}

bool tl_is_run_id(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    return length > 0 && length <= 128 && !text[length];
}
