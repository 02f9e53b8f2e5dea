/* State k has lead k + 1 - input_times. Step s reads the states from s on, and gives state s + input_times.
 */
#include "model/rollout.h"

#include "model/step.h"

typedef struct {
    tl_work *w;
    const tl_model *model;
    tl_supply *supply;
    int times;
    tl_matrix *states, *d_states; /* [state]; some share their memory */
} rollout;

/* A shard works on copies of its learned rows. */
static tl_model with_own_rows(tl_work *w, const tl_model *model, bool backward)
{
    tl_model own = *model;
    for (tl_set set = 0; set < TL_SETS && model->index[set]; set++) {
        tl_weights all = model->learned[set], *rows = &own.learned[set];
        rows->value = tl_take(w, model->shard.sizes[set], all.value.columns, TS_FLOAT32, true);
        rows->gradient =
            tl_take(w, model->shard.sizes[set], backward ? all.gradient.columns : 0, TS_FLOAT32, true);
        tl_combine(w, (tl_combine_job){.out = rows->value, .a = all.value, .a_rows = model->index[set]});
        tl_clear(w, rows->gradient);
    }
    return own;
}

static void hand_in_gradients(tl_work *w, const tl_model *model, const tl_model *own)
{
    for (tl_set set = 0; set < TL_SETS && model->index[set]; set++) {
        tl_matrix all = model->learned[set].gradient;
        tl_combine(w,
                   (tl_combine_job){
                       .out = all, .a = own->learned[set].gradient, .b = all, .out_rows = model->index[set]});
    }
}

static const tl_halo *halo_of(const rollout *r)
{
    return &r->model->shard.halos[TL_ENCODER];
}

/* Those of the halo too, or only the shard's own. */
static tl_matrix take_points(const rollout *r, int64_t columns, bool own)
{
    return tl_take(r->w, own ? halo_of(r)->n_own : halo_of(r)->rows, columns, TS_FLOAT32, true);
}

/* States first to count - 1, in at most `ring` places. */
static tl_matrix *take_states(const rollout *r, int first, int count, int ring, int64_t columns, bool own)
{
    tl_matrix *states = TL_NEW(r->w->ctx, tl_matrix, (size_t)count + 1);
    for (int k = first; k < count; k++)
        states[k] = k < first + ring ? take_points(r, columns, own) : states[k - ring];
    return states;
}

static tl_matrix borrow(const rollout *r, int lead)
{
    if (!r->supply)
        return tl_float_matrix(NULL, halo_of(r)->rows, r->model->spec->variables.count);
    return r->supply->borrow(r->w->ctx, r->supply, lead);
}

static void give_back(const rollout *r)
{
    if (r->supply && tl_ok(r->w->ctx))
        r->supply->give_back(r->supply);
}

static tl_matrix outputs_of(const rollout *r, tl_matrix state)
{
    return tl_columns(tl_own_rows(halo_of(r), state), r->model->spec->variables.n_forcings,
                      r->model->spec->variables.n_outputs);
}

/* `start` receives the outputs at lead 0, and may be missing. */
static void read_inputs(const rollout *r, tl_matrix start)
{
    for (int k = 0; k < r->times; k++) {
        tl_matrix data = borrow(r, k + 1 - r->times);
        tl_assign(r->w, r->states[k], tl_columns(data, 0, r->states[k].columns));
        if (k == r->times - 1)
            tl_assign(r->w, start, outputs_of(r, data));
        give_back(r);
    }
}

static tl_matrix held_part(tl_matrix prognostics, const tl_held *held)
{
    return tl_part_of(prognostics, held->first, held->count, held->prognostic, 1);
}

/* Gives state k, whose prognostic values are forecast, its forcings and what is held. */
static void complete(const rollout *r, int k, tl_matrix data)
{
    int64_t forcings = r->model->spec->variables.n_forcings;
    tl_assign(r->w, tl_columns(r->states[k], 0, forcings), tl_columns(data, 0, forcings));
    for (const tl_held *h = r->model->held; h < r->model->held + r->model->n_held; h++)
        tl_assign(r->w, held_part(tl_prognostics(r->model, r->states[k]), h),
                  held_part(tl_prognostics(r->model, r->states[k - 1]), h));
    tl_halo_fill(r->w, halo_of(r), r->states[k]);
}

/* Up to the decoder. */
static tl_step begin_step(const rollout *r, int s, const tl_plan *plan)
{
    const tl_model *model = r->model;
    tl_step step = {model,
                    r->states + s,
                    plan ? r->d_states + s : NULL,
                    plan,
                    s > 0 ? 0 : model->lowest_trained,
                    .saved = TL_NEW(r->w->ctx, tl_saved, (size_t)model->spec->layers + 2)};
    tl_matrix encoded = tl_take(r->w, model->shard.sizes[TL_MESH], model->spec->channels, TS_FLOAT32, true);
    tl_encode(r->w, &step, encoded, TL_NO_MATRIX);
    tl_run_layers(r->w, &step, encoded);
    return step;
}

/* Keeps nothing. */
static void run_step(const rollout *r, int s, tl_matrix forecast)
{
    tl_scope scope = tl_scope_open(r->w->ctx);
    tl_mark mark = r->w->used;
    tl_step step = begin_step(r, s, NULL);
    tl_decode(r->w, &step,
              &(tl_outcome){.forecast = forecast, .next = tl_prognostics(r->model, r->states[s + r->times])},
              TL_NO_MATRIX);
    r->w->used = mark;
    tl_scope_close(r->w->ctx, scope);
}

/* With the target borrowed, if `outcome` lacks it. */
static void step_backward(const rollout *r, const tl_step *step, int s, tl_outcome outcome)
{
    tl_work *w = r->w;
    const tl_model *model = r->model;
    bool borrows = !tl_has(outcome.target);
    if (borrows)
        outcome.target = outputs_of(r, borrow(r, s + 1));
    outcome.carried = r->d_states[s + r->times];
    if (tl_has(outcome.carried)) {
        tl_halo_collect(w, halo_of(r), outcome.carried);
        tl_clear(w, tl_rows(outcome.carried, halo_of(r)->n_own, halo_of(r)->rows - halo_of(r)->n_own));
    }
    for (const tl_held *h = model->held; h < model->held + model->n_held; h++)
        tl_clear(w, held_part(outcome.carried, h));
    tl_matrix gradient = step->lowest <= model->spec->layers
                             ? tl_scratch(w, model->shard.sizes[TL_MESH], model->spec->channels)
                             : TL_NO_MATRIX;
    tl_decode(w, step, &outcome, gradient);
    if (borrows)
        give_back(r);
    tl_layers_backward(w, step, gradient);
    if (step->lowest == 0)
        tl_encode(w, step, TL_NO_MATRIX, gradient);
}

static int states_on_device(const tl_plan *plan, int times, int steps)
{
    return plan->offload ? TL_MIN(times + 1, times + steps - 1) : times + steps - 1;
}

int64_t tl_rollout_state_bytes(const tl_model *model, const tl_plan *plan, int steps)
{
    const tl_variables *v = &model->spec->variables;
    int times = model->spec->input_times;
    int64_t columns = (int64_t)states_on_device(plan, times, steps) * v->n_inputs +
                      (int64_t)TL_MIN(times, steps - 1) * (v->n_inputs - v->n_forcings) +
                      (plan->reread ? 0 : (int64_t)(steps - 1) * v->n_outputs);
    return 4 * columns * model->shard.sizes[TL_POINTS];
}

/* To its place on the host, or back. */
static void move_state(const rollout *r, int k, bool back)
{
    tl_work *w = r->w;
    int64_t bytes = 4 * r->states[k].rows * r->states[k].columns;
    w->host_size = TL_MAX(w->host_size, (k + 1) * bytes);
    if (tl_live(w))
        tl_transfer_bytes(w, back ? r->states[k].data : w->host + k * bytes,
                          back ? w->host + k * bytes : r->states[k].data, bytes);
}

tl_matrix tl_take_losses(tl_work *w, const tl_model *model)
{
    tl_matrix losses = tl_take(w, tl_own_points(&model->shard), 1, TS_FLOAT32, true);
    tl_clear(w, tl_float_matrix(losses.data, 1, losses.rows));
    return losses;
}

void tl_rollout_gradients(tl_work *w, const tl_model *model, const tl_plan *plan, tl_supply *supply,
                          int steps, double scale, tl_matrix losses, tl_listener listener)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark start = w->used;
    const tl_variables *variables = &model->spec->variables;
    tl_model own = with_own_rows(w, model, true);
    rollout r = {w, &own, supply, .times = model->spec->input_times};
    int count = r.times + steps - 1, ring = states_on_device(plan, r.times, steps),
        first_kept = steps - plan->kept_steps;
    r.states = take_states(&r, 0, count, ring, variables->n_inputs, false);
    /* The loss zeroes the gradient of a step's result as it reads it, which makes room for that of the oldest
     * input. */
    r.d_states = take_states(&r, r.times, count, r.times, variables->n_inputs - variables->n_forcings, false);
    for (int k = r.times; k < TL_MIN(count, 2 * r.times); k++)
        tl_clear(w, r.d_states[k]);
    tl_matrix *targets = take_states(&r, 0, steps - 1, steps, plan->reread ? 0 : variables->n_outputs, true);
    tl_step *kept = TL_NEW(w->ctx, tl_step, (size_t)steps);
    tl_mark *marks = TL_NEW(w->ctx, tl_mark, (size_t)steps);

    read_inputs(&r, TL_NO_MATRIX);
    for (int s = 0; tl_ok(w->ctx) && s < steps - 1; s++) {
        if (s + r.times >= ring)
            move_state(&r, s + r.times - ring, false);
        marks[s] = w->used;
        if (s >= first_kept) {
            kept[s] = begin_step(&r, s, plan);
            tl_decode(w, &kept[s], &(tl_outcome){.next = tl_prognostics(model, r.states[s + r.times])},
                      TL_NO_MATRIX);
        } else {
            run_step(&r, s, TL_NO_MATRIX);
        }
        tl_matrix data = borrow(&r, s + 1);
        complete(&r, s + r.times, data);
        tl_assign(w, targets[s], outputs_of(&r, data));
        give_back(&r);
    }
    marks[steps - 1] = w->used;
    for (int s = steps - 1; tl_ok(w->ctx) && s >= 0; w->used = marks[s--]) {
        tl_scope one = tl_scope_open(w->ctx);
        if (s + ring < count)
            move_state(&r, s, true);
        tl_step step = kept[s].saved ? kept[s] : begin_step(&r, s, plan);
        /* Later steps share their weights with the first. */
        step.listener = s == 0 ? listener : step.listener;
        step_backward(&r, &step, s,
                      (tl_outcome){.target = targets[s], .losses = losses, .scale = scale / steps});
        tl_scope_close(w->ctx, one);
    }
    hand_in_gradients(w, model, &own);
    w->used = start;
    tl_scope_close(w->ctx, scope);
}

int tl_last_lead(const tl_model *model, tl_forecaster forecaster)
{
    return forecaster.scored                       ? forecaster.steps
           : model->spec->variables.n_forcings > 0 ? forecaster.steps - 1
                                                   : 0;
}

void tl_rollout_forecast(tl_work *w, const tl_model *model, tl_supply *supply, tl_forecaster forecaster)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark start = w->used;
    const tl_variables *variables = &model->spec->variables;
    tl_model own = with_own_rows(w, model, false);
    rollout r = {w, &own, supply, .times = model->spec->input_times};
    r.states = take_states(&r, 0, r.times + forecaster.steps - 1, r.times + 1, variables->n_inputs, false);
    tl_lead at = {1, .forecast = take_points(&r, variables->n_outputs, true)};
    at.start = take_points(&r, forecaster.scored ? variables->n_outputs : 0, true);
    read_inputs(&r, at.start);
    for (int s = 0; tl_ok(w->ctx) && s < (w->block ? forecaster.steps : 1); s++, at.lead++) {
        run_step(&r, s, at.forecast);
        tl_matrix data = at.lead <= tl_last_lead(model, forecaster) ? borrow(&r, at.lead) : TL_NO_MATRIX;
        if (at.lead < forecaster.steps)
            complete(&r, s + r.times, data);
        at.truth = forecaster.scored ? outputs_of(&r, data) : TL_NO_MATRIX;
        if (tl_live(w))
            forecaster.visit(w, at, forecaster.payload);
        if (tl_has(data))
            give_back(&r);
    }
    w->used = start;
    tl_scope_close(w->ctx, scope);
}
