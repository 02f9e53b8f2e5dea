#include "track/delivery.h"

#include "base/date.h"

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
