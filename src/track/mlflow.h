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
/* How many rewinds of the journal the server's run has taken into account. */
#define TL_TAG_REWINDS "tlkit.rewinds"
/* A run that another has replaced has our id under this tag, and no TL_TAG_RUN. */
#define TL_TAG_FORMER "tlkit.former_run_id"
#define TL_TAG_REPLACED_BY "tlkit.replaced_by"
/* A run that was replaced because of a rewind has these two. Its values after that step are void, and the
 * time of the rewind is in milliseconds since 1970. */
#define TL_TAG_ABANDONED_STEP "tlkit.abandoned.after_step"
#define TL_TAG_ABANDONED_TIME "tlkit.abandoned.time"

typedef struct {
    tl_http *http;
    tl_login *login;
} tl_mlflow;

/* Returns the given address or, if that is NULL, MLFLOW_TRACKING_URI. The variable also wins if it names the
 * same server, since a stored address has lost its password. It may be meant for other tools, so a bad value
 * is only noted. */
const char *tl_mlflow_choose_uri(tl_ctx *ctx, const char *given);
/* Makes no request yet. `patience` may be NULL. */
tl_mlflow *tl_mlflow_new(tl_ctx *ctx, const char *uri, tl_patience *patience);

/* Makes one attempt, after renewing the login if that is due. */
tl_reply tl_mlflow_try(tl_ctx *ctx, tl_mlflow *server, tl_request request);

/* Counts the failures of one task. Start it zeroed. */
typedef struct {
    int count;
    double since;
} tl_failures;

/* After a failed attempt: pauses, longer each time, or fails if there is no point in another. */
void tl_mlflow_back_off(tl_ctx *ctx, const tl_mlflow *server, tl_failures *failures, tl_reply reply);

/* Whether a 404 is an error, or gives NULL. */
typedef enum { TL_MUST_EXIST, TL_MAY_BE_ABSENT } tl_mlflow_absence;

/* Makes a request that is safe to repeat, until it succeeds or there is no point. Returns the reply's JSON.
 */
json_t *tl_mlflow_call(tl_ctx *ctx, tl_mlflow *server, tl_request request, tl_mlflow_absence absence);
/* tl_mlflow_call for a POST to an endpoint under TL_API. Takes over the reference to the body. */
json_t *tl_mlflow_post(tl_ctx *ctx, tl_mlflow *server, const char *endpoint, json_t *body);

/* The run with that id, deleted or not. NULL if the server says that it has none. */
json_t *tl_mlflow_run(tl_ctx *ctx, tl_mlflow *server, const char *run_id);
/* The runs that pass the filter, oldest first, in one experiment or, if that is NULL, in all. Deleted ones
 * are left out. */
json_t *tl_mlflow_search(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *filter);
/* Searches for the runs whose tag has that run id as its value. */
json_t *tl_mlflow_tagged(tl_ctx *ctx, tl_mlflow *server, const char *experiment_id, const char *tag,
                         const char *id);
/* Returns the value of one of the run's "tags" or "params", as `kind` says, or NULL if it has no such key. */
const char *tl_mlflow_value(const json_t *run, const char *kind, const char *key);
/* A tag's value as a whole number. */
int64_t tl_mlflow_integer(const json_t *run, const char *tag, int64_t otherwise);
/* Logs the members of an object. `kind` is "params", whose values are cut to 500 bytes, or "tags", whose
 * values are cut to 5000. */
void tl_mlflow_log_pairs(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *kind,
                         const json_t *object);
void tl_mlflow_set_tag(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *key,
                       const char *value);

/* Whether the text has only letters, digits, - and _, so that it is safe in a path, a query and a filter. */
bool tl_is_run_id(const char *text);

/* The entries of one folder of a run's artifacts: "path", "is_dir", "file_size". */
json_t *tl_mlflow_list(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *folder);
/* Whether the server stores the artifacts itself, which uploads need. */
bool tl_mlflow_serves(const char *artifact_uri);
/* Uploads the file at `path` as the artifact `name`, and checks the size that the server then lists. */
void tl_mlflow_upload(tl_ctx *ctx, tl_mlflow *server, const char *run_id, const char *artifact_uri,
                      const char *name, const char *path);
/* Downloads the artifact `name`, which must have `size` bytes, to `path`. */
void tl_mlflow_download(tl_ctx *ctx, tl_mlflow *server, const json_t *run, const char *name, int64_t size,
                        const char *path);
