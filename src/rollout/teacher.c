#include "rollout/teacher.h"

#include "base/ops.h"
#include "rollout/forecast.h"

static int64_t taught_points(const tl_model *model, int step)
{
    int64_t own = tl_shard_own_points(&model->shard);
    return step > 0 ? own : own - tl_loss_own_regional_points(model->graph, &model->shard);
}

/* Of a matrix with a row for each own point. The regional ones come first. */
static tl_matrix last_rows(tl_matrix all, int64_t count)
{
    return tl_rows(all, all.rows - count, count);
}

int64_t tl_teacher_forecast_bytes(const tl_model *model, int steps)
{
    if (model->loss.teacher.share == 0)
        return 0;
    int64_t points = taught_points(model, 0) + (steps - 1) * taught_points(model, 1);
    return 4 * points * model->config->variables.n_outputs;
}

/* Has the model read its weights from another block of the same layout. No value moves, so an error cannot
 * leave the teacher's weights in the place of the run's. A trial has no blocks. */
static void switch_weights(const tl_model *model, const char *from, char *to)
{
    for (const tl_parameter *p = model->parameters; to && p < model->parameters + model->n_parameters; p++)
        if (tl_has(p->weights->value))
            p->weights->value.data = to + ((const char *)p->weights->value.data - from);
}

static void run_steps(tl_workspace *w, const tl_model *model, tl_provider *provider, int steps,
                      const tl_matrix *forecasts)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark before = w->used;
    tl_stepper stepper = tl_stepper_start(w, model, provider, (tl_forecaster){.steps = steps});
    for (int step = 0; tl_ok(w->ctx) && step < steps; step++) {
        if (step > 0) {
            tl_stepper_feed(&stepper, tl_rollout_borrow(&stepper.rollout, step));
            tl_rollout_give_back(&stepper.rollout);
        }
        tl_stepper_step(&stepper);
        tl_assign(w, forecasts[step], last_rows(stepper.latest.forecast, forecasts[step].rows));
    }
    w->used = before;
    tl_scope_close(w->ctx, scope);
}

const tl_matrix *tl_teacher_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider, int steps)
{
    const tl_teacher *teacher = &model->loss.teacher;
    if (teacher->share == 0)
        return NULL;

    tl_matrix *forecasts = TL_NEW(w->ctx, tl_matrix, (size_t)steps);
    for (int step = 0; step < steps; step++)
        forecasts[step] =
            tl_take(w, taught_points(model, step), model->config->variables.n_outputs, TS_FLOAT32, true);

    switch_weights(model, teacher->trained_weights, teacher->weights);
    run_steps(w, model, provider, steps, forecasts);
    switch_weights(model, teacher->weights, teacher->trained_weights);
    return forecasts;
}

void tl_teacher_move_targets(const tl_rollout *r, tl_matrix data, tl_matrix forecast)
{
    tl_ctx *ctx = r->w->ctx;
    if (!tl_live(r->w) || forecast.rows == 0)
        return;
    tl_scope scope = tl_scope_open(ctx);
    tl_matrix targets = last_rows(tl_rollout_outputs_of(r, data), forecast.rows);
    TL_OP("lerp_.Scalar", TL_T(tl_view(r->w, targets)), TL_T(tl_view(r->w, forecast)),
          TL_R(r->model.loss.teacher.share));
    tl_scope_close(ctx, scope);
}
