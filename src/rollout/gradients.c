/* All steps but the last go forward, which gives the states. Then each step goes back from its loss, the last
 * one first. A step whose tape the plan does not keep is run again for that. */
#include "rollout/gradients.h"

#include "rollout/loss.h"
#include "rollout/states.h"
#include "rollout/teacher.h"

#include <math.h>

/* What the forward sweep leaves of a step. */
typedef struct {
    tl_mark mark;     /* the memory in use before it */
    tl_tape *tape;    /* NULL unless it is kept */
    tl_matrix target; /* missing if it is read again */
} step_record;

typedef struct {
    tl_rollout rollout;
    const tl_plan *plan;
    int n_steps, n_states;
    int ring;                /* states that are on the device at a time */
    step_record *steps;      /* [step] */
    const tl_matrix *taught; /* [step]: the teacher's forecast, or NULL */
} training;

static int states_on_device(const tl_plan *plan, int times, int steps)
{
    int all = times + steps - 1;
    return plan->offload ? TL_MIN(times + 1, all) : all;
}

int64_t tl_rollout_state_bytes(const tl_model *model, const tl_plan *plan, int steps)
{
    const tl_variables *v = &model->config->variables;
    int64_t times = model->config->input_times, members = model->members.count,
            on_device = states_on_device(plan, (int)times, steps);
    int64_t shared = on_device == times + steps - 1 ? times : 0;

    int64_t states = shared + members * (on_device - shared), gradients = members * TL_MIN(times, steps - 1),
            targets = plan->reread ? 0 : steps - 1;
    int64_t columns = states * v->n_inputs + gradients * (v->n_inputs - v->n_forcings) +
                      targets * (v->n_outputs + tl_model_loss_targets(model));
    return 4 * columns * model->shard.sizes[TL_POINTS] + tl_teacher_forecast_bytes(model, steps);
}

tl_matrix tl_take_losses(tl_workspace *w, const tl_model *model)
{
    tl_matrix losses =
        tl_take(w, model->loss.count * tl_shard_own_points(&model->shard), 1, TS_FLOAT32, true);
    tl_clear(w, tl_float_matrix(losses.data, 1, losses.rows));
    return losses;
}

/* Only forecast states have gradients, and only as many as a step reads at a time. The loss zeroes the
 * gradient of a step's result as it reads it, which makes room for that of the step's oldest input. */
static void take_state_gradients(const training *t)
{
    const tl_rollout *r = &t->rollout;
    const tl_variables *variables = &r->model.config->variables;
    for (int m = 0; m < r->count; m++) {
        tl_matrix *gradients = TL_NEW(r->w->ctx, tl_matrix, (size_t)t->n_states + 1);
        for (int k = r->times; k < t->n_states; k++) {
            if (k >= 2 * r->times) {
                gradients[k] = gradients[k - r->times];
                continue;
            }
            gradients[k] = tl_take(r->w, tl_rollout_halo(r)->rows,
                                   variables->n_inputs - variables->n_forcings, TS_FLOAT32, true);
            tl_clear(r->w, gradients[k]);
        }
        r->members[m].d_states = gradients;
    }
}

typedef enum { TO_HOST, FROM_HOST } direction;

static void move_state(const tl_rollout *r, int k, direction way)
{
    tl_workspace *w = r->w;
    for (int m = 0; m < r->count; m++) {
        tl_matrix state = r->members[m].states[k];
        int64_t bytes = 4 * state.rows * state.columns, offset = (k * r->count + m) * bytes;
        w->host_size = TL_MAX(w->host_size, offset + bytes);
        char *on_host = tl_live(w) ? w->host + offset : NULL;
        if (way == TO_HOST)
            tl_transfer_bytes(w, on_host, state.data, bytes);
        else
            tl_transfer_bytes(w, state.data, on_host, bytes);
    }
}

/* The data at the end of a step, with the step's targets. It must be given back. */
static tl_matrix borrow_targets(const training *t, int step)
{
    tl_matrix data = tl_rollout_borrow(&t->rollout, step + 1);
    if (t->taught)
        tl_teacher_move_targets(&t->rollout, data, t->taught[step]);
    return data;
}

static void step_forward(const training *t, int step)
{
    const tl_rollout *r = &t->rollout;
    step_record *record = &t->steps[step];
    int displaced = step + r->times - t->ring;
    if (displaced >= 0)
        move_state(r, displaced, TO_HOST);

    record->mark = r->w->used;
    if (step >= t->n_steps - t->plan->kept_steps) {
        record->tape = tl_rollout_record_step(r, step);
        tl_replay_body(r->w, record->tape, t->plan);
        tl_replay_head(r->w, record->tape, t->plan, tl_rollout_sink(r, step, TL_NO_MATRIX));
    } else {
        tl_rollout_run_step(r, step, TL_NO_MATRIX);
    }

    tl_matrix data = borrow_targets(t, step);
    tl_rollout_complete(r, step, data);
    tl_assign(r->w, record->target, tl_rollout_targets_of(r, data));
    tl_rollout_give_back(r);
}

/* [member]: what later steps have added to the gradient of this step's prognostic values, at the shard's own
 * points. A held value does not come from this step, and neither does a limited area's boundary. */
static const tl_matrix *carried_gradients(const tl_rollout *r, int step)
{
    const tl_halo *halo = tl_rollout_halo(r);
    tl_matrix *carried = TL_NEW(r->w->ctx, tl_matrix, (size_t)r->count);
    for (int m = 0; m < r->count; m++) {
        carried[m] = r->members[m].d_states[step + r->times];
        if (!tl_has(carried[m]))
            continue;
        tl_halo_collect(r->w, halo, carried[m]);
        tl_clear(r->w, tl_rows(carried[m], halo->n_own, halo->rows - halo->n_own));
        for (const tl_held *held = r->model.held; held < r->model.held + r->model.n_held; held++)
            tl_clear(r->w, tl_rollout_held_part(carried[m], held));
        if (r->model.boundary.count > 0)
            tl_combine(r->w, (tl_combine_job){.out = carried[m],
                                              .a = tl_float_matrix(NULL, r->model.boundary.count, 0),
                                              .out_rows = r->model.boundary.rows});
    }
    return carried;
}

static void step_backward(const training *t, int step, tl_loss_step loss, tl_listener listener)
{
    const tl_rollout *r = &t->rollout;
    const step_record *record = &t->steps[step];
    tl_scope scope = tl_scope_open(r->w->ctx);
    if (step + t->ring < t->n_states)
        move_state(r, step, FROM_HOST);
    tl_tape *tape = record->tape;
    if (!tape) {
        tape = tl_rollout_record_step(r, step);
        tl_replay_body(r->w, tape, t->plan);
    }

    bool borrows = !tl_has(record->target);
    loss.truth.targets = borrows ? tl_rollout_targets_of(r, borrow_targets(t, step)) : record->target;
    loss.carried = carried_gradients(r, step);
    tl_loss_backward(r->w, &r->model, tape, t->plan, loss);
    if (borrows)
        tl_rollout_give_back(r);

    tl_replay_body_backward(r->w, tape, listener);
    r->w->used = record->mark;
    tl_scope_close(r->w->ctx, scope);
}

/* From the shard's copies of its learned rows, to the gradients of all rows. */
static void hand_in_learned_rows(const tl_rollout *r, const tl_model *model)
{
    for (tl_set set = 0; set < TL_SETS && model->index[set]; set++) {
        tl_matrix all = model->learned[set].gradient, own = r->model.learned[set].gradient;
        tl_combine(r->w, (tl_combine_job){.out = all, .a = own, .b = all, .out_rows = model->index[set]});
    }
}

/* The weights of all steps add up to `scale`. */
static double weight_of_step(const tl_loss *loss, int step, int steps, double scale)
{
    double sum = 0;
    for (int lead = 1; lead <= steps; lead++)
        sum += pow(lead, -loss->lead_power);
    return scale * pow(step + 1, -loss->lead_power) / sum;
}

void tl_rollout_gradients(tl_workspace *w, const tl_model *model, const tl_plan *plan, tl_provider *provider,
                          int steps, double scale, tl_matrix losses, tl_listener listener)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark start = w->used;
    const tl_matrix *taught = tl_teacher_forecast(w, model, provider, steps);

    int times = model->config->input_times;
    training t = {.rollout =
                      tl_rollout_begin(w, model, provider, model->members.first, model->members.count, true),
                  .plan = plan,
                  .n_steps = steps,
                  .n_states = times + steps - 1,
                  .ring = states_on_device(plan, times, steps),
                  .steps = TL_NEW(w->ctx, step_record, (size_t)steps),
                  .taught = taught};
    tl_rollout_take_states(&t.rollout, t.n_states, t.ring);
    take_state_gradients(&t);
    for (int step = 0; !plan->reread && step < steps - 1; step++)
        t.steps[step].target = tl_rollout_take_own(&t.rollout, model->config->variables.n_outputs +
                                                                   tl_model_loss_targets(model));

    tl_rollout_read_inputs(&t.rollout, TL_NO_MATRIX);
    tl_matrix input_gaps = tl_loss_input_gaps(w, model, t.rollout.members->states[0]);
    for (int step = 0; tl_ok(w->ctx) && step < steps - 1; step++)
        step_forward(&t, step);
    t.steps[steps - 1].mark = w->used;

    /* All steps share their weights, so no gradient is final before the first step has gone back. */
    tl_loss_step loss = {.truth.input_gaps = input_gaps, .losses = losses};
    for (int step = steps - 1; tl_ok(w->ctx) && step >= 0; step--) {
        loss.scale = weight_of_step(&model->loss, step, steps, scale);
        step_backward(&t, step, loss, step == 0 ? listener : (tl_listener){0});
    }

    hand_in_learned_rows(&t.rollout, model);
    w->used = start;
    tl_scope_close(w->ctx, scope);
}
