/* mlflow.h: the calls of MLflow's REST API that tlkit makes. */
#pragma once
#include "track/login.h"

#define TL_API "/api/2.0/mlflow/"
/* Tags that tie a server's run to ours. */
#define TL_TAG_RUN "tlkit.run_id"
#define TL_TAG_PARENT "tlkit.parent.run_id"
#define TL_TAG_CHECKPOINT "tlkit.checkpoint."
/* The step of the uploaded checkpoint that the run stands for. */
#define TL_TAG_WEIGHTS_STEP "tlkit.weights_step"
/* How often the journal whose rows the run has had been rewound. */
#define TL_TAG_REWINDS "tlkit.rewinds"
/* A run that another has replaced has our id under this tag, and no TL_TAG_RUN. */
#define TL_TAG_FORMER "tlkit.former_run_id"
#define TL_TAG_REPLACED_BY "tlkit.replaced_by"
/* If a rewind was the reason: its values after that step are void, since that time in milliseconds. */
#define TL_TAG_ABANDONED_STEP "tlkit.abandoned.after_step"
#define TL_TAG_ABANDONED_TIME "tlkit.abandoned.time"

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

/* The run with that id, deleted or not. NULL if the server says that it has none. */
json_t *tl_mlflow_run(tl_ctx *ctx, tl_mlflow *server, const char *run_id);
/* The runs that pass the filter, oldest first, in one experiment or, if that is NULL, in all. Deleted ones
 * are left out. */
json_t *tl_mlflow_search(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *filter);
/* Likewise, those with a tag whose value is a run id. */
json_t *tl_mlflow_tagged(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *tag,
                         const char *id);
/* kind: "tags" or "params". NULL if the run has none of that key. */
const char *tl_mlflow_value(const json_t *run, const char *kind, const char *key);
/* A tag's value as a whole number. */
int64_t tl_mlflow_integer(const json_t *run, const char *tag, int64_t otherwise);
/* kind: "params", whose values are cut to 500 bytes, or "tags", cut to 5000. */
void tl_mlflow_log_pairs(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *kind,
                         const json_t *object);
void tl_mlflow_set_tag(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *key,
                       const char *value);

/* Letters, digits, - and _ only, so that it is safe in a path, a query and a filter. */
bool tl_is_run_id(const char *text);

/* The entries of one folder of a run's artifacts: "path", "is_dir", "file_size". */
json_t *tl_mlflow_list(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *folder);
/* Whether the server stores the artifacts itself, which uploads need. */
bool tl_mlflow_serves(const char *artifact_uri);
/* Checks the size that the server then lists. */
void tl_mlflow_upload(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *artifact_uri,
                      const char *name, const char *path);
void tl_mlflow_download(tl_ctx *ctx, tl_mlflow *server, const json_t *run, const char *name, int64_t size,
                        const char *path);
