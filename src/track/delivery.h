/* delivery.h: one pass of tl_sync, shared by its parts. */
#pragma once
#include "track/sync.h"

typedef struct {
    tl_mlflow *server;
    const char *folder;
    const json_t *record;   /* run.json */
    json_t *states, *state; /* mlflow.json, and its entry for this server */
    const char *run_id;     /* on the server */
} tl_delivery;

/* Sets a key of the state, taking over the value, or removes it if that is NULL. Then writes the state to
 * disk. */
void tl_delivery_note(tl_ctx *ctx, const tl_delivery *delivery, const char *key, json_t *value);
/* A request that must not be repeated blindly. The state's "unsettled" is set while it is under way and, if
 * we stop waiting for it, afterwards. */
tl_reply tl_delivery_post_once(tl_ctx *ctx, const tl_delivery *delivery, const char *endpoint,
                               const json_t *body);
/* Gives an unsettled request until `seconds` after it was sent to reach the server. */
void tl_delivery_settle(tl_ctx *ctx, const tl_delivery *delivery, double seconds);
/* Sends the journal's new rows, and returns how many. */
size_t tl_deliver_rows(tl_ctx *ctx, const tl_delivery *delivery);
