/* forecast.h: a rollout without gradients, whole or one step at a time. Memory does not grow with the steps.
 *
 * In a trial, the provider is NULL. All shards of a replica make these calls together, each for its own
 * points. */
#pragma once
#include "rollout/loss.h"
#include "rollout/states.h"

#include <limits.h>

enum { TL_UNLIMITED_STEPS = INT_MAX };

/* What a step has given. The matrices are [own point, output], normalised. */
typedef struct {
    int lead;
    int members;
    tl_matrix forecast; /* the rows of one member after those of another */
    /* These two are given only if the forecast is scored. */
    tl_matrix truth;
    tl_matrix start; /* the truth at lead 0 */
    /* This shard's share of the model's loss, if the forecast is scored and does not skip that. */
    tl_loss_values loss;
} tl_lead;

typedef struct {
    int steps;   /* may be TL_UNLIMITED_STEPS */
    bool scored; /* the provider has the truth of each lead */
    /* tl_rollout_forecast calls it after each step, except in a trial. */
    void (*visit)(tl_workspace *w, tl_lead lead, void *payload);
    void *payload;
    int first_member, members;      /* which start from the same inputs; 0 members count as 1 */
    tl_boundary_provider *boundary; /* of a limited area; NULL if it comes with the provider's states */
    bool skips_loss;
} tl_forecaster;

/* The last lead whose state a forecast borrows from its provider. */
int tl_last_lead(const tl_model *model, tl_forecaster forecaster);
/* Runs all steps, and gives back the memory that it took. */
void tl_rollout_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                         tl_forecaster forecaster);

/* A forecast that can pause between steps. Several may share a workspace. */
typedef struct {
    tl_rollout rollout; /* its states are a window, which slides so that the next step is always step 0 */
    int steps;
    tl_lead latest;
    tl_matrix input_gaps; /* for the loss; see rollout/loss.h */
} tl_stepper;

/* Takes its memory, which the caller gives back, and borrows the states that the first step reads. */
tl_stepper tl_stepper_start(tl_workspace *w, const tl_model *model, tl_provider *provider,
                            tl_forecaster forecaster);
/* Runs the model once, and sets `latest`. */
void tl_stepper_step(tl_stepper *stepper);
/* Between two steps: makes the latest forecast an input. `data` is [point, variable] at its lead. Only its
 * forcings are read, so it may be missing if the model has none. */
void tl_stepper_feed(tl_stepper *stepper, tl_matrix data);
