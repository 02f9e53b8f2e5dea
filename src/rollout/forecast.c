#include "rollout/forecast.h"

#include "rollout/post.h"

#include <string.h>

int tl_last_lead(const tl_model *model, tl_forecaster forecaster)
{
    if (forecaster.scored)
        return forecaster.steps;
    /* Each step but the first needs the forcings of its latest input, and any boundary. */
    bool borrows_boundary = model->graph->output_mask && !forecaster.boundary;
    return model->config->variables.n_forcings > 0 || borrows_boundary ? forecaster.steps - 1 : 0;
}

tl_stepper tl_stepper_start(tl_workspace *w, const tl_model *model, tl_provider *provider,
                            tl_forecaster forecaster)
{
    int members = TL_MAX(forecaster.members, 1);
    tl_stepper stepper = {.rollout =
                              tl_rollout_begin(w, model, provider, forecaster.first_member, members, false),
                          .steps = forecaster.steps,
                          .latest = {.members = members}};
    tl_rollout *r = &stepper.rollout;
    r->boundary = forecaster.boundary;

    /* The window has the inputs and the state that a step gives. From the third step on, those states only
     * change places, so a longer forecast needs no more of them. */
    tl_rollout_take_states(r, r->times + TL_MIN(forecaster.steps, 3) - 1, r->times + 1);
    tl_rollout_fold_weights(r);

    int64_t outputs = model->config->variables.n_outputs;
    stepper.latest.forecast =
        tl_take(w, members * tl_shard_own_points(&model->shard), outputs, TS_FLOAT32, true);
    if (model->graph->output_mask)
        tl_clear(w, stepper.latest.forecast);
    stepper.latest.start = tl_rollout_take_own(r, forecaster.scored ? outputs : 0);
    tl_rollout_read_inputs(r, stepper.latest.start);
    if (forecaster.scored && !forecaster.skips_loss)
        stepper.input_gaps = tl_loss_input_gaps(w, model, r->members->states[0]);
    return stepper;
}

void tl_stepper_step(tl_stepper *stepper)
{
    const tl_rollout *r = &stepper->rollout;
    tl_rollout_run_step(r, 0, stepper->latest.forecast);
    for (int m = 0; m < r->count; m++) {
        tl_matrix next = tl_own_rows(tl_rollout_halo(r), r->members[m].states[r->times]);
        tl_post_outputs(r->w, r->model.post, tl_of_member(stepper->latest.forecast, m, r->count),
                        tl_prognostics(&r->model, next));
    }
    stepper->latest.lead++;
}

void tl_stepper_feed(tl_stepper *stepper, tl_matrix data)
{
    tl_rollout *r = &stepper->rollout;
    tl_rollout_complete(r, 0, data);

    /* The next step writes its state over the oldest. The last step writes none, since nothing would read it.
     */
    bool next_is_last = stepper->latest.lead + 1 == stepper->steps;
    for (int m = 0; m < r->count; m++) {
        tl_matrix *states = r->members[m].states;
        tl_matrix oldest = states[0];
        memmove(states, states + 1, (size_t)r->times * sizeof *states);
        states[r->times] = next_is_last ? TL_NO_MATRIX : oldest;
    }
    r->steps_before++;
}

static void forecast_lead(tl_stepper *stepper, tl_forecaster forecaster)
{
    const tl_rollout *r = &stepper->rollout;
    tl_stepper_step(stepper);
    tl_lead at = stepper->latest;

    bool borrows = at.lead <= tl_last_lead(&r->model, forecaster);
    tl_matrix data = borrows ? tl_rollout_borrow(r, at.lead) : TL_NO_MATRIX;
    if (at.lead < forecaster.steps)
        tl_stepper_feed(stepper, data);
    if (forecaster.scored)
        at.truth = tl_rollout_outputs_of(r, data);
    if (forecaster.scored && !forecaster.skips_loss)
        at.loss = tl_loss_of_forecast(r->w, &r->model, at.forecast,
                                      (tl_loss_truth){tl_rollout_targets_of(r, data), stepper->input_gaps});

    if (tl_live(r->w))
        forecaster.visit(r->w, at, forecaster.payload);
    if (borrows)
        tl_rollout_give_back(r);
}

void tl_rollout_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                         tl_forecaster forecaster)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark before = w->used;
    tl_stepper stepper = tl_stepper_start(w, model, provider, forecaster);

    /* Later steps need what the second does, so a trial ends there. */
    int steps = w->block ? forecaster.steps : TL_MIN(forecaster.steps, 2);
    while (tl_ok(w->ctx) && stepper.latest.lead < steps)
        forecast_lead(&stepper, forecaster);

    w->used = before;
    tl_scope_close(w->ctx, scope);
}
