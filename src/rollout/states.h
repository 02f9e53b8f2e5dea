/* states.h: the states of a rollout, in which the model is fed its own forecasts.
 *
 * State k has lead k + 1 - input_times. Step s reads the states from s on, and gives state s + input_times.
 * In a trial there is no provider. All shards of a replica make these calls together, each for its own
 * points. */
#pragma once
#include "loader/provider.h"
#include "model/step.h"
#include "tape/folds.h"
#include "tape/sink.h"

typedef struct {
    tl_matrix *states;   /* [state]: [point, input]; some share their memory */
    tl_matrix *d_states; /* [state]: [point, prognostic]; NULL in a forecast */
} tl_member_states;

/* Where a limited-area forecast gets its boundary, if not with the states of its provider. */
typedef struct tl_boundary_provider tl_boundary_provider;
struct tl_boundary_provider {
    /* Returns [point of tl_limited_boundary, prognostic], normalised, on the host, until the next call. */
    const float *(*read)(tl_ctx *ctx, tl_boundary_provider *provider, int lead, int member);
    int64_t n_points;
};

typedef struct {
    tl_workspace *w;
    tl_model model; /* a copy, in which a shard has only its own learned rows */
    tl_provider *provider;
    tl_boundary_provider *boundary; /* may be NULL */
    int times;                      /* that a step reads */
    int first_member, count;        /* those of this rank */
    tl_member_states *members;
    int steps_before;        /* that a forecast has made before what is now step 0; see tl_stepper_feed */
    const tl_folded *folded; /* NULL if each step folds the weights anew */
} tl_rollout;

/* Takes memory for a shard's learned rows and, if `backward`, for their gradients. */
tl_rollout tl_rollout_begin(tl_workspace *w, const tl_model *model, tl_provider *provider, int first_member,
                            int members, bool backward);
/* Takes memory for `count` states, of which the latest `ring` exist at a time. */
void tl_rollout_take_states(tl_rollout *r, int count, int ring);
/* Kept float32 with a row for each of the shard's own points. */
tl_matrix tl_rollout_take_own(const tl_rollout *r, int64_t columns);

/* The points of other shards that this one's encoder reads. */
static inline const tl_halo *tl_rollout_halo(const tl_rollout *r)
{
    return &r->model.shard.halos[TL_ENCODER];
}

/* The data at a lead: [point, variable]. It must be given back before the next is borrowed. */
tl_matrix tl_rollout_borrow(const tl_rollout *r, int lead);
void tl_rollout_give_back(const tl_rollout *r);
/* Of such data: [own point, output]. */
tl_matrix tl_rollout_outputs_of(const tl_rollout *r, tl_matrix data);
/* The same, followed by the variables that only the loss sees. */
tl_matrix tl_rollout_targets_of(const tl_rollout *r, tl_matrix data);

/* Fills the states that the first step reads. `start` receives the outputs at lead 0, and may be missing. */
void tl_rollout_read_inputs(const tl_rollout *r, tl_matrix start);
/* Completes the state that a step has forecast, with the forcings of `data`, what is held, the boundary of a
 * limited area, and the halo. */
void tl_rollout_complete(const tl_rollout *r, int step, tl_matrix data);
/* Of a matrix of prognostic variables. */
tl_matrix tl_rollout_held_part(tl_matrix prognostics, const tl_held *held);

/* For a forecast, whose weights do not change: folds them once for all steps, in memory that is kept. */
void tl_rollout_fold_weights(tl_rollout *r);
/* Draws the members' noise, which it keeps, and records the step's equations. */
tl_tape *tl_rollout_record_step(const tl_rollout *r, int step);
/* A sink that writes a step's prognostic values to the next state, and all outputs to `forecasts`
 * [member x own point, output], which may be missing. */
const tl_sink *tl_rollout_sink(const tl_rollout *r, int step, tl_matrix forecasts);
/* Runs a step into that sink, and keeps nothing. */
void tl_rollout_run_step(const tl_rollout *r, int step, tl_matrix forecasts);
