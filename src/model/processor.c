/* The layers on the mesh. Declared in step.h. */
#include "model/step.h"

tl_pass tl_enter(tl_workspace *w, const tl_step *steps, int count, int depth, bool backward, bool *keep)
{
    const tl_step *step = steps;
    const tl_model_config *config = step->model->config;
    tl_set stage = tl_stage_at(config, depth);
    tl_saved *saved = &step->saved[depth];
    int rank = stage == TL_DECODER ? depth : config->layers - depth;
    *keep = !backward && step->plan && rank < step->plan->kept_blocks &&
            (depth >= step->lowest || stage == TL_DECODER);
    for (int m = 0; *keep && m < count; m++)
        steps[m].saved[depth].tiles = TL_NEW(w->ctx, tl_record, (size_t)step->model->tilings[stage].count);
    return tl_pass_begin(w, step->model, depth,
                         !backward      ? TL_FORWARD
                         : saved->tiles ? TL_BACKWARD
                                        : TL_FORWARD | TL_BACKWARD);
}

/* One of y, which may be x, and its gradient is given. */
static void run_layer(tl_workspace *w, const tl_step *step, int depth, tl_matrix x, tl_matrix y,
                      tl_matrix gradient)
{
    const tl_tiling *tiling = &step->model->tilings[TL_PROCESSOR];
    tl_saved *saved = &step->saved[depth];
    int64_t before = w->used.scratch;
    bool keep;
    tl_pass pass = tl_enter(w, step, 1, depth, tl_has(gradient), &keep);
    tl_pass_condition(w, &pass, step->noise, step->d_noise);
    if (pass.passes & TL_FORWARD)
        saved->keys = tl_block_keys(w, &pass, x, keep);
    tl_matrix d_pairs = tl_scratch(w, saved->keys.pairs.rows, 2 * gradient.columns);
    tl_clear(w, d_pairs);
    for (int64_t t = 0, scratch = w->used.scratch; t < tiling->count; t++, w->used.scratch = scratch) {
        const tl_tile *tile = &tiling->tiles[t];
        tl_trace *trace = saved->tiles ? &saved->tiles[t].trace : &(tl_trace){0};
        tl_matrix own = tl_of_tile(x, tile);
        if (pass.passes & TL_FORWARD)
            *trace = tl_block_trace(w, &pass, tile, own, saved->keys, keep);
        if (tl_has(y))
            tl_block_result(w, &pass, trace, tl_of_tile(y, tile));
        else
            tl_block_backward(w, &pass, tile, own, saved->keys, trace, tl_of_tile(gradient, tile), d_pairs);
    }
    if (tl_has(gradient))
        tl_keys_backward(w, &pass, x, saved->keys, d_pairs, gradient, gradient);
    tl_pass_end(w, &pass);
    w->used.scratch = before;
}

static tl_matrix like(tl_workspace *w, tl_matrix x)
{
    return tl_take(w, x.rows, x.columns, TS_FLOAT32, true);
}

/* Forward or, with its gradient, backward. */
static void embed_noise(tl_workspace *w, const tl_step *step)
{
    const tl_model *model = step->model;
    bool backward = tl_has(step->d_noise);
    unsigned passes = backward ? TL_FORWARD | TL_BACKWARD : TL_FORWARD;
    tl_mark mark = w->used;
    tl_linear expand = tl_linear_prepare(w, (tl_linear){.linear = model->noise_expand}, passes),
              contract = tl_linear_prepare(w, (tl_linear){model->noise_contract, .gelu = true}, passes);
    tl_matrix hidden = tl_scratch(w, step->white.rows, model->config->noise.hidden),
              raw = tl_scratch(w, step->white.rows, step->white.columns);
    tl_linear_forward(w, &expand, step->white, TL_NO_MATRIX, hidden);
    tl_linear_forward(w, &contract, hidden, TL_NO_MATRIX, raw);
    tl_matrix statistics = tl_activate(w, &model->noise_norm, raw, backward ? TL_NO_MATRIX : step->noise);
    if (backward) {
        tl_matrix d_hidden = tl_scratch(w, hidden.rows, hidden.columns);
        tl_activate_backward(w, &model->noise_norm, raw, statistics, step->d_noise, TL_NO_MATRIX,
                             step->d_noise);
        tl_linear_backward(w, &contract, hidden, step->d_noise, TL_NO_MATRIX, d_hidden);
        tl_linear_backward(w, &expand, step->white, d_hidden, TL_NO_MATRIX, TL_NO_MATRIX);
    }
    w->used = mark;
}

void tl_run_layers(tl_workspace *w, tl_step *step, tl_matrix encoded)
{
    const tl_model_config *config = step->model->config;
    int first = TL_MAX(step->lowest, 1);
    tl_matrix x = encoded;
    step->noise = like(w, step->white);
    if (tl_has(step->white))
        embed_noise(w, step);
    for (int depth = 1; depth <= config->layers; depth++) {
        bool needed = step->plan && depth >= first && (depth - first) % step->plan->span == 0;
        tl_matrix y = needed || (depth == 1 && (config->latent_skip || tl_has(step->white))) ? like(w, x) : x;
        step->saved[depth].input = needed ? x : TL_NO_MATRIX;
        run_layer(w, step, depth, x, y, TL_NO_MATRIX);
        x = y;
    }
    if (config->latent_skip)
        tl_accumulate(w, x, encoded);
    step->saved[config->layers + 1].input = x;
}

void tl_layers_backward(tl_workspace *w, tl_step *step, tl_matrix gradient)
{
    const tl_model_config *config = step->model->config;
    tl_saved *saved = step->saved;
    /* The decoder is done with its input. */
    tl_matrix skipped =
        config->latent_skip && step->lowest == 0 ? saved[config->layers + 1].input : TL_NO_MATRIX;
    tl_assign(w, skipped, gradient);
    int64_t before = w->used.scratch;
    tl_clear(w, step->d_noise = tl_scratch(w, step->white.rows, step->white.columns));
    for (int last = config->layers, first; last >= TL_MAX(step->lowest, 1); last = first - 1) {
        tl_mark mark = w->used;
        for (first = last; !tl_has(saved[first].input);)
            first--;
        for (int depth = first; depth < last; depth++)
            run_layer(w, step, depth, saved[depth].input, saved[depth + 1].input = like(w, gradient),
                      TL_NO_MATRIX);
        for (int depth = last; depth >= first; depth--) {
            tl_report_depth(w, step->listener, depth + 1);
            run_layer(w, step, depth, saved[depth].input, TL_NO_MATRIX, gradient);
        }
        w->used = mark;
    }
    if (tl_has(step->white) && step->lowest <= 1)
        embed_noise(w, step);
    w->used.scratch = before;
    tl_report_depth(w, step->listener, 1);
    if (tl_has(skipped))
        tl_accumulate(w, gradient, skipped);
}
