/* The first layers, which turn what is known of some nodes or edges into channels. Declared in op.h.
 *
 * The input is gathered for one tile, with each part padded to a multiple of TL_LANES columns. A copy of the
 * weights has the same layout. No matrix ever has a row of channels for every point. */
#include "kernels/linear.h"
#include "tape/op.h"
#include "tape/slots.h"

typedef struct {
    tl_layer layer;
    tl_embedding_part *parts; /* one for each input of the node */
    int64_t *starts;          /* [part + 1]: where each begins in the gathered input */
    bool flag;
    tl_linear prepared;
} settings;

/* One run of a part's columns, in the copy of the weight and in the layer's own. */
typedef struct {
    tl_matrix copy, own;
} weight_columns;

static weight_columns columns_of(const settings *s, int part, int run, tl_matrix copy, tl_matrix own)
{
    const tl_embedding_part *p = &s->parts[part];
    int64_t count = p->value->columns / p->copies;
    return (weight_columns){tl_columns(copy, s->starts[part] + run * count, count),
                            tl_columns(own, p->weight_column, count)};
}

/* A vector of one row, as one column. */
static tl_matrix upright(tl_matrix vector)
{
    return tl_has(vector) ? tl_float_matrix(vector.data, vector.columns, 1) : vector;
}

static tl_matrix last_column(tl_matrix m)
{
    return tl_columns(m, m.columns - 1, 1);
}

static void prepare(tl_workspace *w, tl_value node, unsigned passes)
{
    settings *s = node->settings;
    const tl_weights *weight = &s->layer.weight, *bias = &s->layer.bias;
    tl_layer copy = {tl_stand_in(w, weight, node->columns, s->starts[node->n_inputs], passes), .bias = *bias};
    for (int part = 0; part < node->n_inputs; part++) {
        const tl_order *order = s->parts[part].order;
        for (int run = 0; run < s->parts[part].copies; run++) {
            weight_columns c = columns_of(s, part, run, copy.weight.value, weight->value);
            tl_combine(w,
                       (tl_combine_job){.out = c.copy, .a = c.own, .a_columns = order ? order->place : NULL});
        }
    }

    /* The weights of a column that is always 1 act as a second bias. */
    if (s->flag) {
        copy.bias = tl_stand_in(w, tl_has(bias->gradient) ? bias : weight, 1, node->columns, passes);
        tl_combine(w, (tl_combine_job){.out = upright(copy.bias.value),
                                       .a = last_column(weight->value),
                                       .b = upright(bias->value)});
    }
    s->prepared = tl_linear_prepare(w, (tl_linear){.linear = copy}, passes);
}

static void finish(tl_workspace *w, tl_value node)
{
    const settings *s = node->settings;
    const tl_layer *copy = &s->prepared.linear;
    for (int part = 0; part < node->n_inputs; part++) {
        const tl_order *order = s->parts[part].order;
        for (int run = 0; run < s->parts[part].copies; run++) {
            weight_columns c = columns_of(s, part, run, copy->weight.gradient, s->layer.weight.gradient);
            tl_combine(
                w, (tl_combine_job){
                       .out = c.own, .a = c.copy, .b = c.own, .a_columns = order ? order->variable : NULL});
        }
    }

    if (s->flag && tl_has(copy->bias.gradient)) {
        tl_accumulate(w, s->layer.bias.gradient, copy->bias.gradient);
        tl_accumulate(w, last_column(s->layer.weight.gradient), upright(copy->bias.gradient));
    }
}

/* The rows of a whole matrix that are embedded: a run of targets or edges, or the sources in the tile's list.
 */
typedef struct {
    int64_t first, count;
    const int32_t *list;
} selection;

static selection selection_of(const tl_replay *at, tl_value node)
{
    if (node->side == TL_SOURCES)
        return (selection){.count = at->tile->n_sources, .list = at->tile->sources};
    if (node->side == TL_EDGES)
        return (selection){.first = at->tile->first_edge, .count = at->tile->n_edges};
    return (selection){.first = at->tile->first, .count = at->tile->count};
}

static tl_matrix narrowed(tl_matrix whole, selection rows)
{
    return rows.list ? whole : tl_rows(whole, rows.first, rows.count);
}

/* As scratch. */
static tl_matrix gather(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    selection rows = selection_of(at, node);
    tl_matrix input = tl_take(at->w, rows.count, s->starts[node->n_inputs], tl_storage(at->w->on), false);
    for (int part = 0; part < node->n_inputs; part++) {
        tl_matrix padded = tl_columns(input, s->starts[part], s->starts[part + 1] - s->starts[part]),
                  whole = tl_slot_data(at, node->inputs[part]);
        tl_combine(at->w, (tl_combine_job){.out = padded, .a = narrowed(whole, rows), .a_rows = rows.list});
    }
    return input;
}

static void forward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_matrix input = gather(at, node);
    tl_linear_forward(at->w, &s->prepared, input, TL_NO_MATRIX, tl_slot_new_data(at, node, input.rows));
    /* Gathering again is cheaper than keeping. */
    node->results[at->member].saved = at->keep ? TL_NO_MATRIX : input;
}

static void backward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_workspace *w = at->w;
    tl_matrix gradient = tl_slot_gradient(at, node);
    int parts = node->n_inputs;
    while (parts > 0 && !node->inputs[parts - 1]->needs_gradient)
        parts--;

    tl_mark mark = w->used;
    tl_matrix input = node->results[at->member].saved;
    if (!tl_has(input))
        input = gather(at, node);
    tl_matrix d_input = tl_take(w, input.rows, s->starts[parts], tl_storage(w->on), false);
    tl_linear_backward(w, &s->prepared, input, gradient, TL_NO_MATRIX, d_input);

    selection rows = selection_of(at, node);
    for (int part = 0; part < parts; part++) {
        tl_value whole = node->inputs[part];
        tl_matrix sum = narrowed(whole->gradients[at->member].matrix, rows),
                  term = tl_columns(d_input, s->starts[part] + whole->columns - sum.columns, sum.columns);
        tl_combine(w, (tl_combine_job){.out = sum, .a = term, .b = sum, .out_rows = rows.list});
    }
    w->used = mark;
}

static const tl_operation operation = {prepare, forward, backward, .finish = finish, .any_type = true};

tl_value tl_op_embed(tl_embedding embedding)
{
    int first = 0;
    while (!embedding.parts[first].value)
        first++;
    tl_ctx *ctx = embedding.parts[first].value->tape->ctx;

    size_t most = (size_t)embedding.n_parts;
    settings *s = TL_NEW(ctx, settings, 1);
    *s = (settings){*embedding.layer, TL_NEW(ctx, tl_embedding_part, most),
                    TL_NEW(ctx, int64_t, most + 1), .flag = embedding.flag};
    tl_value *inputs = TL_NEW(ctx, tl_value, most);
    int count = 0;
    for (const tl_embedding_part *part = embedding.parts; part < embedding.parts + most; part++) {
        if (!part->value)
            continue;
        tl_check(ctx, part->value->side == TL_WHOLE && (!part->value->producer || part->value->read_by_tiles),
                 "the model embeds a value that is no input of its step");
        inputs[count] = part->value;
        s->parts[count] = *part;
        s->parts[count].copies = TL_MAX(part->copies, 1);
        s->starts[count + 1] = s->starts[count] + tl_round_up(part->value->columns, TL_LANES);
        count++;
    }

    return tl_node_record((struct tl_node){
        &operation, s, inputs, count, .side = embedding.side, .columns = embedding.layer->weight.value.rows,
        .float32 = !embedding.is_hidden, .trained = tl_is_trained(embedding.layer)});
}
