/* The first layers, which turn what is known of some nodes or edges into channels. Declared in op.h and
 * fusion.h. */
#include "kernels/linear.h"
#include "tape/fusion.h"
#include "tape/slots.h"

typedef struct {
    tl_embedding_layout layout;
    tl_linear prepared;
} settings;

static void prepare(tl_workspace *w, tl_value node, unsigned passes)
{
    settings *s = node->settings;
    const tl_weights *weight = &s->layout.layer.weight, *bias = &s->layout.layer.bias;
    tl_layer copy = {tl_stand_in(w, weight, node->columns, tl_embedding_columns(&s->layout), passes),
                     .bias = *bias};
    tl_embedding_copy_weight(w, &s->layout, copy.weight.value);

    /* The weights of a column that is always 1 act as a second bias. */
    if (s->layout.flag) {
        copy.bias = tl_stand_in(w, tl_has(bias->gradient) ? bias : weight, 1, node->columns, passes);
        tl_combine(w, (tl_combine_job){.out = tl_upright(copy.bias.value),
                                       .a = tl_last_column(weight->value),
                                       .b = tl_upright(bias->value)});
    }
    s->prepared = tl_linear_prepare(w, (tl_linear){.linear = copy}, passes);
}

static void finish(tl_workspace *w, tl_value node)
{
    const settings *s = node->settings;
    const tl_layer *copy = &s->prepared.linear, *own = &s->layout.layer;
    tl_embedding_add_gradient(w, &s->layout, copy->weight.gradient);
    if (s->layout.flag && tl_has(copy->bias.gradient)) {
        tl_accumulate(w, own->bias.gradient, copy->bias.gradient);
        tl_accumulate(w, tl_last_column(own->weight.gradient), tl_upright(copy->bias.gradient));
    }
}

/* As scratch. */
static tl_matrix gather(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_matrix input = tl_take(at->w, tl_embedding_rows(at, node), tl_embedding_columns(&s->layout),
                              tl_storage(at->w->on), false);
    tl_embedding_gather(at, node, &s->layout, input);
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

    tl_mark mark = w->used;
    tl_matrix input = node->results[at->member].saved;
    if (!tl_has(input))
        input = gather(at, node);
    tl_matrix d_input =
        tl_take(w, input.rows, tl_embedding_gradient_columns(&s->layout), tl_storage(w->on), false);
    tl_linear layer = s->prepared;
    layer.handover.of_gradient = node->gradients[at->member].by_products;
    tl_linear_backward(w, &layer, input, gradient, TL_NO_MATRIX, d_input);
    tl_embedding_scatter(at, node, &s->layout, d_input);
    w->used = mark;
}

static const tl_operation operation = {prepare,          forward,          backward,
                                       .finish = finish, .any_type = true, .takes_by_products = true};

tl_value tl_op_embed(tl_embedding embedding)
{
    int first = 0;
    while (!embedding.parts[first].value)
        first++;
    tl_ctx *ctx = embedding.parts[first].value->tape->ctx;

    size_t most = (size_t)embedding.n_parts;
    tl_embedding_layout layout = {*embedding.layer, TL_NEW(ctx, tl_embedding_part, most),
                                  TL_NEW(ctx, int64_t, most + 1), .flag = embedding.flag,
                                  .nodes = embedding.nodes};
    tl_value *inputs = TL_NEW(ctx, tl_value, most);
    for (const tl_embedding_part *part = embedding.parts; part < embedding.parts + most; part++) {
        if (!part->value)
            continue;
        tl_check(ctx, part->value->side == TL_WHOLE && (!part->value->producer || part->value->read_by_tiles),
                 "the model embeds a value that is no input of its step");
        int index = layout.n_parts++;
        inputs[index] = part->value;
        layout.parts[index] = *part;
        layout.parts[index].copies = TL_MAX(part->copies, 1);
        layout.starts[index + 1] = layout.starts[index] + tl_round_up(part->value->columns, TL_LANES);
    }

    settings *s = TL_NEW(ctx, settings, 1);
    s->layout = layout;
    return tl_node_record((struct tl_node){&operation, s, inputs, layout.n_parts, .side = embedding.side,
                                           .columns = embedding.layer->weight.value.rows,
                                           .float32 = !embedding.is_hidden, .rounded = !embedding.is_hidden,
                                           .trained = tl_is_trained(embedding.layer)});
}

const tl_embedding_layout *tl_fusion_embedding(tl_value node)
{
    return node->operation == &operation ? &((const settings *)node->settings)->layout : NULL;
}
