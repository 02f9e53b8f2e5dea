#include "model/block.h"

#include "kernels/window.h"

static tl_matrix doubled(tl_matrix m, bool rows)
{
    return rows ? tl_part_of(m, 0, 2 * m.rows, 0, m.columns) : tl_columns(m, 0, 2 * m.columns);
}

/* The layer and the one that lies behind it in memory, as one. */
static tl_layer with_next(tl_layer layer)
{
    return (tl_layer){
        {.value = doubled(layer.weight.value, true), .gradient = doubled(layer.weight.gradient, true)},
        {.value = doubled(layer.bias.value, false), .gradient = doubled(layer.bias.gradient, false)}};
}

static bool has_window(const tl_pass *pass)
{
    return pass->stage == TL_PROCESSOR && pass->model->config->transformer;
}

static tl_window window_of(const tl_pass *pass, const tl_tile *tile)
{
    return (tl_window){pass->model->config->heads[TL_PROCESSOR], pass->model->config->window,
                       pass->model->shard.halos[TL_PROCESSOR].first_own + tile->first};
}

tl_pass tl_pass_begin(tl_workspace *w, const tl_model *model, int depth, unsigned passes)
{
    const tl_block *block = &model->blocks[depth];
    tl_set stage = tl_stage_at(model->config, depth);
    tl_pass pass = {.model = model, .block = block, .stage = stage, .passes = passes};
    pass.sources = tl_linear_prepare(w,
                                     (tl_linear){with_next(block->key), .norm = stage == TL_PROCESSOR
                                                                                    ? block->target_norm
                                                                                    : block->source_norm},
                                     passes);
    pass.own = tl_linear_prepare(
        w,
        (tl_linear){has_window(&pass) ? block->query : with_next(block->query), .norm = block->target_norm},
        passes);
    pass.projection = tl_linear_prepare(w, (tl_linear){.linear = block->projection}, passes);
    pass.expand = tl_linear_prepare(w, (tl_linear){block->expand, .norm = block->mlp_norm}, passes);
    /* Only the decoder's backward needs its result. */
    pass.contract = tl_linear_prepare(w, (tl_linear){block->contract, .gelu = true},
                                      stage != TL_DECODER && passes & TL_BACKWARD ? TL_BACKWARD : passes);
    if (!has_window(&pass))
        pass.attention =
            tl_attention_prepare(w,
                                 (tl_attention){model->config->heads[stage], block->edge, model->fixed[stage],
                                                .learned = model->learned[stage]},
                                 passes & TL_BACKWARD);
    return pass;
}

static tl_matrix half(tl_matrix m, int which)
{
    return tl_columns(m, which * m.columns / 2, m.columns / 2);
}

/* Between the weights and a table, which has them transposed and side by side; or their gradients, back. */
static void tabulate(tl_workspace *w, const tl_weights conditions[2], tl_matrix table, bool back)
{
    for (int64_t i = 0; tl_has(table) && i < 2 * table.rows; i++) {
        tl_matrix ours = half(tl_rows(table, i / 2, 1), (int)(i % 2)),
                  theirs = tl_columns(back ? conditions[i % 2].gradient : conditions[i % 2].value, i / 2, 1);
        ours = tl_float_matrix(ours.data, ours.columns, 1);
        tl_combine(w, back ? (tl_combine_job){.out = theirs, .a = ours, .b = theirs}
                           : (tl_combine_job){.out = ours, .a = theirs});
    }
}

void tl_pass_condition(tl_workspace *w, tl_pass *pass, tl_matrix noise, tl_matrix d_noise)
{
    for (int which = 0; tl_has(noise) && which < 2; which++) {
        const tl_weights *conditions = pass->block->conditions[which];
        bool trained =
            pass->passes & TL_BACKWARD && (tl_has(conditions[0].gradient) || tl_has(conditions[1].gradient));
        int64_t width = 2 * conditions->value.rows;
        tl_modulation m = {noise, d_noise, tl_scratch(w, noise.columns, width),
                           tl_scratch(w, noise.columns, trained ? width : 0)};
        tabulate(w, conditions, m.table, false);
        tl_clear(w, m.d_table);
        (which ? &pass->expand : &pass->own)->modulation = m;
    }
    pass->sources.modulation = pass->own.modulation;
}

void tl_pass_end(tl_workspace *w, const tl_pass *pass)
{
    if (tl_has(pass->attention.d_rows))
        tl_attention_finish(w, &pass->attention);
    tabulate(w, pass->block->conditions[0], pass->own.modulation.d_table, true);
    tabulate(w, pass->block->conditions[1], pass->expand.modulation.d_table, true);
}

static tl_linear for_tile(tl_linear layer, const tl_tile *tile)
{
    layer.modulation = tl_modulation_rows(layer.modulation, tile->first, tile->count);
    return layer;
}

/* Normalises each head, if the block has that norm. */
static tl_matrix norm_heads(tl_workspace *w, const tl_layer *norm, tl_matrix x, bool kept)
{
    if (!tl_has(norm->weight.value))
        return x;
    tl_matrix y = tl_take(w, x.rows, x.columns, x.type, kept);
    tl_activate(w, norm, x, y);
    return y;
}

static void norm_heads_backward(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix gradient)
{
    if (tl_has(norm->weight.value))
        tl_activate_backward(w, norm, x, tl_activate(w, norm, x, TL_NO_MATRIX), gradient, TL_NO_MATRIX,
                             gradient);
}

/* A tile of the encoder has all its sources. */
static tl_halo halo_of(const tl_pass *pass, tl_matrix sources)
{
    return pass->stage == TL_ENCODER ? (tl_halo){.rows = sources.rows, .n_own = sources.rows}
                                     : pass->model->shard.halos[pass->stage];
}

tl_keys tl_block_keys(tl_workspace *w, const tl_pass *pass, tl_matrix sources, bool kept)
{
    tl_halo halo = halo_of(pass, sources);
    tl_matrix pairs = tl_take(w, halo.rows, 2 * sources.columns, tl_storage(w->on), kept);
    tl_linear_forward(w, &pass->sources, sources, TL_NO_MATRIX, tl_own_rows(&halo, pairs));
    tl_halo_fill(w, &halo, pairs);
    return (tl_keys){pairs, norm_heads(w, &pass->block->key_norm, half(pairs, 0), kept)};
}

void tl_keys_backward(tl_workspace *w, const tl_pass *pass, tl_matrix sources, tl_keys keys,
                      tl_matrix d_pairs, tl_matrix extra, tl_matrix d_sources)
{
    tl_halo halo = halo_of(pass, sources);
    tl_halo_collect(w, &halo, d_pairs);
    d_pairs = tl_own_rows(&halo, d_pairs);
    norm_heads_backward(w, &pass->block->key_norm, half(tl_own_rows(&halo, keys.pairs), 0), half(d_pairs, 0));
    tl_linear_backward(w, &pass->sources, sources, d_pairs, extra, d_sources);
}

/* Graph attention adds to the target's own term, which the same product gives as the query. */
static tl_matrix from_own_layer(const tl_pass *pass, tl_matrix own)
{
    return has_window(pass) ? half(own, 0) : own;
}

tl_matrix tl_block_own(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x, bool kept)
{
    tl_matrix own = tl_take(w, x.rows, 2 * x.columns, tl_storage(w->on), kept);
    tl_linear layer = for_tile(pass->own, tile);
    tl_linear_forward(w, &layer, x, TL_NO_MATRIX, from_own_layer(pass, own));
    return own;
}

tl_trace tl_block_trace(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x, tl_keys keys,
                        bool kept)
{
    return tl_block_middle(w, pass, tile, x, tl_block_own(w, pass, tile, x, kept), keys, kept);
}

tl_trace tl_block_middle(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x,
                         tl_matrix own, tl_keys keys, bool kept)
{
    tl_trace t = {.own = own};
    tl_linear expand = for_tile(pass->expand, tile);
    t.queries = norm_heads(w, &pass->block->query_norm, half(t.own, 0), kept);
    tl_operands operands = {t.queries, keys.keys, half(keys.pairs, 1), half(t.own, 1)};
    if (has_window(pass))
        t.alpha = tl_window_forward(w, window_of(pass, tile), operands, kept);
    else
        t.alpha = tl_attention_forward(w, &pass->attention, tile, operands, kept);
    t.middle = tl_take(w, x.rows, x.columns, TS_FLOAT32, kept);
    tl_linear_forward(w, &pass->projection, operands.out, x, t.middle);
    t.hidden = tl_take(w, x.rows, pass->model->config->hidden[pass->stage], tl_storage(w->on), kept);
    tl_linear_forward(w, &expand, t.middle, TL_NO_MATRIX, t.hidden);
    return t;
}

void tl_block_result(tl_workspace *w, const tl_pass *pass, const tl_trace *trace, tl_matrix y)
{
    tl_linear_forward(w, &pass->contract, trace->hidden, trace->middle, y);
}

void tl_block_backward(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x, tl_keys keys,
                       const tl_trace *trace, tl_matrix gradient, tl_matrix d_pairs)
{
    tl_mark mark = w->used;
    tl_block_own_backward(w, pass, tile, x,
                          tl_block_middle_backward(w, pass, tile, keys, trace, gradient, d_pairs), gradient);
    w->used = mark;
}

tl_matrix tl_block_middle_backward(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_keys keys,
                                   const tl_trace *trace, tl_matrix gradient, tl_matrix d_pairs)
{
    tl_mark mark = w->used;
    tl_linear expand = for_tile(pass->expand, tile);
    tl_matrix d_hidden = tl_take(w, tile->count, trace->hidden.columns, trace->hidden.type, false);
    tl_linear_backward(w, &pass->contract, trace->hidden, gradient, TL_NO_MATRIX, d_hidden);
    tl_linear_backward(w, &expand, trace->middle, d_hidden, gradient, gradient);
    w->used = mark;

    tl_matrix d_own = tl_take(w, tile->count, trace->own.columns, trace->own.type, false);
    tl_operands operands = {trace->queries, keys.keys, half(keys.pairs, 1), half(trace->own, 1)},
                d = {half(d_own, 0), half(d_pairs, 0), half(d_pairs, 1), half(d_own, 1)};
    tl_linear_backward(w, &pass->projection, operands.out, gradient, TL_NO_MATRIX, d.out);
    if (has_window(pass))
        tl_window_backward(w, window_of(pass, tile), operands, trace->alpha, d);
    else
        tl_attention_backward(w, &pass->attention, tile, operands, trace->alpha, d);
    norm_heads_backward(w, &pass->block->query_norm, half(trace->own, 0), d.q);
    return d_own;
}

void tl_block_own_backward(tl_workspace *w, const tl_pass *pass, const tl_tile *tile, tl_matrix x,
                           tl_matrix d_own, tl_matrix gradient)
{
    tl_linear layer = for_tile(pass->own, tile);
    tl_linear_backward(w, &layer, x, from_own_layer(pass, d_own), gradient, gradient);
}
