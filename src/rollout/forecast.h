/* forecast.h: a rollout without gradients. In a trial, the provider is NULL. All shards of a replica make
 * these calls together, each for its own points. */
#pragma once
#include "loader/provider.h"
#include "model/model.h"

/* The matrices are [own point, output], normalised. */
typedef struct {
    int lead;
    int members;
    tl_matrix forecast; /* of one member after another */
    /* These three are given only if the forecast is scored. */
    tl_matrix truth;
    tl_matrix start; /* the truth at lead 0 */
    double loss;     /* this shard's share of the model's loss */
} tl_lead;

typedef struct {
    int steps;
    bool scored;
    void (*visit)(tl_workspace *w, tl_lead lead, void *payload); /* is not called in a trial */
    void *payload;
    int first_member, members; /* which start from the same inputs; 0 counts as 1 */
} tl_forecaster;

/* The last state that a forecast borrows. */
int tl_last_lead(const tl_model *model, tl_forecaster forecaster);
/* Memory does not grow with the number of steps. */
void tl_rollout_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                         tl_forecaster forecaster);
