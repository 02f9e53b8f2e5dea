/* The loss is a sum over points, so a tile goes from its embedding to its loss and back before the next one
 * starts. The members of an ensemble pass through it together, since their loss is joint. Declared in step.h.
 */
#include "tape/embed.h"
#include "model/truncation.h"
#include "parallel/comm.h"

typedef struct {
    const tl_step *step;
    const tl_outcome *outcome;
    tl_embedding points;
    tl_matrix d_pairs;
    tl_matrix coarse, d_reference; /* with a truncation */
    /* Of the tile at hand. */
    tl_record *record, unkept;
    tl_matrix input, *unbounded; /* [bound] */
} member;

typedef struct {
    const tl_model *model;
    member *members;
    int count;
    bool alike; /* the members have the same inputs */
    bool keep;
    tl_pass pass;
    tl_linear output; /* with its rows in our order, and padded */
} decoder;

static tl_linear output_begin(tl_workspace *w, const tl_model *model, unsigned passes)
{
    int64_t count = model->config->variables.n_outputs, padded = tl_round_up(count, TL_LANES);
    tl_layer ours = {.weight =
                         tl_stand_in(w, &model->output.weight, padded, model->config->channels, passes)};
    ours.bias = tl_stand_in(w, &model->output.bias, 1, padded, passes);
    tl_combine(w, (tl_combine_job){.out = tl_rows(ours.weight.value, 0, count),
                                   .a = model->output.weight.value,
                                   .a_rows = model->outputs.place});
    tl_combine(w, (tl_combine_job){.out = ours.bias.value,
                                   .a = model->output.bias.value,
                                   .a_columns = model->outputs.place});
    return tl_linear_prepare(w, (tl_linear){ours, .norm = model->output_norm}, passes | TL_FORWARD);
}

static void output_end(tl_workspace *w, const tl_model *model, const tl_layer *ours)
{
    tl_matrix weight = model->output.weight.gradient, bias = model->output.bias.gradient;
    tl_combine(
        w, (tl_combine_job){
               .out = weight, .a = ours->weight.gradient, .b = weight, .a_rows = model->outputs.variable});
    tl_combine(w, (tl_combine_job){.out = bias,
                                   .a = tl_columns(ours->bias.gradient, 0, bias.columns),
                                   .b = bias,
                                   .a_columns = model->outputs.variable});
}

/* Up to the block's result, unless that is kept. */
static void run_members(tl_workspace *w, const decoder *d, const tl_tile *tile, int64_t index)
{
    int depth = d->model->config->layers + 1;
    tl_matrix own = TL_NO_MATRIX;
    for (member *m = d->members; m < d->members + d->count; m++) {
        const tl_saved *saved = &m->step->saved[depth];
        bool shares = d->alike && m > d->members;
        m->unkept = (tl_record){0};
        tl_record *r = m->record = saved->tiles ? &saved->tiles[index] : &m->unkept;
        m->input = shares ? d->members->input
                          : tl_embedding_input(w, &m->points, (tl_some){tile->first, tile->count, NULL});
        if (tl_has(r->x))
            continue;
        r->x = shares ? d->members->record->x : tl_embed(w, &m->points, m->input, d->keep);
        own = shares ? own : tl_block_own(w, &d->pass, tile, r->x, d->keep);
        tl_matrix copy = own;
        if (d->alike && m + 1 < d->members + d->count)
            tl_assign(w, copy = tl_take(w, own.rows, own.columns, own.type, d->keep), own);
        r->trace = tl_block_middle(w, &d->pass, tile, r->x, copy, saved->keys, d->keep);
        r->result = tl_take(w, tile->count, r->x.columns, TS_FLOAT32, d->keep);
        tl_block_result(w, &d->pass, &r->trace, r->result);
    }
}

static tl_matrix latest_of(const tl_step *step, const tl_matrix *states)
{
    return states[step->model->config->input_times - 1];
}

/* The model gives the change of the prognostic values, and the diagnostic ones themselves. */
static void forecast_tile(tl_workspace *w, const decoder *d, const member *m, const tl_tile *tile,
                          tl_matrix padded)
{
    const tl_model *model = d->model;
    tl_matrix latest = tl_prognostics(model, tl_of_tile(latest_of(m->step, m->step->inputs), tile)),
              y = tl_columns(padded, 0, model->config->variables.n_outputs),
              prognostic = tl_columns(y, 0, latest.columns);
    tl_linear_forward(w, &d->output, m->record->result, TL_NO_MATRIX, padded);
    if (tl_has(m->coarse))
        tl_sparse_product(w, prognostic, true, model->reference.ways[TL_TO_POINTS], tile->first, m->coarse);
    else
        tl_accumulate(w, prognostic, latest);
    for (int b = 0; b < model->config->n_bounds; b++)
        m->unbounded[b] = tl_bound_forward(w, &model->bounds[b], y);
    tl_assign(w, tl_of_tile(m->outcome->forecast, tile), y);
    tl_assign(w, tl_of_tile(m->outcome->next, tile), prognostic);
}

/* Gives each group of ranks the members of the others. */
static void share_members(tl_workspace *w, const tl_members *own, tl_matrix all)
{
    int groups = own->total / own->count, peers = 0;
    tl_scope scope = tl_scope_open(w->ctx);
    tl_message *sends = TL_NEW(w->ctx, tl_message, (size_t)groups),
               *receives = TL_NEW(w->ctx, tl_message, (size_t)groups);
    int64_t bytes = 4 * all.rows / groups * all.columns;
    for (int g = 0; g < groups; g++) {
        if (g == own->first / own->count)
            continue;
        int rank = own->first_rank + g * own->rank_stride;
        sends[peers] = (tl_message){tl_of_member(all, own->first / own->count, groups).data, bytes, rank};
        receives[peers++] = (tl_message){tl_of_member(all, g, groups).data, bytes, rank};
        w->halo_bytes += bytes;
    }
    if (peers > 0)
        tl_comm_exchange(w, sends, receives, peers);
    tl_scope_close(w->ctx, scope);
}

/* Returns the gradient of each member's forecast. `all` has room for the members of other ranks around `own`.
 */
static tl_matrix judge_tile(tl_workspace *w, const decoder *d, const tl_tile *tile, tl_matrix all,
                            tl_matrix own)
{
    const tl_model *model = d->model;
    const tl_members *members = &model->members;
    const tl_outcome *outcome = d->members->outcome;
    tl_matrix target = tl_of_tile(outcome->target, tile),
              gradient = members->total > 1 ? tl_scratch(w, own.rows, own.columns) : own;
    float *weights = tl_of_tile(model->point_weights, tile).data,
          *losses = tl_of_tile(outcome->losses, tile).data;
    if (members->total > 1) {
        share_members(w, members, all);
        tl_crps(w, (tl_crps_job){0, members->first, members->count, members->total,
                                 tl_columns(all, 0, target.columns), gradient, target, model->output_weights,
                                 weights, members->alpha, (float)outcome->scale, losses});
    }
    for (int i = 0; i < d->count; i++) {
        const member *m = &d->members[i];
        tl_matrix y = tl_columns(tl_of_member(gradient, i, d->count), 0, target.columns),
                  carried = tl_of_tile(m->outcome->carried, tile),
                  d_latest = tl_of_tile(
                      tl_has(m->d_reference) ? m->d_reference : latest_of(m->step, m->step->d_inputs), tile);
        if (members->total > 1) {
            tl_accumulate(w, tl_columns(y, 0, carried.columns), carried);
            tl_clear(w, carried);
        } else {
            tl_loss(w, (tl_loss_job){0, y, target, y, carried, model->output_weights, weights,
                                     (float)outcome->scale, losses});
        }
        for (int b = model->config->n_bounds; b-- > 0;)
            tl_bound_backward(w, &model->bounds[b], m->unbounded[b], y);
        tl_accumulate(w, d_latest, tl_columns(y, 0, d_latest.columns));
    }
    return gradient;
}

/* What members share gets the sum of their gradients, once. */
static void members_backward(tl_workspace *w, const decoder *d, const tl_tile *tile, tl_matrix of_forecasts)
{
    int depth = d->model->config->layers + 1;
    tl_matrix sum = TL_NO_MATRIX, own_sum = TL_NO_MATRIX;
    tl_mark mark = w->used;
    for (int i = 0; i < d->count; i++, w->used = mark) {
        const member *m = &d->members[i];
        const tl_record *r = m->record;
        tl_matrix gradient = tl_has(m->d_pairs) ? tl_scratch(w, tile->count, r->x.columns) : TL_NO_MATRIX;
        tl_linear_backward(w, &d->output, r->result, tl_of_member(of_forecasts, i, d->count), TL_NO_MATRIX,
                           gradient);
        if (!tl_has(gradient))
            continue;
        tl_matrix d_own = tl_block_middle_backward(w, &d->pass, tile, m->step->saved[depth].keys, &r->trace,
                                                   gradient, m->d_pairs);
        if (d->alike && i > 0) {
            tl_accumulate(w, sum, gradient);
            tl_accumulate(w, own_sum, d_own);
        } else {
            sum = gradient;
            own_sum = d_own;
            mark = d->alike ? w->used : mark;
        }
        if (d->alike && i + 1 < d->count)
            continue;
        tl_block_own_backward(w, &d->pass, tile, r->x, own_sum, sum);
        tl_embed_backward(w, &m->points, (tl_some){tile->first, tile->count, NULL}, m->input, sum);
    }
}

static void decode_tile(tl_workspace *w, const decoder *d, const tl_tile *tile, int64_t index)
{
    const tl_members *members = &d->model->members;
    bool judged = tl_has(d->members->outcome->target);
    run_members(w, d, tile, index);
    tl_matrix all = tl_scratch(w, (judged ? members->total : d->count) * tile->count,
                               d->output.linear.weight.value.rows),
              own = tl_rows(all, judged ? members->first * tile->count : 0, d->count * tile->count);
    for (int i = 0; i < d->count; i++)
        forecast_tile(w, d, &d->members[i], tile, tl_of_member(own, i, d->count));
    if (judged)
        members_backward(w, d, tile, judge_tile(w, d, tile, all, own));
}

static void begin_member(tl_workspace *w, const decoder *d, member *m, bool backward)
{
    const tl_step *step = m->step;
    int depth = d->model->config->layers + 1;
    tl_saved *saved = &step->saved[depth];
    m->unbounded = TL_NEW(w->ctx, tl_matrix, (size_t)d->model->config->n_bounds);
    m->points = m == d->members
                    ? tl_embedding_begin(w, step, &d->model->embed_targets, TL_POINTS, d->pass.passes)
                    : d->members->points;
    m->points.step = step;
    if (d->pass.passes & TL_FORWARD)
        saved->keys = tl_block_keys(w, &d->pass, saved->input, d->keep);
    if (backward && step->lowest <= depth)
        tl_clear(w, m->d_pairs = tl_scratch(w, saved->keys.pairs.rows, saved->keys.pairs.columns));
    if (d->model->config->truncation == 0)
        return;
    m->coarse = d->alike && m > d->members
                    ? d->members->coarse
                    : tl_truncate(w, d->model, tl_prognostics(d->model, latest_of(step, step->inputs)));
    if (backward)
        tl_clear(w, m->d_reference = tl_scratch(w, tl_own_points(&d->model->shard),
                                                latest_of(step, step->d_inputs).columns));
}

void tl_decode(tl_workspace *w, const tl_step *steps, const tl_outcome *outcomes, int count,
               tl_matrix gradient)
{
    const tl_model *model = steps->model;
    const tl_tiling *tiling = &model->tilings[TL_DECODER];
    int depth = model->config->layers + 1;
    int64_t before = w->used.scratch;
    bool backward = tl_has(outcomes->target);
    decoder d = {model, TL_NEW(w->ctx, member, (size_t)count), count, .alike = !steps->later};
    d.pass = tl_enter(w, steps, count, depth, backward, &d.keep);
    d.output = output_begin(w, model, d.pass.passes);
    for (int i = 0; i < count; i++) {
        d.members[i] = (member){&steps[i], .outcome = &outcomes[i]};
        begin_member(w, &d, &d.members[i], backward);
    }
    for (int64_t t = 0, scratch = w->used.scratch; t < tiling->count; t++, w->used.scratch = scratch)
        decode_tile(w, &d, &tiling->tiles[t], t);
    for (int i = 0; i < count; i++) {
        const member *m = &d.members[i];
        const tl_saved *saved = &m->step->saved[depth];
        if (tl_has(m->d_pairs))
            tl_keys_backward(w, &d.pass, saved->input, saved->keys, m->d_pairs, TL_NO_MATRIX,
                             tl_of_member(gradient, i, count));
        if (tl_has(m->d_reference))
            tl_truncate_backward(w, model, m->d_reference, latest_of(m->step, m->step->d_inputs));
    }
    if (backward) {
        tl_pass_end(w, &d.pass);
        tl_embedding_end(w, &d.members->points);
        output_end(w, model, &d.output.linear);
    }
    w->used.scratch = before;
}
