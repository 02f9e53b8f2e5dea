/* SiLU (Elfwing et al., 2018): y = x sigmoid(x). */
#include "model/kinds.h"

static tl_tensor formula(tl_ctx *ctx, const tl_tensor *inputs, const tl_tensor *weights, double parameter)
{
    (void)weights, (void)parameter;
    return TL_OP("silu", TL_T(inputs[0]));
}

static tl_value apply(tl_value x)
{
    return tl_op_formula(formula, (tl_formula_operands){.inputs = {x}});
}

const tl_activation_kind tl_silu_activation = {
    .kind = {"silu", .anemoi_class = "torch.nn.SiLU", .anemoi_arguments = "inplace"}, .apply = apply};
