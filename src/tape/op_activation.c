/* Layer norms and GELU where no linear layer takes them in. Declared in op.h and fusion.h. */
#include "kernels/norm.h"
#include "tape/fusion.h"
#include "tape/op.h"
#include "tape/slots.h"

enum { X, NOISE, RESIDUAL };

static void forward(const tl_replay *at, tl_value node)
{
    const tl_activation *activation = node->settings;
    tl_matrix x = tl_slot_data(at, node->inputs[X]), residual = tl_slot_data(at, node->inputs[RESIDUAL]);
    tl_check(at->w->ctx, !activation->scale, "the model has a conditional norm that no linear layer reads");
    tl_norm_forward(at->w, &activation->norm, x, residual, tl_slot_new_data(at, node, x.rows));
}

static void backward(const tl_replay *at, tl_value node)
{
    const tl_activation *activation = node->settings;
    tl_matrix x = tl_slot_data(at, node->inputs[X]), gradient = tl_slot_gradient(at, node);
    tl_gradient_sum dx = tl_slot_term_if_needed(at, node->inputs[X]);
    tl_norm_backward(at->w, &activation->norm, x, gradient, dx.earlier, dx.out);
    tl_slot_pass_gradient(at, node, node->inputs[RESIDUAL]);
}

static const tl_operation operation = {
    .forward = forward, .backward = backward, .last_input_is_residual = true, .any_type = true};

static tl_value record(tl_activation activation, tl_value x, tl_value noise)
{
    tl_activation *settings = TL_NEW(x->tape->ctx, tl_activation, 1);
    *settings = activation;
    bool conditions_trained =
        activation.scale && (tl_has(activation.scale->gradient) || tl_has(activation.shift->gradient));
    /* The kernels turn the gradient of the result into that of x in place. */
    return tl_node_record((struct tl_node){
        &operation, settings, TL_INPUTS(x, noise, NULL), .columns = x->columns, .float32 = x->float32,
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
    return record((tl_activation){*norm, .scale = scale, .shift = shift}, x, tl_tape_rows_like(noise, x));
}

tl_value tl_op_once(tl_value x)
{
    if (x->operation == &operation)
        ((tl_activation *)x->settings)->once = true;
    return x;
}

static void at_targets_forward(const tl_replay *at, tl_value node)
{
    node->results[at->member].data = tl_of_tile(tl_slot_data(at, node->inputs[0]), at->tile);
}

static void at_targets_backward(const tl_replay *at, tl_value node)
{
    tl_slot_pass_gradient(at, node, node->inputs[0]);
}

static const tl_operation at_targets = {
    .forward = at_targets_forward, .backward = at_targets_backward, .is_view = true, .stateless = true};

/* A CPU normalises a row as a product loads it, which costs less than storing the result. */
tl_value tl_op_norm_at_targets(tl_value norm)
{
    bool is_layer_norm = norm->operation == &operation;
    if (!norm->tape->on_gpu || (is_layer_norm && norm->inputs[NOISE]))
        return NULL;

    tl_op_once(norm);
    norm->float32 = false;
    norm->repeated = is_layer_norm;
    norm->read_by_tiles = norm->needs_gradient;
    return tl_node_record((struct tl_node){&at_targets, TL_INPUTS(norm), .side = TL_TARGETS,
                                           .columns = norm->columns, .repeated = norm->repeated,
                                           .home = norm});
}

tl_value tl_fusion_add_to_norm(tl_value norm, tl_value residual)
{
    if (norm->operation != &operation || norm->inputs[RESIDUAL])
        return NULL;
    const tl_activation *activation = norm->settings;
    if (!tl_has(activation->norm.weight.value) || activation->scale)
        return NULL;
    return tl_node_record(
        (struct tl_node){&operation, norm->settings, TL_INPUTS(norm->inputs[X], NULL, residual),
                         .columns = norm->columns, .float32 = true, .trained = norm->trained});
}

const tl_activation *tl_fusion_activation(tl_value node)
{
    if (node->operation != &operation || node->inputs[RESIDUAL])
        return NULL;
    const tl_activation *activation = node->settings;
    const tl_layer *norm = &activation->norm;
    bool is_gelu = !tl_has(norm->weight.value),
         is_usual_norm = norm->weight.value.columns == node->columns && tl_has(norm->bias.value);
    return (is_gelu || is_usual_norm) && !activation->once ? activation : NULL;
}
