/* Layer norms and GELU where no linear layer takes them in. Declared in op.h and fusion.h. */
#include "tape/fusion.h"
#include "tape/op.h"
#include "tape/slots.h"

static void forward(const tl_replay *at, tl_value node)
{
    const tl_activation *activation = node->settings;
    tl_matrix x = tl_slot_data(at, node->inputs[0]);
    tl_check(at->w->ctx, !activation->scale, "the model has a conditional norm that no linear layer reads");
    tl_activate(at->w, &activation->norm, x, tl_slot_new_data(at, node, x.rows));
}

static void backward(const tl_replay *at, tl_value node)
{
    const tl_activation *activation = node->settings;
    tl_matrix x = tl_slot_data(at, node->inputs[0]), gradient = tl_slot_gradient(at, node);
    tl_gradient_sum dx = tl_slot_term_if_needed(at, node->inputs[0]);

    tl_mark mark = at->w->used;
    tl_matrix statistics = tl_activate(at->w, &activation->norm, x, TL_NO_MATRIX);
    tl_activate_backward(at->w, &activation->norm, x, statistics, gradient, dx.earlier, dx.out);
    at->w->used = mark;
}

static const tl_operation operation = {.forward = forward, .backward = backward};

static tl_value record(tl_activation activation, tl_value x, tl_value noise)
{
    tl_activation *settings = TL_NEW(x->tape->ctx, tl_activation, 1);
    *settings = activation;
    bool conditions_trained =
        activation.scale && (tl_has(activation.scale->gradient) || tl_has(activation.shift->gradient));
    /* The kernels turn the gradient of the result into that of x in place. */
    return tl_node_record((struct tl_node){
        &operation, settings, TL_INPUTS(x, noise), .columns = x->columns, .float32 = x->float32,
        .trained = tl_is_trained(&activation.norm) || conditions_trained, .home = x});
}

tl_value tl_op_gelu(tl_value x)
{
    return record((tl_activation){0}, x, NULL);
}

tl_value tl_op_layer_norm(const tl_layer *norm, tl_value x)
{
    return record((tl_activation){.norm = *norm}, x, NULL);
}

tl_value tl_op_conditional_layer_norm(const tl_layer *norm, const tl_weights *scale, const tl_weights *shift,
                                      tl_value x, tl_value noise)
{
    return record((tl_activation){*norm, scale, shift}, x, tl_tape_rows_like(noise, x));
}

const tl_activation *tl_fusion_activation(tl_value node)
{
    if (node->operation != &operation)
        return NULL;
    const tl_activation *activation = node->settings;
    const tl_layer *norm = &activation->norm;
    bool is_gelu = !tl_has(norm->weight.value),
         is_usual_norm = norm->weight.value.columns == node->columns && tl_has(norm->bias.value);
    return is_gelu || is_usual_norm ? activation : NULL;
}
