/* mlflow.h: the calls of MLflow's REST API that tlkit makes. */
#pragma once
#include "track/login.h"

#define TL_API "/api/2.0/mlflow/"
/* Tags that tie a server's run to ours. */
#define TL_TAG_RUN "tlkit.run_id"
#define TL_TAG_PARENT "tlkit.parent.run_id"
#define TL_TAG_CHECKPOINT "tlkit.checkpoint."

typedef struct {
    tl_http *http;
    tl_login *login;
} tl_mlflow;

/* The given address, which may be NULL, else MLFLOW_TRACKING_URI. That may be meant for other tools, so a bad
 * one is only noted. It also wins if it is the same server, since a stored address has lost its password. */
const char *tl_choose_uri(tl_ctx *ctx, const char *given);
/* Makes no request yet. `patience` may be NULL. */
tl_mlflow *tl_mlflow_new(tl_ctx *ctx, const char *uri, tl_patience *patience);

/* One attempt, logged in. */
tl_reply tl_mlflow_try(tl_ctx *ctx, tl_mlflow *server, tl_request request);

/* Counts the failures of one task. Start it zeroed. */
typedef struct {
    int count;
    double since;
} tl_failures;

/* After a failed attempt: pauses, longer each time, or fails if there is no point in another. */
void tl_mlflow_back_off(tl_ctx *ctx, const tl_mlflow *server, tl_failures *failures, tl_reply reply);
/* For requests that may be repeated. Returns the reply's JSON; a 404 gives NULL if `may_be_absent`. */
json_t *tl_mlflow_call(tl_ctx *ctx, tl_mlflow *server, tl_request request, bool may_be_absent);
/* Takes over the body. */
json_t *tl_mlflow_post(tl_ctx *ctx, tl_mlflow *server, const char *endpoint, json_t *body);

/* Its id. Creates it if need be. */
const char *tl_mlflow_experiment(tl_ctx *ctx, tl_mlflow *server, const char *name);
/* The runs that pass the filter, oldest first, in one experiment or, if that is NULL, in all. Deleted ones
 * are left out. */
json_t *tl_mlflow_search(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *filter);
/* kind: "tags" or "params". NULL if the run has none of that key. */
const char *tl_mlflow_value(const json_t *run, const char *kind, const char *key);
/* From an object to MLflow's list of keys and values, as a new reference. Values are cut to `longest` bytes.
 */
json_t *tl_mlflow_pairs(tl_ctx *ctx, const json_t *object, size_t longest);
/* kind: "tags" or "params". */
void tl_mlflow_log_pairs(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *kind,
                         const json_t *object);

/* Letters, digits, - and _ only, so that it is safe in a path, a query and a filter. */
bool tl_is_run_id(const char *text);

/* The entries of one folder of a run's artifacts: "path", "is_dir", "file_size". */
json_t *tl_mlflow_list(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *folder);
/* Whether the server stores the artifacts itself, which uploads need. */
bool tl_mlflow_serves(const char *artifact_uri);
/* Checks the size that the server then lists. */
void tl_mlflow_upload(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *artifact_uri,
                      const char *name, const char *path);
void tl_mlflow_download(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *name, int64_t size,
                        const char *path);
