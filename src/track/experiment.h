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
/* Reads that choice from a run's record. */
tl_experiment tl_experiment_recorded(const json_t *record);
/* Returns the experiment's id on the server. An empty choice gives way to the environment, and then to
 * "tlkit". An experiment that is chosen by name is created if the server lacks it. */
const char *tl_experiment_find(tl_ctx *ctx, tl_mlflow *server, tl_experiment choice);
