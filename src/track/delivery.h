/* delivery.h: one pass of tl_sync, shared by its parts. */
#pragma once
#include "track/journal_reader.h"
#include "track/mlflow.h"

typedef struct {
    tl_mlflow *server;
    const char *folder;
    const json_t *record;       /* run.json */
    json_t *states, *state;     /* mlflow.json, and its entry for this server */
    tl_journal_reader *journal; /* one version for the whole pass */
    const json_t *rewinds;      /* that led to that version */
    const json_t *run;          /* on the server, as it was when the pass began */
    const char *run_id;         /* on the server */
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

/* Uploads the file at `path` as the run's artifact `name`. */
void tl_delivery_upload(tl_ctx *ctx, const tl_delivery *delivery, const char *name, const char *path);
/* Uploads a file of the run's folder under its own name, if it is there, has changed, and the server takes
 * artifacts. */
void tl_delivery_upload_file(tl_ctx *ctx, const tl_delivery *delivery, const char *name);
