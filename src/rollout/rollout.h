/* rollout.h: feeding the model its own forecasts, and the loss along the way. In a trial, the supply is NULL.
 * All shards of a replica make these calls together, each for its own points. */
#pragma once
#include "loader/provider.h"
#include "model/model.h"
#include "tape/recompute.h"

/* Zeroed. */
tl_matrix tl_take_losses(tl_workspace *w, const tl_model *model);
/* The loss of one sample is the weighted squared error or the members' CRPS, as a mean over the steps. This
 * adds `scale` times its gradient to those of the weights, through every step, and its terms to `losses`
 * [point, 1]. */
void tl_rollout_gradients(tl_workspace *w, const tl_model *model, const tl_plan *plan, tl_provider *provider,
                          int steps, double scale, tl_matrix losses, tl_listener listener);
/* The bytes of states among what that keeps. */
int64_t tl_rollout_state_bytes(const tl_model *model, const tl_plan *plan, int steps);

/* All are [point, output], normalised. */
typedef struct {
    int lead;
    int members;
    tl_matrix forecast;     /* of one member after another */
    tl_matrix truth, start; /* if it is scored; `start` is the truth at lead 0 */
} tl_lead;

typedef struct {
    int steps;
    bool scored;
    void (*visit)(tl_workspace *w, tl_lead lead, void *payload); /* not in a trial */
    void *payload;
    int first_member, members; /* which start from the same inputs; 0 counts as 1 */
} tl_forecaster;

/* The last state that a forecast borrows. */
int tl_last_lead(const tl_model *model, tl_forecaster forecaster);
/* Memory does not grow with the number of steps. */
void tl_rollout_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                         tl_forecaster forecaster);
