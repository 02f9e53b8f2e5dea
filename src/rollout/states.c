#include "rollout/states.h"

#include "rollout/post.h"
#include "tape/replay.h"

static void take_own_learned_rows(tl_workspace *w, tl_model *model, bool backward)
{
    for (tl_set set = 0; set < TL_SETS && model->index[set]; set++) {
        tl_weights all = model->learned[set], *own = &model->learned[set];
        int64_t rows = model->shard.sizes[set];
        own->value = tl_take(w, rows, all.value.columns, TS_FLOAT32, true);
        own->gradient = tl_take(w, rows, backward ? all.gradient.columns : 0, TS_FLOAT32, true);
        tl_combine(w, (tl_combine_job){.out = own->value, .a = all.value, .a_rows = model->index[set]});
        tl_clear(w, own->gradient);
    }
}

tl_rollout tl_rollout_begin(tl_workspace *w, const tl_model *model, tl_provider *provider, int first_member,
                            int members, bool backward)
{
    tl_rollout r = {.w = w,
                    .model = *model,
                    .provider = provider,
                    .times = model->config->input_times,
                    .first_member = first_member,
                    .count = members,
                    .members = TL_NEW(w->ctx, tl_member_states, (size_t)members)};
    take_own_learned_rows(w, &r.model, backward);
    return r;
}

void tl_rollout_take_states(tl_rollout *r, int count, int ring)
{
    /* The members share their inputs, unless later states take the place of those. */
    int shared = ring >= count ? r->times : 0;
    int64_t rows = tl_rollout_halo(r)->rows, columns = r->model.config->variables.n_inputs;
    for (int m = 0; m < r->count; m++) {
        /* The last step's state has no memory, since nothing reads it. */
        tl_matrix *states = TL_NEW(r->w->ctx, tl_matrix, (size_t)count + 1);
        for (int k = 0; k < count; k++) {
            if (m > 0 && k < shared)
                states[k] = r->members[0].states[k];
            else if (k < ring)
                states[k] = tl_take(r->w, rows, columns, TS_FLOAT32, true);
            else
                states[k] = states[k - ring];
        }
        /* Nothing writes the rows outside a limited area that its steps do not read. */
        for (int k = r->times; r->model.graph->output_mask && k < TL_MIN(count, ring); k++)
            tl_clear(r->w, states[k]);
        r->members[m].states = states;
    }
}

tl_matrix tl_rollout_take_own(const tl_rollout *r, int64_t columns)
{
    return tl_take(r->w, tl_shard_own_points(&r->model.shard), columns, TS_FLOAT32, true);
}

tl_matrix tl_rollout_borrow(const tl_rollout *r, int lead)
{
    if (!r->provider)
        return tl_float_matrix(NULL, tl_rollout_halo(r)->rows,
                               r->model.config->variables.count + tl_model_loss_targets(&r->model));
    return r->provider->borrow(r->w->ctx, r->provider, lead);
}

void tl_rollout_give_back(const tl_rollout *r)
{
    if (r->provider && tl_ok(r->w->ctx))
        r->provider->give_back(r->provider);
}

tl_matrix tl_rollout_outputs_of(const tl_rollout *r, tl_matrix data)
{
    const tl_variables *variables = &r->model.config->variables;
    return tl_columns(tl_own_rows(tl_rollout_halo(r), data), variables->n_forcings, variables->n_outputs);
}

tl_matrix tl_rollout_targets_of(const tl_rollout *r, tl_matrix data)
{
    const tl_variables *variables = &r->model.config->variables;
    return tl_columns(tl_own_rows(tl_rollout_halo(r), data), variables->n_forcings,
                      variables->n_outputs + tl_model_loss_targets(&r->model));
}

void tl_rollout_read_inputs(const tl_rollout *r, tl_matrix start)
{
    for (int k = 0; k < r->times; k++) {
        tl_matrix data = tl_rollout_borrow(r, k + 1 - r->times);
        for (int m = 0; m < r->count; m++) {
            tl_matrix state = r->members[m].states[k];
            if (m == 0 || state.data != r->members[0].states[k].data)
                tl_assign(r->w, state, tl_columns(data, 0, state.columns));
        }
        if (k == r->times - 1)
            tl_assign(r->w, start, tl_rollout_outputs_of(r, data));
        tl_rollout_give_back(r);
    }
}

tl_matrix tl_rollout_held_part(tl_matrix prognostics, const tl_held *held)
{
    return tl_part_of(prognostics, held->first, held->count, held->prognostic, 1);
}

/* The values come from the rollout's boundary provider, or else from the data. */
static void force_boundary(const tl_rollout *r, int lead, int member, tl_matrix data, tl_matrix next)
{
    const tl_boundary_rows *boundary = &r->model.boundary;
    tl_matrix out = tl_prognostics(&r->model, next);
    tl_combine_job job = {.out = out, .out_rows = boundary->rows};
    tl_scope scope = tl_scope_open(r->w->ctx);
    if (r->boundary) {
        const float *values = r->boundary->read(r->w->ctx, r->boundary, lead, r->first_member + member);
        int64_t bytes = 4 * r->boundary->n_points * out.columns;
        job.a = tl_float_matrix(tl_upload(r->w->ctx, r->w->on, values, bytes), boundary->count, out.columns);
        job.a_rows = boundary->places;
    } else if (tl_has(data)) {
        job.a = tl_rows(tl_prognostics(&r->model, data), 0, boundary->count);
        job.a_rows = boundary->rows;
    }
    if (tl_has(job.a))
        tl_combine(r->w, job);
    tl_scope_close(r->w->ctx, scope);
}

void tl_rollout_complete(const tl_rollout *r, int step, tl_matrix data)
{
    const tl_model *model = &r->model;
    int64_t forcings = model->config->variables.n_forcings;
    for (int m = 0; m < r->count; m++) {
        tl_matrix next = r->members[m].states[step + r->times],
                  latest = r->members[m].states[step + r->times - 1];
        tl_assign(r->w, tl_columns(next, 0, forcings), tl_columns(data, 0, forcings));
        for (const tl_held *held = model->held; held < model->held + model->n_held; held++)
            tl_combine(r->w, (tl_combine_job){.out = tl_rollout_held_part(tl_prognostics(model, next), held),
                                              .a = tl_rollout_held_part(tl_prognostics(model, latest), held),
                                              .out_rows = held->rows,
                                              .a_rows = held->rows});
        if (model->graph->output_mask)
            force_boundary(r, r->steps_before + step + 1, m, data, next);
        tl_post_refill(r->w, model->post, tl_own_rows(tl_rollout_halo(r), next));
        tl_halo_fill(r->w, tl_rollout_halo(r), next);
    }
}

/* `nodes` are the numbers of the rows in the whole graph, or NULL if they count from 0. */
static void draw_white_noise(const tl_rollout *r, int step, int member, const int32_t *nodes, tl_matrix out)
{
    tl_noise_job job = {.nodes = nodes, .deviation = (float)r->model.config->noise.deviation, .out = out};
    if (tl_has(out) && tl_live(r->w))
        r->provider->draw(r->w, r->provider, r->steps_before + step + 1, r->first_member + member, job);
}

/* With a noise matrix, every shard draws all the white noise, and takes it to its own mesh nodes. */
static tl_matrix draw_noise(const tl_rollout *r, int step, int member)
{
    const tl_model *model = &r->model;
    tl_matrix noise =
        tl_take(r->w, model->shard.sizes[TL_MESH], model->config->noise.channels, TS_FLOAT32, true);
    if (model->config->noise.grid == 0) {
        draw_white_noise(r, step, member, model->index[TL_MESH], noise);
        return noise;
    }

    tl_mark mark = r->w->used;
    tl_matrix white = tl_scratch(r->w, (int64_t)model->graph->noise.nodes, noise.columns);
    draw_white_noise(r, step, member, NULL, white);
    tl_sparse_product(r->w, noise, false, model->noise_matrix, 0, white);
    r->w->used = mark;
    return noise;
}

/* The step is only recorded, so its noise needs no more than a shape. */
void tl_rollout_fold_weights(tl_rollout *r)
{
    const tl_model *model = &r->model;
    tl_member_inputs member = {
        .states = r->members->states,
        .white_noise = tl_float_matrix(NULL, model->shard.sizes[TL_MESH], model->config->noise.channels)};
    tl_step_inputs inputs = {.members = &member, .count = 1, .is_first = true};
    r->folded = tl_folds_form(r->w, tl_step_record(r->w->ctx, model, inputs));
}

tl_tape *tl_rollout_record_step(const tl_rollout *r, int step)
{
    tl_member_inputs *members = TL_NEW(r->w->ctx, tl_member_inputs, (size_t)r->count);
    for (int m = 0; m < r->count; m++) {
        const tl_member_states *own = &r->members[m];
        members[m] = (tl_member_inputs){.states = own->states + step,
                                        .d_states = own->d_states ? own->d_states + step : NULL,
                                        .white_noise = draw_noise(r, step, m)};
    }
    bool is_first = r->steps_before + step == 0;
    return tl_step_record(r->w->ctx, &r->model,
                          (tl_step_inputs){members, r->count, is_first, .on_gpu = tl_like_gpu(r->w->on)});
}

typedef struct {
    tl_sink sink;
    const tl_rollout *rollout;
    int step;
    tl_matrix forecasts;
} next_state;

static tl_matrix receive(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const next_state *n = payload;
    const tl_rollout *r = n->rollout;
    for (int i = 0; i < results.count; i++) {
        int m = results.first + i;
        tl_matrix y = tl_of_member(results.own, i, results.count),
                  forecast = tl_of_tile(tl_of_member(n->forecasts, m, r->count), results.tile),
                  next = tl_of_tile(tl_prognostics(&r->model, r->members[m].states[n->step + r->times]),
                                    results.tile);
        tl_assign(w, forecast, tl_columns(y, 0, forecast.columns));
        tl_assign(w, next, tl_columns(y, 0, next.columns));
    }
    return TL_NO_MATRIX;
}

const tl_sink *tl_rollout_sink(const tl_rollout *r, int step, tl_matrix forecasts)
{
    next_state *n = TL_NEW(r->w->ctx, next_state, 1);
    *n = (next_state){{.receive = receive, .payload = n}, r, step, forecasts};
    return &n->sink;
}

void tl_rollout_run_step(const tl_rollout *r, int step, tl_matrix forecasts)
{
    tl_scope scope = tl_scope_open(r->w->ctx);
    tl_mark mark = r->w->used;
    tl_tape *tape = tl_rollout_record_step(r, step);
    if (r->folded)
        tl_folds_reuse(tape, r->folded);
    tl_replay_forecast(r->w, tape, tl_rollout_sink(r, step, forecasts));
    r->w->used = mark;
    tl_scope_close(r->w->ctx, scope);
}
