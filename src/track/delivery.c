#include "track/delivery.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"

#include <math.h>

void tl_delivery_note(tl_ctx *ctx, const tl_delivery *delivery, const char *key, json_t *value)
{
    tl_json_own(ctx, value);
    if (!value)
        json_object_del(delivery->state, key);
    else if (tl_ok(ctx))
        json_object_set(delivery->state, key, value);
    tl_json_write(ctx, tl_format(ctx, "%s/mlflow.json", delivery->folder), delivery->states);
}

tl_reply tl_delivery_post_once(tl_ctx *ctx, const tl_delivery *delivery, const char *endpoint,
                               const json_t *body)
{
    tl_delivery_note(ctx, delivery, "unsettled", json_integer(tl_now_ms()));
    tl_reply reply = tl_mlflow_try(ctx, delivery->server,
                                   (tl_request){.path = tl_format(ctx, TL_API "%s", endpoint), .body = body});
    tl_delivery_note(ctx, delivery, "unsettled", reply.in_flight ? json_integer(tl_now_ms()) : NULL);
    return reply;
}

void tl_delivery_settle(tl_ctx *ctx, const tl_delivery *delivery, double seconds)
{
    double passed = ((double)tl_now_ms() - tl_json_number(delivery->state, "unsettled", 0)) / 1000;
    tl_http_pause(ctx, delivery->server->http, fmin(seconds - passed, seconds));
}

static const char *artifact_store(const tl_delivery *delivery)
{
    return tl_json_string(delivery->state, "artifact_uri", "");
}

void tl_delivery_upload(tl_ctx *ctx, const tl_delivery *delivery, const char *name, const char *path)
{
    tl_mlflow_upload(ctx, delivery->server, delivery->run_id, artifact_store(delivery), name, path);
}

void tl_delivery_upload_file(tl_ctx *ctx, const tl_delivery *delivery, const char *name)
{
    const char *path = tl_format(ctx, "%s/%s", tl_path_resolve(ctx, delivery->folder), name);
    /* A link in a folder from someone else must not send one of our files. */
    bool is_own_file = tl_path_is_file(path) && tl_equal(path, tl_path_resolve(ctx, path));
    if (!is_own_file || !tl_mlflow_serves(artifact_store(delivery)))
        return;

    const char *hash = tl_file_sha256(ctx, path);
    if (tl_ok(ctx) && !tl_json_has(json_object_get(delivery->state, name), hash)) {
        tl_delivery_upload(ctx, delivery, name, path);
        tl_delivery_note(ctx, delivery, name, json_string(hash));
    }
}
