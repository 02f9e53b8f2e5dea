/* find.h: from a run id to weights. */
#pragma once
#include "track/mlflow.h"

typedef struct {
    const char *id;              /* of tlkit, MLflow or Anemoi, or the start of one */
    const char *step;            /* a number, "best" or "last"; NULL for what the run's folder stands for */
    const char *search, *output; /* folders of runs; the first may be NULL */
    const char *uri;             /* of a server, or NULL */
    const char *remedy; /* ends the message if nothing is found; NULL for that of tl-fork or tl-train */
} tl_query;

typedef struct {
    const char *path;          /* a download lasts as long as the scope */
    const char *folder;        /* of the local run that has the file, else NULL */
    const char *origin;        /* of a download, else NULL */
    const char *mlflow_run_id; /* if the server was asked */
} tl_found;

/* Looks among local runs, then in Anemoi's folders, then on the server. If it fails, it says where it looked.
 * `settings` give the query its output and its server, and may be NULL. All ranks call this. */
tl_found tl_find_weights(tl_ctx *ctx, tl_query query, const json_t *settings);
/* Whether a word that stands for a checkpoint is a run's id: it has at least 4 hexadecimal digits, perhaps
 * with dashes, and no file has that name. */
bool tl_find_takes_for_id(const char *word);
/* The weights of that run, or else the word itself as the path. All ranks call this. */
tl_found tl_find_checkpoint(tl_ctx *ctx, const char *word, const json_t *settings);
/* The folder of runs that the settings name, or the default one. */
const char *tl_find_output(const json_t *settings);
/* The folder of a local tlkit run. The id may also be that folder. */
const char *tl_find_run(tl_ctx *ctx, tl_query query);
/* A checkpoint in the folder of a run of tlkit or Anemoi; without a step, the last. */
const char *tl_find_step(tl_ctx *ctx, const char *folder, const char *step);
/* The steps that the folder has checkpoints of, such as "100, 200". */
const char *tl_find_kept_steps(tl_ctx *ctx, const char *folder);

/* For find.c and find_remote.c. */

/* The step in a checkpoint's file name; -1 if it has none. */
long tl_find_step_in_name(const char *name);
/* How well a file name answers the wish for a step: 0 if not at all, and more for later steps and whole
 * checkpoints. */
double tl_find_rank_of_file(const char *name, const char *step);
/* The one run on the server that the id means, or NULL. */
const json_t *tl_find_on_server(tl_ctx *ctx, tl_mlflow *server, const char *id);
/* Its path is NULL if the run has no such checkpoint. */
tl_found tl_find_download(tl_ctx *ctx, tl_mlflow *server, const json_t *run, tl_query query);
