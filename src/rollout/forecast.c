#include "rollout/forecast.h"

#include "rollout/loss.h"
#include "rollout/states.h"

int tl_last_lead(const tl_model *model, tl_forecaster forecaster)
{
    if (forecaster.scored)
        return forecaster.steps;
    /* Each step but the first needs the forcings of its latest input. */
    return model->config->variables.n_forcings > 0 ? forecaster.steps - 1 : 0;
}

static void forecast_lead(const tl_rollout *r, tl_forecaster forecaster, tl_lead at)
{
    int step = at.lead - 1;
    tl_rollout_run_step(r, step, at.forecast);

    bool borrows = at.lead <= tl_last_lead(&r->model, forecaster);
    tl_matrix data = borrows ? tl_rollout_borrow(r, at.lead) : TL_NO_MATRIX;
    if (at.lead < forecaster.steps)
        tl_rollout_complete(r, step, data);
    if (forecaster.scored) {
        at.truth = tl_rollout_outputs_of(r, data);
        at.loss = tl_loss_of_forecast(r->w, &r->model, at.forecast, at.truth);
    }

    if (tl_live(r->w))
        forecaster.visit(r->w, at, forecaster.payload);
    if (borrows)
        tl_rollout_give_back(r);
}

void tl_rollout_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                         tl_forecaster forecaster)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark start = w->used;
    tl_rollout r =
        tl_rollout_begin(w, model, provider, forecaster.first_member, TL_MAX(forecaster.members, 1), false);
    tl_rollout_take_states(&r, r.times + forecaster.steps - 1, r.times + 1);

    int64_t outputs = model->config->variables.n_outputs;
    tl_lead at = {.members = r.count};
    at.forecast = tl_take(w, r.count * tl_own_points(&model->shard), outputs, TS_FLOAT32, true);
    at.start = tl_rollout_take_own(&r, forecaster.scored ? outputs : 0);
    tl_rollout_read_inputs(&r, at.start);

    /* Later steps need what the second does, so a trial ends there. */
    int steps = w->block ? forecaster.steps : TL_MIN(forecaster.steps, 2);
    for (at.lead = 1; tl_ok(w->ctx) && at.lead <= steps; at.lead++)
        forecast_lead(&r, forecaster, at);
    w->used = start;
    tl_scope_close(w->ctx, scope);
}
