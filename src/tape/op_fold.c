/* A linear layer that has taken in a norm and the embedding before that. kernels/fold.h has the algebra.
 * Declared in fusion.h and folds.h. */
#include "base/ops.h"
#include "tape/folds.h"
#include "tape/fusion.h"
#include "tape/slots.h"

/* The gathered input ends with a run of constants, which starts with these columns. */
enum { ONE, FLAG };

typedef struct {
    const tl_embedding_layout *layout;
    tl_fold fold;
    const tl_folded *formed; /* NULL unless they outlast the tape */
    tl_matrix constants;     /* [1, TL_LANES] */
} settings;

static int64_t inputs_of(const tl_embedding_layout *layout)
{
    return tl_embedding_columns(layout) + TL_LANES;
}

static tl_matrix constant_column(const settings *s, tl_matrix weight, int which)
{
    return tl_columns(weight, tl_embedding_columns(s->layout) + which, 1);
}

/* The flag's column is copied even where it meets a 0, so that the same weights serve every step. */
static void copy_embedding(tl_workspace *w, settings *s, unsigned passes)
{
    const tl_layer *own = &s->layout->layer;
    const tl_weights *trained = tl_has(own->weight.gradient) ? &own->weight : &own->bias;
    s->fold.embedding = tl_stand_in(w, trained, own->weight.value.rows, inputs_of(s->layout), passes);

    tl_matrix copy = s->fold.embedding.value;
    tl_embedding_copy_weight(w, s->layout, copy);
    tl_assign(w, constant_column(s, copy, ONE), tl_upright(own->bias.value));
    tl_assign(w, constant_column(s, copy, FLAG), tl_last_column(own->weight.value));
}

static tl_matrix new_constants(tl_workspace *w, bool flag)
{
    tl_ctx *ctx = w->ctx;
    tl_matrix constants = tl_scratch(w, 1, TL_LANES);
    tl_clear(w, constants);
    tl_charge(w, (tl_cost){TL_COST_OTHER, .bytes = tl_bytes_of(constants)});
    if (tl_live(w)) {
        tl_scope scope = tl_scope_open(ctx);
        TL_OP("fill_.Scalar", TL_T(tl_view(w, tl_columns(constants, ONE, flag ? 2 : 1))), TL_R(1));
        tl_scope_close(ctx, scope);
    }
    return constants;
}

static void prepare(tl_workspace *w, tl_value node, unsigned passes)
{
    settings *s = node->settings;
    s->constants = new_constants(w, s->layout->flag);
    if (!s->formed)
        copy_embedding(w, s, passes);
    tl_fold_prepare(w, &s->fold, s->formed ? *s->formed : tl_fold_form(w, &s->fold, false), passes);
}

static void finish(tl_workspace *w, tl_value node)
{
    const settings *s = node->settings;
    const tl_layer *own = &s->layout->layer;
    tl_matrix of_copy = s->fold.embedding.gradient;
    tl_fold_finish(w, &s->fold);
    tl_embedding_add_gradient(w, s->layout, of_copy);
    tl_accumulate(w, tl_upright(own->bias.gradient), constant_column(s, of_copy, ONE));
    if (s->layout->flag)
        tl_accumulate(w, tl_last_column(own->weight.gradient), constant_column(s, of_copy, FLAG));
}

/* The input and its product with G, as scratch. */
static tl_matrix gather(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_matrix both = tl_scratch(at->w, tl_embedding_rows(at, node), 2 * inputs_of(s->layout));
    tl_embedding_gather(at, node, s->layout, both);

    tl_matrix in_each_row = {s->constants.data, both.rows, TL_LANES, .stride = 0, .type = TS_FLOAT32};
    tl_assign(at->w, tl_columns(both, tl_embedding_columns(s->layout), TL_LANES), in_each_row);
    tl_fold_begin_rows(at->w, &s->fold, both);
    return both;
}

static void forward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_matrix both = gather(at, node);
    tl_fold_forward(at->w, &s->fold, both, tl_slot_new_data(at, node, both.rows));
    node->results[at->member].saved = at->keep ? TL_NO_MATRIX : both;
}

static void backward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_matrix gradient = tl_slot_gradient(at, node);

    tl_mark mark = at->w->used;
    tl_matrix both = node->results[at->member].saved;
    if (!tl_has(both))
        both = gather(at, node);
    bool to_input = tl_embedding_gradient_columns(s->layout) > 0;
    tl_embedding_scatter(at, node, s->layout, tl_fold_backward(at->w, &s->fold, both, gradient, to_input));
    at->w->used = mark;
}

static const tl_operation operation = {prepare, forward, backward, .finish = finish, .any_type = true};

/* Where a part of one run starts that has each of its numbers as two terms, or -1. */
static int64_t find_two_terms(const tl_embedding_layout *layout)
{
    for (int part = 0; part < layout->n_parts; part++)
        if (layout->parts[part].copies == 2 && layout->parts[part].value->columns == TL_LANES)
            return layout->starts[part];
    return -1;
}

tl_value tl_fusion_fold(const tl_layer *linear, const tl_layer *norm, tl_value x)
{
    const tl_embedding_layout *layout = tl_fusion_embedding(x);
    int64_t outputs = linear->weight.value.rows;
    if (!layout || !tl_fold_pays(layout->nodes, inputs_of(layout), x->columns, outputs))
        return NULL;

    settings *s = TL_NEW(x->tape->ctx, settings, 1);
    *s = (settings){layout, .fold = {.norm = *norm, .linear = *linear, .two_terms = find_two_terms(layout)}};
    return tl_node_record(
        (struct tl_node){&operation, s, x->inputs, x->n_inputs, .side = x->side, .columns = outputs,
                         .trained = x->trained || tl_is_trained(norm) || tl_is_trained(linear)});
}

/* In the order of their stages. */
static tl_node_list folds_of(const tl_tape *tape)
{
    tl_node_list folds = {0};
    size_t capacity = 0;
    for (const tl_stage *stage = tape->first; stage; stage = stage->next) {
        for (size_t i = 0; i < stage->nodes.count; i++) {
            if (stage->nodes.items[i]->operation != &operation)
                continue;
            folds.items = tl_make_room(tape->ctx, folds.items, &capacity, folds.count, sizeof(tl_value));
            folds.items[folds.count++] = stage->nodes.items[i];
        }
    }
    return folds;
}

const tl_folded *tl_folds_form(tl_workspace *w, const tl_tape *tape)
{
    tl_node_list folds = folds_of(tape);
    tl_folded *folded = TL_NEW(w->ctx, tl_folded, folds.count);
    for (size_t i = 0; i < folds.count; i++) {
        settings *s = folds.items[i]->settings;
        int64_t scratch = w->used.scratch;
        copy_embedding(w, s, TL_FORWARD);
        folded[i] = tl_fold_form(w, &s->fold, true);
        w->used.scratch = scratch;
    }
    return folded;
}

void tl_folds_reuse(const tl_tape *tape, const tl_folded *folded)
{
    tl_node_list folds = folds_of(tape);
    for (size_t i = 0; i < folds.count; i++)
        ((settings *)folds.items[i]->settings)->formed = &folded[i];
}
