/* Gated MLPs (Shazeer, 2020): y = W_2 (gate(W_g x) * W_v x). The four kinds differ in the gate. */
#include "base/ops.h"
#include "model/kinds.h"

typedef enum { SIGMOID, SILU, GELU, RELU } gate;

typedef struct {
    tl_layer gate, value, contract;
    gate function;
} gated_mlp;

/* The inputs are W_g x and W_v x, and the parameter is the gate. */
static tl_tensor gated(tl_ctx *ctx, const tl_tensor *inputs, const tl_tensor *weights, double parameter)
{
    static const char *const operators[] = {
        [SIGMOID] = "sigmoid", [SILU] = "silu", [GELU] = "gelu", [RELU] = "relu"};
    (void)weights;
    return tl_mul(ctx, TL_OP(operators[(int)parameter], TL_T(inputs[0])), inputs[1]);
}

static tl_value apply_gate(tl_pair both, gate function)
{
    return tl_op_formula(gated,
                         (tl_formula_operands){.inputs = {both.first, both.second}, .parameter = function});
}

static tl_value apply(const void *weights, tl_value x)
{
    const gated_mlp *m = weights;
    return tl_op_linear(&m->contract, apply_gate(tl_op_linear_pair(&m->gate, &m->value, x), m->function));
}

static const void *declare(tl_namespace in, tl_mlp_shape shape, gate function)
{
    gated_mlp *m = TL_NEW(in.ctx, gated_mlp, 1);
    m->function = function;
    const tl_linear_shape expand = {shape.hidden, shape.width, .adaptable = shape.adaptable},
                          joined = {shape.hidden, shape.width, .adaptable = shape.adaptable, .joined = true},
                          contract = {shape.width, shape.hidden, .adaptable = shape.adaptable};
    tl_parameter_declare_linear(in, "mlp.0.gate_proj", &m->gate, expand);
    tl_parameter_declare_linear(in, "mlp.0.value_proj", &m->value, joined);
    tl_parameter_declare_linear(in, "mlp.1", &m->contract, contract);
    return m;
}

/* Defines tl_<id>, with the class of Anemoi's gate and the arguments that it may have. */
// clang-format off
#define GATED_MLP(id, function, gate_class, gate_arguments) \
    static const void *declare_##id(tl_namespace in, tl_mlp_shape shape) { return declare(in, shape, function); } \
    static tl_value gate_##id(tl_pair both) { return apply_gate(both, function); } \
    static const tl_anemoi_module modules_##id[] = { \
        {"mlp.0", .class = "anemoi.models.layers.mlp.GatedMLPLayer"}, \
        {"mlp.0.gate_proj", .class = TL_TORCH_LINEAR}, \
        {"mlp.0.value_proj", .class = TL_TORCH_LINEAR}, \
        {"mlp.0.gating", .class = (gate_class), .arguments = (gate_arguments)}, \
        {"mlp.1", .class = TL_TORCH_LINEAR}, \
        {0}}; \
    const tl_mlp_kind tl_##id = {.kind = {.name = #id}, .has_own_activation = true, \
                                 .anemoi_modules = modules_##id, .declare = declare_##id, .apply = apply, \
                                 .gate = gate_##id};

GATED_MLP(glu, SIGMOID, "torch.nn.Sigmoid", NULL)
GATED_MLP(swiglu, SILU, "torch.nn.SiLU", "inplace")
GATED_MLP(geglu, GELU, "torch.nn.GELU", "approximate=none")
GATED_MLP(reglu, RELU, "torch.nn.ReLU", "inplace")
// clang-format on
