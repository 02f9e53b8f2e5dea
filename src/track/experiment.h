/* experiment.h: the MLflow experiment that a run belongs to. */
#pragma once
#include "track/mlflow.h"

/* Either may be NULL. If both are given, they must be of one experiment. */
typedef struct {
    const char *name, *id;
} tl_experiment;

/* Writes a run's choice into its record. `name` is the recipe's, else MLFLOW_EXPERIMENT_NAME, else NULL.
 * MLFLOW_EXPERIMENT_ID counts unless the recipe names another. */
void tl_experiment_record(json_t *record, const char *name);
/* That choice. */
tl_experiment tl_experiment_recorded(const json_t *record);
/* Its id. An empty choice falls to the environment, and then to "tlkit". A name is created if need be. */
const char *tl_experiment_find(tl_ctx *ctx, tl_mlflow *server, tl_experiment choice);
