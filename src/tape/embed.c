/* Anemoi's columns are the states, oldest first, then the fixed features, then the learned ones, and in an
 * ensemble the step flag. Ours start with what most often needs a gradient: learned, fixed, then the states,
 * latest first. */
#include "tape/embed.h"

enum { LEARNED, FIXED, STATES };

static int64_t start_of(const tl_embedding *e, int part)
{
    const tl_model_config *config = e->step->model->config;
    return part == LEARNED
               ? 0
               : tl_round_up(config->learned[e->set], TL_LANES) + (part > FIXED ? 2 * TL_NODE_FEATURES : 0) +
                     TL_MAX(part - STATES, 0) * tl_round_up(config->variables.n_inputs, TL_LANES);
}

static int time_of(const tl_embedding *e, int part)
{
    return e->times - 1 - (part - STATES);
}

/* Weights from Anemoi's order to ours, or gradients back. */
static void rearrange(tl_workspace *w, const tl_embedding *e, tl_matrix ours, tl_matrix theirs, bool back)
{
    const tl_model *model = e->step->model;
    int64_t inputs = model->config->variables.n_inputs, fixed = e->times * inputs;
    for (int part = LEARNED; tl_has(ours) && part < STATES + e->times; part++) {
        int64_t from = part == LEARNED ? fixed + TL_NODE_FEATURES
                       : part == FIXED ? fixed
                                       : time_of(e, part) * inputs;
        int64_t count = part == LEARNED ? model->config->learned[e->set]
                        : part == FIXED ? TL_NODE_FEATURES
                                        : inputs;
        for (int copy = 0; copy < (part == FIXED ? 2 : 1); copy++) {
            tl_matrix here = tl_columns(ours, start_of(e, part) + copy * count, count),
                      there = tl_columns(theirs, from, count);
            const int32_t *order = part < STATES ? NULL : back ? model->inputs.variable : model->inputs.place;
            tl_combine(w, back ? (tl_combine_job){.out = there, .a = here, .b = there, .a_columns = order}
                               : (tl_combine_job){.out = here, .a = there, .a_columns = order});
        }
    }
}

tl_weights tl_stand_in(tl_workspace *w, const tl_weights *weights, int64_t rows, int64_t columns,
                       unsigned passes)
{
    tl_weights copy = {.value = tl_scratch(w, rows, columns)};
    copy.gradient =
        passes & TL_BACKWARD && tl_has(weights->gradient) ? tl_scratch(w, rows, columns) : TL_NO_MATRIX;
    tl_clear(w, copy.value);
    tl_clear(w, copy.gradient);
    return copy;
}

/* The flag is 1 after the first step, so that its weights then add to the bias. */
static bool is_flagged(const tl_embedding *e)
{
    return e->set == TL_POINTS && e->step->later && e->step->model->config->noise.channels > 0;
}

static tl_matrix upright(tl_matrix vector)
{
    return tl_has(vector) ? tl_float_matrix(vector.data, vector.columns, 1) : vector;
}

static tl_matrix last_column(tl_matrix m)
{
    return tl_columns(m, m.columns - 1, 1);
}

tl_embedding tl_embedding_begin(tl_workspace *w, const tl_step *step, const tl_layer *layer, tl_set set,
                                unsigned passes)
{
    tl_embedding e = {step, layer, set, .times = set == TL_POINTS ? step->model->config->input_times : 0};
    tl_layer ours = {
        tl_stand_in(w, &layer->weight, layer->weight.value.rows, start_of(&e, STATES + e.times), passes),
        layer->bias};
    rearrange(w, &e, ours.weight.value, layer->weight.value, false);
    if (is_flagged(&e)) {
        ours.bias = tl_stand_in(w, tl_has(layer->bias.gradient) ? &layer->bias : &layer->weight, 1,
                                layer->bias.value.columns, passes);
        tl_combine(w, (tl_combine_job){.out = upright(ours.bias.value),
                                       .a = last_column(layer->weight.value),
                                       .b = upright(layer->bias.value)});
    }
    e.dense = tl_linear_prepare(w, (tl_linear){.linear = ours}, passes);
    return e;
}

void tl_embedding_end(tl_workspace *w, const tl_embedding *e)
{
    rearrange(w, e, e->dense.linear.weight.gradient, e->layer->weight.gradient, true);
    tl_matrix d_bias = e->dense.linear.bias.gradient;
    if (is_flagged(e) && tl_has(d_bias)) {
        tl_accumulate(w, e->layer->bias.gradient, d_bias);
        tl_accumulate(w, last_column(e->layer->weight.gradient), upright(d_bias));
    }
}

static tl_matrix among(tl_matrix all, tl_some rows)
{
    return rows.index ? all : tl_rows(all, rows.first, rows.count);
}

tl_matrix tl_embedding_input(tl_workspace *w, const tl_embedding *e, tl_some rows)
{
    const tl_model *model = e->step->model;
    tl_matrix input = tl_take(w, rows.count, start_of(e, STATES + e->times), tl_storage(w->on), false);
    for (int part = LEARNED; part < STATES + e->times; part++) {
        tl_matrix all = part == LEARNED ? model->learned[e->set].value
                        : part == FIXED ? model->fixed[e->set]
                                        : e->step->inputs[time_of(e, part)];
        tl_combine(w, (tl_combine_job){.out = tl_columns(input, start_of(e, part),
                                                         start_of(e, part + 1) - start_of(e, part)),
                                       .a = among(all, rows),
                                       .a_rows = rows.index});
    }
    return input;
}

tl_matrix tl_embed(tl_workspace *w, const tl_embedding *e, tl_matrix input, bool kept)
{
    tl_matrix x = tl_take(w, input.rows, e->layer->weight.value.rows, TS_FLOAT32, kept);
    tl_linear_forward(w, &e->dense, input, TL_NO_MATRIX, x);
    return x;
}

static tl_matrix gradient_of(const tl_embedding *e, int part)
{
    return part == LEARNED ? e->step->model->learned[e->set].gradient
           : part == FIXED ? TL_NO_MATRIX
                           : e->step->d_inputs[time_of(e, part)];
}

void tl_embed_backward(tl_workspace *w, const tl_embedding *e, tl_some rows, tl_matrix input,
                       tl_matrix gradient)
{
    tl_mark mark = w->used;
    int parts = STATES + e->times;
    while (parts > 0 && !tl_has(gradient_of(e, parts - 1)))
        parts--;
    tl_matrix d_input = tl_take(w, rows.count, start_of(e, parts), tl_storage(w->on), false);
    tl_linear_backward(w, &e->dense, input, gradient, TL_NO_MATRIX, d_input);
    for (int part = LEARNED; part < parts; part++) {
        tl_matrix to = among(gradient_of(e, part), rows);
        int64_t first =
            start_of(e, part) + (part >= STATES ? e->step->model->config->variables.n_forcings : 0);
        tl_combine(
            w, (tl_combine_job){
                   .out = to, .a = tl_columns(d_input, first, to.columns), .b = to, .out_rows = rows.index});
    }
    w->used = mark;
}
