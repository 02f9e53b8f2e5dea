/* The plain MLP: y = W_2 activation(W_1 x). */
#include "model/kinds.h"

typedef struct {
    tl_layer expand, contract;
    const tl_activation_kind *activation;
} mlp;

static tl_value apply(const void *weights, tl_value x)
{
    const mlp *m = weights;
    tl_value hidden = m->activation->apply(tl_op_linear(&m->expand, x));
    return tl_op_linear(&m->contract, hidden);
}

static const void *declare(tl_namespace in, tl_mlp_shape shape)
{
    mlp *m = TL_NEW(in.ctx, mlp, 1);
    m->activation = shape.activation;
    tl_parameter_declare_linear(in, "mlp.0", &m->expand,
                                (tl_linear_shape){shape.hidden, shape.width, .adaptable = shape.adaptable});
    tl_parameter_declare_linear(in, "mlp.2", &m->contract,
                                (tl_linear_shape){shape.width, shape.hidden, .adaptable = shape.adaptable});
    return m;
}

static const tl_anemoi_module modules[] = {
    {"mlp.0", .class = TL_TORCH_LINEAR}, {"mlp.1", .class = NULL}, {"mlp.2", .class = TL_TORCH_LINEAR}, {0}};

const tl_mlp_kind tl_plain_mlp = {
    .kind = {.name = "mlp"}, .anemoi_modules = modules, .declare = declare, .apply = apply};
