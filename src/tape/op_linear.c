/* Linear layers, with the norm or GELU before them and the sum after them. Declared in op.h and fusion.h. */
#include "kernels/linear.h"
#include "tape/fusion.h"
#include "tape/op.h"
#include "tape/slots.h"

enum { X, NOISE, RESIDUAL };

typedef struct {
    tl_layer weights;
    const tl_activation *activation; /* may be NULL */
    bool with_halo;                  /* if x is the sources of a stage */
    const tl_halo *halo;             /* NULL unless the result gets the rows of other shards */
    tl_order order;                  /* of the result's columns; NULL lists keep that of the weights */
    bool twice;                      /* the weights have two halves of columns, which both read x */
    tl_linear prepared;
    /* A GPU takes the norm of a later layer in the pass that adds the residual. The result waits for that
     * layer's forward. */
    const tl_activation *next_norm;
    tl_matrix next_normalised;
} settings;

/* A copy of the layer whose rows have the order of the data, and are padded with zeros. */
static tl_layer reordered(tl_workspace *w, const settings *s, int64_t padded, unsigned passes)
{
    const tl_weights *weight = &s->weights.weight, *bias = &s->weights.bias;
    tl_layer copy = {0};
    copy.weight = tl_stand_in(w, weight, padded, weight->value.columns, passes);
    copy.bias = tl_stand_in(w, bias, 1, padded, passes);

    tl_combine(w, (tl_combine_job){.out = tl_rows(copy.weight.value, 0, weight->value.rows),
                                   .a = weight->value,
                                   .a_rows = s->order.place});
    tl_combine(w, (tl_combine_job){.out = copy.bias.value, .a = bias->value, .a_columns = s->order.place});
    return copy;
}

static void add_reordered_gradients(tl_workspace *w, const settings *s)
{
    const tl_layer *copy = &s->prepared.linear;
    tl_matrix weight = s->weights.weight.gradient, bias = s->weights.bias.gradient;
    tl_combine(w, (tl_combine_job){
                      .out = weight, .a = copy->weight.gradient, .b = weight, .a_rows = s->order.variable});
    tl_combine(w, (tl_combine_job){.out = bias,
                                   .a = tl_columns(copy->bias.gradient, 0, bias.columns),
                                   .b = bias,
                                   .a_columns = s->order.variable});
}

static tl_matrix half(tl_matrix m, int which)
{
    return tl_columns(m, which * m.columns / 2, m.columns / 2);
}

/* A copy of the layer whose weight is the sum of the two halves. */
static tl_layer halves_summed(tl_workspace *w, const tl_layer *layer, unsigned passes)
{
    tl_matrix weight = layer->weight.value;
    tl_layer copy = {tl_stand_in(w, &layer->weight, weight.rows, weight.columns / 2, passes),
                     .bias = layer->bias};
    tl_combine(w, (tl_combine_job){.out = copy.weight.value, .a = half(weight, 0), .b = half(weight, 1)});
    return copy;
}

/* The kernels read a conditional norm's scale and shift transposed, side by side in one table. */
static tl_modulation tabulate(tl_workspace *w, const tl_activation *norm, unsigned passes)
{
    tl_matrix scale = norm->scale->value;
    tl_modulation modulation = {.table = tl_scratch(w, scale.columns, 2 * scale.rows)};
    tl_assign_transposed(w, half(modulation.table, 0), scale);
    tl_assign_transposed(w, half(modulation.table, 1), norm->shift->value);

    if (passes & TL_BACKWARD && (tl_has(norm->scale->gradient) || tl_has(norm->shift->gradient))) {
        modulation.d_table = tl_scratch(w, scale.columns, 2 * scale.rows);
        tl_clear(w, modulation.d_table);
    }
    return modulation;
}

static void prepare(tl_workspace *w, tl_value node, unsigned passes)
{
    settings *s = node->settings;
    tl_linear layer = {.linear = s->order.place ? reordered(w, s, node->columns, passes) : s->weights};
    if (s->twice)
        layer.linear = halves_summed(w, &s->weights, passes);
    if (s->activation) {
        layer.norm = s->activation->norm;
        layer.gelu = !tl_has(layer.norm.weight.value);
        if (s->activation->scale)
            layer.modulation = tabulate(w, s->activation, passes);
    }
    s->prepared = tl_linear_prepare(w, layer, passes);
}

static void finish(tl_workspace *w, tl_value node)
{
    const settings *s = node->settings;
    if (s->order.place)
        add_reordered_gradients(w, s);
    for (int which = 0; s->twice && which < 2; which++)
        tl_accumulate(w, half(s->weights.weight.gradient, which), s->prepared.linear.weight.gradient);

    tl_matrix d_table = s->prepared.modulation.d_table;
    if (tl_has(d_table)) {
        tl_accumulate_transposed(w, s->activation->scale->gradient, half(d_table, 0));
        tl_accumulate_transposed(w, s->activation->shift->gradient, half(d_table, 1));
    }
}

static const tl_operation operation;

/* The settings of the layer that gives the node its input, or NULL if that is no linear layer. */
static settings *previous_layer(tl_value node)
{
    return node->inputs[X]->operation == &operation ? node->inputs[X]->settings : NULL;
}

static tl_handover hand_over_norms(tl_workspace *w, tl_value node, tl_matrix residual, tl_matrix y)
{
    settings *s = node->settings, *previous = previous_layer(node);
    tl_handover handover = {0};
    if (previous && previous->next_norm == s->activation) {
        handover.normalised = previous->next_normalised;
        previous->next_normalised = TL_NO_MATRIX;
    }

    if (s->next_norm && tl_is_aligned(residual) && tl_one_pass_takes_norm(w, &s->next_norm->norm, y)) {
        handover.next_norm = &s->next_norm->norm;
        handover.next_normalised = s->next_normalised = tl_take(w, y.rows, y.columns, w->on.products, false);
    }
    return handover;
}

static void forward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_linear layer = s->prepared;
    layer.modulation.noise = tl_slot_data(at, node->inputs[NOISE]);
    tl_matrix x = tl_slot_data(at, node->inputs[X]), residual = tl_slot_data(at, node->inputs[RESIDUAL]);

    tl_matrix y = tl_slot_new_data(at, node, s->halo ? s->halo->rows : x.rows);
    layer.handover = hand_over_norms(at->w, node, residual, y);
    tl_linear_forward(at->w, &layer, x, residual, s->halo ? tl_own_rows(s->halo, y) : y);
    if (s->halo)
        tl_halo_fill(at->w, s->halo, y);
}

static void backward(const tl_replay *at, tl_value node)
{
    const settings *s = node->settings;
    tl_value x = node->inputs[X], noise = node->inputs[NOISE];
    tl_matrix gradient = tl_slot_gradient(at, node);
    if (s->halo) {
        tl_halo_collect(at->w, s->halo, gradient);
        gradient = tl_own_rows(s->halo, gradient);
    }

    /* The kernels of a conditional norm always give the gradients of x and of the noise. */
    tl_linear layer = s->prepared;
    if (noise) {
        layer.modulation.noise = tl_slot_data(at, noise);
        layer.modulation.d_noise = tl_slot_gradient_to_add(at, noise);
    }
    tl_gradient_sum dx = noise ? tl_slot_begin_term(at, x) : tl_slot_term_if_needed(at, x);
    if (!s->halo)
        layer.handover.of_gradient = node->gradients[at->member].by_products;
    if (x->operation->takes_by_products) {
        int64_t bottom = at->w->used.scratch;
        layer.handover.of_dx =
            tl_linear_room_for_by_products(at->w, &layer, tl_slot_data(at, x), dx.earlier, dx.out);
        tl_slot_leave_by_products(at, x, layer.handover.of_dx, bottom);
    }

    tl_linear_backward(at->w, &layer, tl_slot_data(at, x), gradient, dx.earlier, dx.out);
    tl_slot_pass_gradient(at, node, node->inputs[RESIDUAL]);
}

static const tl_operation operation = {prepare,
                                       forward,
                                       backward,
                                       .finish = finish,
                                       .last_input_is_residual = true,
                                       .any_type = true,
                                       .takes_by_products = true};

static bool has_ordinary_norm(const settings *s)
{
    return s->activation && tl_has(s->activation->norm.weight.value) && !s->activation->scale;
}

static bool may_fold(const settings *s)
{
    return has_ordinary_norm(s) && !s->halo && !s->order.place && !s->twice;
}

static tl_value record(settings given, int64_t columns, tl_value x)
{
    settings *s = TL_NEW(x->tape->ctx, settings, 1);
    *s = given;
    s->halo = given.with_halo && x->side == TL_SOURCES ? x->tape->last->plan.halo : NULL;

    s->activation = tl_fusion_activation(x);
    tl_value input = s->activation ? x->inputs[0] : x, noise = s->activation ? x->inputs[1] : NULL;
    tl_value fold = may_fold(s) ? tl_fusion_fold(&s->weights, &s->activation->norm, input) : NULL;
    if (fold)
        return fold;

    if (has_ordinary_norm(s) && input->operation == &operation && input->inputs[RESIDUAL])
        ((settings *)input->settings)->next_norm = s->activation;
    return tl_node_record(
        (struct tl_node){&operation, s, TL_INPUTS(input, noise, NULL), .columns = columns,
                         .trained = tl_is_trained(&s->weights) || (s->activation && x->trained)});
}

tl_value tl_op_linear(const tl_layer *layer, tl_value x)
{
    return record((settings){.weights = *layer}, layer->weight.value.rows, x);
}

tl_value tl_op_linear_with_halo(const tl_layer *layer, tl_value x)
{
    return record((settings){.weights = *layer, .with_halo = true}, layer->weight.value.rows, x);
}

tl_value tl_op_linear_twice(const tl_layer *layer, tl_value x)
{
    return record((settings){.weights = *layer, .twice = true}, layer->weight.value.rows, x);
}

tl_value tl_op_linear_to_variables(const tl_layer *layer, tl_order order, tl_value x)
{
    tl_value y =
        record((settings){*layer, .order = order}, tl_round_up(layer->weight.value.rows, TL_LANES), x);
    y->float32 = true;
    return y;
}

tl_value tl_fusion_add(tl_value linear, tl_value residual)
{
    if (linear->operation != &operation || linear->inputs[RESIDUAL])
        return NULL;

    settings *s = TL_NEW(linear->tape->ctx, settings, 1);
    *s = *(const settings *)linear->settings;
    return tl_node_record(
        (struct tl_node){&operation, s, TL_INPUTS(linear->inputs[X], linear->inputs[NOISE], residual),
                         .columns = linear->columns, .float32 = true, .trained = linear->trained});
}

static void half_forward(const tl_replay *at, tl_value node)
{
    tl_matrix both = tl_slot_data(at, node->inputs[0]);
    node->results[at->member].data = tl_columns(both, node->home_column, node->columns);
}

static void half_backward(const tl_replay *at, tl_value node)
{
    tl_check(at->w->ctx, node->inputs[0]->readers == 2, "the model uses only one of a pair of layers");
    tl_slot_pass_gradient(at, node, node->inputs[0]);
}

static const tl_operation half_operation = {
    .forward = half_forward, .backward = half_backward, .is_view = true, .stateless = true};

static tl_value half_of(tl_value both, int which)
{
    int64_t columns = both->columns / 2;
    return tl_node_record((struct tl_node){&half_operation, TL_INPUTS(both), .columns = columns, .home = both,
                                           .home_column = which * columns});
}

tl_pair tl_op_halves(tl_value both)
{
    tl_pair pair;
    pair.first = half_of(both, 0);
    pair.second = half_of(both, 1);
    return pair;
}

tl_pair tl_op_linear_pair(const tl_layer *first, const tl_layer *second, tl_value x)
{
    tl_matrix weight = first->weight.value;
    tl_check(x->tape->ctx, tl_rows(weight, weight.rows, 0).data == second->weight.value.data,
             "the model takes two layers for a pair that were not declared as joined");

    tl_layer both = tl_layer_joined(first, second);
    return tl_op_halves(tl_op_linear_with_halo(&both, x));
}
