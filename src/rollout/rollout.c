/* State k has lead k + 1 - input_times. Step s reads the states from s on, and gives state s + input_times.
 */
#include "rollout/rollout.h"

#include "model/step.h"

typedef struct {
    tl_matrix *states, *d_states; /* [state]; some share their memory */
} member;

typedef struct {
    tl_workspace *w;
    const tl_model *model;
    tl_provider *provider;
    int times, first_member, count;
    member *members;
} rollout;

/* A shard works on copies of its learned rows. */
static tl_model with_own_rows(tl_workspace *w, const tl_model *model, bool backward)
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

static void hand_in_gradients(tl_workspace *w, const tl_model *model, const tl_model *own)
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
    if (!r->provider)
        return tl_float_matrix(NULL, halo_of(r)->rows, r->model->config->variables.count);
    return r->provider->borrow(r->w->ctx, r->provider, lead);
}

static void give_back(const rollout *r)
{
    if (r->provider && tl_ok(r->w->ctx))
        r->provider->give_back(r->provider);
}

static tl_matrix outputs_of(const rollout *r, tl_matrix state)
{
    return tl_columns(tl_own_rows(halo_of(r), state), r->model->config->variables.n_forcings,
                      r->model->config->variables.n_outputs);
}

/* `start` receives the outputs at lead 0, and may be missing. */
static void read_inputs(const rollout *r, tl_matrix start)
{
    for (int k = 0; k < r->times; k++) {
        tl_matrix data = borrow(r, k + 1 - r->times);
        for (const member *m = r->members; m < r->members + r->count; m++)
            if (m == r->members || m->states[k].data != r->members->states[k].data)
                tl_assign(r->w, m->states[k], tl_columns(data, 0, m->states[k].columns));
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
    int64_t forcings = r->model->config->variables.n_forcings;
    for (const member *m = r->members; m < r->members + r->count; m++) {
        tl_assign(r->w, tl_columns(m->states[k], 0, forcings), tl_columns(data, 0, forcings));
        for (const tl_held *h = r->model->held; h < r->model->held + r->model->n_held; h++)
            tl_combine(r->w, (tl_combine_job){.out = held_part(tl_prognostics(r->model, m->states[k]), h),
                                              .a = held_part(tl_prognostics(r->model, m->states[k - 1]), h),
                                              .out_rows = h->rows,
                                              .a_rows = h->rows});
        tl_halo_fill(r->w, halo_of(r), m->states[k]);
    }
}

/* One member, up to the decoder. In the first step, the later ones take over the `encoded` of the first. */
static tl_step begin_member(const rollout *r, int s, int index, const tl_plan *plan, tl_matrix *encoded)
{
    const tl_model *model = r->model;
    int64_t nodes = model->shard.sizes[TL_MESH];
    tl_step step = {model,
                    r->members[index].states + s,
                    plan ? r->members[index].d_states + s : NULL,
                    plan,
                    s > 0 ? 0 : model->lowest_trained,
                    TL_NEW(r->w->ctx, tl_saved, (size_t)model->config->layers + 2),
                    .later = s > 0};
    if (s > 0 || index == 0)
        tl_encode(r->w, &step, *encoded = tl_take(r->w, nodes, model->config->channels, TS_FLOAT32, true),
                  TL_NO_MATRIX);
    step.white = tl_take(r->w, nodes, model->config->noise.channels, TS_FLOAT32, true);
    if (tl_has(step.white) && tl_live(r->w))
        r->provider->draw(r->w, r->provider, s + 1, r->first_member + index,
                          (tl_noise_job){.nodes = model->index[TL_MESH],
                                         .deviation = (float)model->config->noise.deviation,
                                         .out = step.white});
    return step;
}

/* [member] */
static tl_step *begin_step(const rollout *r, int s, const tl_plan *plan)
{
    tl_step *steps = TL_NEW(r->w->ctx, tl_step, (size_t)r->count);
    tl_matrix encoded = TL_NO_MATRIX;
    for (int m = 0; m < r->count; m++) {
        steps[m] = begin_member(r, s, m, plan, &encoded);
        tl_run_layers(r->w, &steps[m], encoded);
    }
    return steps;
}

/* [member], of a step that only goes forward. */
static tl_outcome *next_states(const rollout *r, int s, tl_matrix forecasts)
{
    tl_outcome *outcomes = TL_NEW(r->w->ctx, tl_outcome, (size_t)r->count);
    for (int m = 0; m < r->count; m++)
        outcomes[m] = (tl_outcome){.forecast = tl_of_member(forecasts, m, r->count),
                                   .next = tl_prognostics(r->model, r->members[m].states[s + r->times])};
    return outcomes;
}

/* Keeps nothing, so that the members take turns in the same memory. */
static void run_step(const rollout *r, int s, tl_matrix forecasts)
{
    tl_scope scope = tl_scope_open(r->w->ctx);
    tl_mark start = r->w->used, mark = start;
    const tl_outcome *outcomes = next_states(r, s, forecasts);
    tl_matrix encoded = TL_NO_MATRIX;
    for (int m = 0; m < r->count; m++, r->w->used = mark) {
        tl_step step = begin_member(r, s, m, NULL, &encoded);
        mark = s == 0 && m == 0 ? r->w->used : mark;
        tl_run_layers(r->w, &step, encoded);
        tl_decode(r->w, &step, &outcomes[m], 1, TL_NO_MATRIX);
    }
    r->w->used = start;
    tl_scope_close(r->w->ctx, scope);
}

/* With the target borrowed, if `outcome` lacks it. */
static void step_backward(const rollout *r, tl_step *steps, int s, tl_outcome outcome)
{
    tl_workspace *w = r->w;
    const tl_model *model = r->model;
    bool borrows = !tl_has(outcome.target);
    if (borrows)
        outcome.target = outputs_of(r, borrow(r, s + 1));
    tl_outcome *outcomes = TL_NEW(w->ctx, tl_outcome, (size_t)r->count);
    for (int m = 0; m < r->count; m++) {
        outcome.carried = r->members[m].d_states[s + r->times];
        if (tl_has(outcome.carried)) {
            tl_halo_collect(w, halo_of(r), outcome.carried);
            tl_clear(w, tl_rows(outcome.carried, halo_of(r)->n_own, halo_of(r)->rows - halo_of(r)->n_own));
        }
        for (const tl_held *h = model->held; h < model->held + model->n_held; h++)
            tl_clear(w, held_part(outcome.carried, h));
        outcomes[m] = outcome;
    }
    tl_matrix gradients = steps->lowest <= model->config->layers
                              ? tl_scratch(w, r->count * model->shard.sizes[TL_MESH], model->config->channels)
                              : TL_NO_MATRIX;
    tl_decode(w, steps, outcomes, r->count, gradients);
    if (borrows)
        give_back(r);
    for (int m = 0; m < r->count; m++) {
        tl_matrix gradient = tl_of_member(gradients, m, r->count);
        tl_layers_backward(w, &steps[m], gradient);
        if (s > 0)
            tl_encode(w, &steps[m], TL_NO_MATRIX, gradient);
        else if (m > 0 && steps->lowest == 0)
            tl_accumulate(w, tl_of_member(gradients, 0, r->count), gradient);
    }
    if (s == 0 && steps->lowest == 0)
        tl_encode(w, steps, TL_NO_MATRIX, tl_of_member(gradients, 0, r->count));
}

static int states_on_device(const tl_plan *plan, int times, int steps)
{
    return plan->offload ? TL_MIN(times + 1, times + steps - 1) : times + steps - 1;
}

int64_t tl_rollout_state_bytes(const tl_model *model, const tl_plan *plan, int steps)
{
    const tl_variables *v = &model->config->variables;
    int times = model->config->input_times;
    int members = model->members.count, states = states_on_device(plan, times, steps);
    int64_t columns =
        (int64_t)(members * states - (states == times + steps - 1 ? (members - 1) * times : 0)) *
            v->n_inputs +
        (int64_t)members * TL_MIN(times, steps - 1) * (v->n_inputs - v->n_forcings) +
        (plan->reread ? 0 : (int64_t)(steps - 1) * v->n_outputs);
    return 4 * columns * model->shard.sizes[TL_POINTS];
}

/* To its place on the host, or back. */
static void move_state(const rollout *r, int k, bool back)
{
    tl_workspace *w = r->w;
    for (int m = 0; m < r->count; m++) {
        tl_matrix state = r->members[m].states[k];
        int64_t bytes = 4 * state.rows * state.columns, at = (k * r->count + m) * bytes;
        w->host_size = TL_MAX(w->host_size, at + bytes);
        char *place = tl_live(w) ? w->host + at : NULL;
        tl_transfer_bytes(w, back ? state.data : place, back ? place : state.data, bytes);
    }
}

/* Members share their inputs, unless later states take the place of those. */
static void take_members(rollout *r, int count, int ring, bool backward)
{
    const tl_variables *variables = &r->model->config->variables;
    r->members = TL_NEW(r->w->ctx, member, (size_t)r->count);
    for (member *m = r->members; m < r->members + r->count; m++) {
        int shared = m > r->members && ring >= count ? r->times : 0;
        m->states = take_states(r, shared, count, ring, variables->n_inputs, false);
        for (int k = 0; k < shared; k++)
            m->states[k] = r->members->states[k];
        /* The loss zeroes the gradient of a step's result as it reads it, which makes room for that of the
         * oldest input. */
        m->d_states = backward ? take_states(r, r->times, count, r->times,
                                             variables->n_inputs - variables->n_forcings, false)
                               : NULL;
        for (int k = r->times; backward && k < TL_MIN(count, 2 * r->times); k++)
            tl_clear(r->w, m->d_states[k]);
    }
}

tl_matrix tl_take_losses(tl_workspace *w, const tl_model *model)
{
    tl_matrix losses = tl_take(w, tl_own_points(&model->shard), 1, TS_FLOAT32, true);
    tl_clear(w, tl_float_matrix(losses.data, 1, losses.rows));
    return losses;
}

void tl_rollout_gradients(tl_workspace *w, const tl_model *model, const tl_plan *plan, tl_provider *provider,
                          int steps, double scale, tl_matrix losses, tl_listener listener)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark start = w->used;
    const tl_variables *variables = &model->config->variables;
    tl_model own = with_own_rows(w, model, true);
    rollout r = {
        w, &own, provider, model->config->input_times, model->members.first, .count = model->members.count};
    int count = r.times + steps - 1, ring = states_on_device(plan, r.times, steps),
        first_kept = steps - plan->kept_steps;
    take_members(&r, count, ring, true);
    tl_matrix *targets = take_states(&r, 0, steps - 1, steps, plan->reread ? 0 : variables->n_outputs, true);
    tl_step **kept = TL_NEW(w->ctx, tl_step *, (size_t)steps);
    tl_mark *marks = TL_NEW(w->ctx, tl_mark, (size_t)steps);

    read_inputs(&r, TL_NO_MATRIX);
    for (int s = 0; tl_ok(w->ctx) && s < steps - 1; s++) {
        if (s + r.times >= ring)
            move_state(&r, s + r.times - ring, false);
        marks[s] = w->used;
        if (s >= first_kept) {
            kept[s] = begin_step(&r, s, plan);
            tl_decode(w, kept[s], next_states(&r, s, TL_NO_MATRIX), r.count, TL_NO_MATRIX);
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
        tl_step *members = kept[s] ? kept[s] : begin_step(&r, s, plan);
        /* Later steps share their weights with the first, and the members with the last. */
        if (s == 0)
            members[r.count - 1].listener = listener;
        step_backward(&r, members, s,
                      (tl_outcome){.target = targets[s], .losses = losses, .scale = scale / steps});
        tl_scope_close(w->ctx, one);
    }
    hand_in_gradients(w, model, &own);
    w->used = start;
    tl_scope_close(w->ctx, scope);
}

int tl_last_lead(const tl_model *model, tl_forecaster forecaster)
{
    return forecaster.scored                         ? forecaster.steps
           : model->config->variables.n_forcings > 0 ? forecaster.steps - 1
                                                     : 0;
}

void tl_rollout_forecast(tl_workspace *w, const tl_model *model, tl_provider *provider,
                         tl_forecaster forecaster)
{
    tl_scope scope = tl_scope_open(w->ctx);
    tl_mark start = w->used;
    const tl_variables *variables = &model->config->variables;
    tl_model own = with_own_rows(w, model, false);
    rollout r = {w,
                 &own,
                 provider,
                 model->config->input_times,
                 forecaster.first_member,
                 .count = TL_MAX(forecaster.members, 1)};
    take_members(&r, r.times + forecaster.steps - 1, r.times + 1, false);
    tl_lead at = {1, r.count,
                  .forecast =
                      tl_take(w, r.count * halo_of(&r)->n_own, variables->n_outputs, TS_FLOAT32, true)};
    at.start = take_points(&r, forecaster.scored ? variables->n_outputs : 0, true);
    read_inputs(&r, at.start);
    for (int s = 0; tl_ok(w->ctx) && s < (w->block ? forecaster.steps : TL_MIN(forecaster.steps, 2));
         s++, at.lead++) {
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
