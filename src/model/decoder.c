/* The loss is a sum over points, so a tile goes from its embedding to its loss and back before the next one
 * starts. Declared in step.h. */
#include "model/embed.h"

typedef struct {
    const tl_step *step;
    const tl_outcome *outcome;
    tl_pass pass;
    tl_embedding points;
    tl_dense output; /* with its rows in our order, and padded */
    tl_matrix d_pairs;
    tl_matrix *unbounded; /* [bound] */
} decoder;

static tl_dense output_begin(tl_work *w, const tl_model *model, unsigned passes)
{
    int64_t count = model->spec->variables.n_outputs, padded = tl_round_up(count, TL_LANES);
    tl_layer ours = {.weight = tl_stand_in(w, &model->output.weight, padded, model->spec->channels, passes)};
    ours.bias = tl_stand_in(w, &model->output.bias, 1, padded, passes);
    tl_combine(w, (tl_combine_job){.out = tl_rows(ours.weight.value, 0, count),
                                   .a = model->output.weight.value,
                                   .a_rows = model->outputs.place});
    tl_combine(w, (tl_combine_job){.out = ours.bias.value,
                                   .a = model->output.bias.value,
                                   .a_columns = model->outputs.place});
    return tl_dense_prepare(w, (tl_dense){ours, .norm = model->output_norm}, passes | TL_FORWARD);
}

static void output_end(tl_work *w, const tl_model *model, const tl_layer *ours)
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

/* The model gives the change of the prognostic values, and the diagnostic ones themselves. */
static void forecast_tile(tl_work *w, const decoder *d, const tl_tile *tile, tl_matrix result,
                          tl_matrix padded)
{
    const tl_model *model = d->step->model;
    const tl_variables *variables = &model->spec->variables;
    tl_matrix latest = tl_prognostics(model, tl_of_tile(d->step->inputs[model->spec->input_times - 1], tile));
    tl_dense_forward(w, &d->output, result, TL_NO_MATRIX, padded);
    tl_accumulate(w, tl_columns(padded, 0, latest.columns), latest);
    tl_matrix y = tl_columns(padded, 0, variables->n_outputs);
    for (int b = 0; b < model->spec->n_bounds; b++)
        d->unbounded[b] = tl_bound_forward(w, &model->bounds[b], y);
    tl_assign(w, tl_of_tile(d->outcome->forecast, tile), y);
    tl_assign(w, tl_of_tile(d->outcome->next, tile), tl_columns(y, 0, latest.columns));
}

/* Turns the forecast into the gradient of the output layer's result. */
static void judge_tile(tl_work *w, const decoder *d, const tl_tile *tile, tl_matrix padded)
{
    const tl_model *model = d->step->model;
    const tl_outcome *outcome = d->outcome;
    tl_matrix y = tl_columns(padded, 0, outcome->target.columns),
              d_latest = tl_of_tile(d->step->d_inputs[model->spec->input_times - 1], tile);
    tl_loss(w, (tl_loss_job){0, y, tl_of_tile(outcome->target, tile), y, tl_of_tile(outcome->carried, tile),
                             model->output_weights, tl_of_tile(model->point_weights, tile).data,
                             (float)outcome->scale, tl_of_tile(outcome->losses, tile).data});
    for (int b = model->spec->n_bounds; b-- > 0;)
        tl_bound_backward(w, &model->bounds[b], d->unbounded[b], y);
    tl_accumulate(w, d_latest, tl_columns(y, 0, d_latest.columns));
}

static void decode_tile(tl_work *w, const decoder *d, const tl_tile *tile, tl_record *r, bool keep)
{
    int depth = d->step->model->spec->layers + 1;
    tl_keys keys = d->step->saved[depth].keys;
    tl_some points = {tile->first, tile->count, NULL};
    tl_matrix input = tl_embedding_input(w, &d->points, points);
    if (!tl_has(r->x)) {
        r->x = tl_embed(w, &d->points, input, keep);
        r->trace = tl_block_trace(w, &d->pass, tile, r->x, keys, keep);
        r->result = tl_take(w, tile->count, r->x.columns, TS_FLOAT32, keep);
        tl_block_result(w, &d->pass, &r->trace, r->result);
    }
    tl_matrix y = tl_scratch(w, tile->count, d->output.linear.weight.value.rows);
    forecast_tile(w, d, tile, r->result, y);
    if (!tl_has(d->outcome->target))
        return;
    judge_tile(w, d, tile, y);
    tl_matrix gradient = tl_has(d->d_pairs) ? tl_scratch(w, tile->count, r->x.columns) : TL_NO_MATRIX;
    tl_dense_backward(w, &d->output, r->result, y, TL_NO_MATRIX, gradient);
    if (!tl_has(gradient))
        return;
    tl_block_backward(w, &d->pass, tile, r->x, keys, &r->trace, gradient, d->d_pairs);
    tl_embed_backward(w, &d->points, points, input, gradient);
}

void tl_decode(tl_work *w, const tl_step *step, const tl_outcome *outcome, tl_matrix gradient)
{
    const tl_model *model = step->model;
    const tl_tiling *tiling = &model->tilings[TL_DECODER];
    int depth = model->spec->layers + 1;
    tl_saved *saved = &step->saved[depth];
    int64_t before = w->used.scratch;
    bool backward = tl_has(outcome->target), keep;
    decoder d = {step, outcome, .pass = tl_enter(w, step, depth, backward, &keep)};
    d.unbounded = TL_NEW(w->ctx, tl_matrix, (size_t)model->spec->n_bounds);
    d.points = tl_embedding_begin(w, step, &model->embed_targets, TL_POINTS, d.pass.passes);
    d.output = output_begin(w, model, d.pass.passes);
    if (d.pass.passes & TL_FORWARD)
        saved->keys = tl_block_keys(w, &d.pass, saved->input, keep);
    if (backward && step->lowest <= depth)
        tl_clear(w, d.d_pairs = tl_scratch(w, saved->keys.pairs.rows, saved->keys.pairs.columns));
    for (int64_t t = 0, scratch = w->used.scratch; t < tiling->count; t++, w->used.scratch = scratch)
        decode_tile(w, &d, &tiling->tiles[t], saved->tiles ? &saved->tiles[t] : &(tl_record){0}, keep);
    if (tl_has(d.d_pairs))
        tl_keys_backward(w, &d.pass, saved->input, saved->keys, d.d_pairs, TL_NO_MATRIX, gradient);
    if (backward) {
        tl_pass_end(w, &d.pass);
        tl_embedding_end(w, &d.points);
        output_end(w, model, &d.output.linear);
    }
    w->used.scratch = before;
}
